// Runs an edited node without the rest of the workflow. Edits made during a run are merged into one next run.

import { api } from "../../../scripts/api.js";
import { app } from "../../../scripts/app.js";
import { getActiveTab, listNodes } from "../graph.js";
import { addJobEndListener, waitForJobEvents } from "../jobs.js";
import { getActiveResults } from "../result_store.js";

const DEBOUNCE_MILLISECONDS = 400;
const EDITOR_NODE_TYPES = ["TrackMotion", "RetargetMotion"];
const ENABLED_MODE = 0;

const requestedNodes = new Set();
const listeners = new Set();
let isJobPending = false;
let debounceTimer;

/** Whether an editor's run is waiting or in progress. */
export const isRunPending = () => isJobPending || requestedNodes.size > 0;

export const addRunListener = (listener) => listeners.add(listener);

export function requestRun(node) {
  requestedNodes.add(node);
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(queueRequestedNodes, DEBOUNCE_MILLISECONDS);
}

/** Includes the connected editors that show a result, so that it stays current. */
function findTargetIds() {
  const neighbors = [...requestedNodes].filter((node) => node.graph).flatMap((node) => {
    return [node.getInputNode(0), ...(node.getOutputNodes(0) ?? [])];
  });
  const isShown = (id, node) => EDITOR_NODE_TYPES.includes(node.comfyClass) && id in getActiveResults();
  return listNodes()
    .filter(([id, node]) => requestedNodes.has(node) || (neighbors.includes(node) && isShown(id, node)))
    .filter(([, node]) => node.mode === ENABLED_MODE)
    .map(([id]) => id);
}

/** A partial run advances the seeds on subgraph nodes, which would add an undo step after every edit. */
async function queueWithSameSeeds(targetIds) {
  const { changeTracker } = getActiveTab();
  const widgets = listNodes().flatMap(([, node]) => (node.subgraph ? node.widgets : []));
  const seeds = widgets.filter(({ name }) => name.endsWith("seed")).map((widget) => [widget, widget.value]);
  changeTracker.beforeChange();
  try {
    return await app.queuePrompt(0, 1, targetIds);
  } finally {
    for (const [widget, value] of seeds) widget.value = value;
    changeTracker.afterChange();
  }
}

async function queueRequestedNodes() {
  if (isJobPending) return;
  const targetIds = findTargetIds();
  requestedNodes.clear();
  // An empty list would run the whole workflow.
  isJobPending = targetIds.length > 0;
  if (isJobPending && !(await queueWithSameSeeds(targetIds).catch(console.error))) isJobPending = false;
  for (const listener of listeners) listener();
}

function handleJobEnd() {
  if (!isJobPending) return;
  isJobPending = false;
  queueRequestedNodes();
}

addJobEndListener(handleJobEnd);
api.addEventListener("reconnected", handleJobEnd);
// A job that is deleted from the queue sends no event of its own.
api.addEventListener("status", ({ detail }) => {
  if (detail?.exec_info?.queue_remaining === 0) waitForJobEvents().then(handleJobEnd);
});
