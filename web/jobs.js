// Records each job's events in the tab that queued it, and recovers the events that a reload missed.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { findErrorNodeIds } from "./errors.js";
import { getActiveTab } from "./graph.js";
import { getTabState, listTabs, updateTabState } from "./result_store.js";

/** `{ tab, prompt }` of the jobs that have not ended. */
const jobsById = new Map();
/** The jobs whose start this page saw. It may have missed events of any other. */
const observedJobIds = new Set();
const { promise: workflowLoaded, resolve: resolveWorkflowLoaded } = Promise.withResolvers();
/** Events are applied in order, although finding a job's tab is asynchronous. */
let eventQueue = workflowLoaded;
let lastExecutingId;
const jobEndListeners = [];

/** `listener` is called when a job's results have been stored. */
export const addJobEndListener = (listener) => jobEndListeners.push(listener);

/** Resolves when every event that has arrived is stored. */
export const waitForJobEvents = () => eventQueue;

async function fetchJson(route) {
  const response = await api.fetchApi(route);
  return response.ok ? response.json() : undefined;
}

/** A job leaves the queue for the history, so this order finds it even if it ends between the requests. */
async function fetchJob(jobId) {
  const { queue_running: runningJobs } = await fetchJson("/queue");
  const item = runningJobs.find(([, id]) => id === jobId) ?? (await fetchJson(`/history/${jobId}`))[jobId]?.prompt;
  const [, , prompt, extraData] = item ?? [];
  const workflowId = extraData?.extra_pnginfo?.workflow?.id;
  // Copies of a workflow share its id.
  const tabs = listTabs().filter((tab) => workflowId && getTabState(tab).workflowId === workflowId);
  return { prompt, tab: tabs.toSorted((a, b) => getTabState(b).queueTime - getTabState(a).queueTime)[0] };
}

/** Calls `update(tabState, prompt)` for the job's tab, after every earlier update. */
function enqueueUpdate(jobId, update) {
  eventQueue = eventQueue
    .then(async () => {
      if (!jobsById.has(jobId)) jobsById.set(jobId, await fetchJob(jobId));
      const { tab, prompt } = jobsById.get(jobId);
      if (tab) updateTabState(tab, (state) => update(state, prompt));
    })
    .catch(console.warn);
}

/** Concatenates the outputs of a node's loop iterations, as ComfyUI does for the items of a list. */
function mergeIterations(outputsById) {
  // Cached iterations are reported in any order. An execution id contains its iteration's index.
  const ids = Object.keys(outputsById).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const outputs = ids.map((id) => outputsById[id]);
  const keys = Object.keys(outputs[0]);
  return Object.fromEntries(keys.map((key) => [key, outputs.flatMap((output) => output[key] ?? [])]));
}

// In a loop, `node` is the execution id of one iteration's copy, and `display_node` is the node in the workflow.
function storeOutput({ results }, { node, display_node: displayId, output, prompt_id: jobId }) {
  if (!output) return;
  const previous = results[displayId];
  const iterations = { ...(previous?.jobId === jobId ? previous.iterations : {}), [node]: output };
  results[displayId] = { output: mergeIterations(iterations), iterations, isPartial: node !== displayId, jobId };
}

function markResultsStale(results, currentJobId) {
  for (const result of Object.values(results)) {
    if (result.jobId !== currentJobId) Object.assign(result, { isStale: true, error: undefined });
  }
}

function storeJobEnd(state, prompt, eventName, detail, executingId) {
  const { results } = state;
  const jobId = detail.prompt_id;
  state.finishedJobId = jobId;
  markResultsStale(results, jobId);
  if (eventName === "execution_success") {
    for (const result of Object.values(results)) {
      if (result.jobId === jobId && result.isPartial) Object.assign(result, { isPartial: false, isReceived: false });
    }
  } else if (eventName === "execution_error") {
    for (const id of findErrorNodeIds(detail, prompt, executingId)) {
      // An editor's node sends its output before it raises, so that the cause can be corrected.
      const output = results[id]?.jobId === jobId ? results[id].output : undefined;
      results[id] = { error: detail.exception_message.trim(), output, jobId };
    }
  }
}

/** Applies a finished job's outputs and its last event from the server's history. */
async function replayJob(jobId) {
  const entry = (await fetchJson(`/history/${jobId}`))?.[jobId];
  if (!entry) return;
  enqueueUpdate(jobId, (state, prompt) => {
    for (const [node, output] of Object.entries(entry.outputs)) {
      storeOutput(state, { node, display_node: entry.meta[node].display_node, output, prompt_id: jobId });
    }
    storeJobEnd(state, prompt, ...entry.status.messages.at(-1));
  });
}

/** Replays each tab's newest finished job, if the page did not see it end. */
async function replayMissedJobs() {
  for (const state of listTabs().map(getTabState)) {
    if (!state.workflowId) continue;
    const query = new URLSearchParams({ workflow_id: state.workflowId, status: "completed,failed,cancelled", limit: 1 });
    const [job] = (await fetchJson(`/jobs?${query}`))?.jobs ?? [];
    if (job && job.id !== state.finishedJobId) await replayJob(job.id);
  }
}

api.addEventListener("promptQueueing", () => {
  Object.assign(getTabState(getActiveTab()), { workflowId: app.rootGraph.id, queueTime: Date.now() });
});
api.addEventListener("executing", ({ detail }) => (lastExecutingId = detail));
api.addEventListener("execution_start", ({ detail }) => {
  observedJobIds.add(detail.prompt_id);
  enqueueUpdate(detail.prompt_id, () => {});
});
for (const eventName of ["executed", "viper.refused"]) {
  api.addEventListener(eventName, ({ detail }) => {
    enqueueUpdate(detail.prompt_id, (state) => storeOutput(state, detail));
  });
}
for (const eventName of ["execution_success", "execution_error", "execution_interrupted"]) {
  api.addEventListener(eventName, ({ detail }) => {
    const executingId = lastExecutingId;
    enqueueUpdate(detail.prompt_id, (state, prompt) => storeJobEnd(state, prompt, eventName, detail, executingId));
    eventQueue = eventQueue.then(() => {
      jobsById.delete(detail.prompt_id);
      for (const listener of jobEndListeners) listener();
    });
    if (observedJobIds.delete(detail.prompt_id)) return;
    // The server writes the history entry after this event, and then reports its queue.
    api.addEventListener("status", () => replayJob(detail.prompt_id), { once: true });
  });
}
api.addEventListener("reconnected", () => {
  observedJobIds.clear();
  replayMissedJobs();
});

app.registerExtension({
  name: "VIPER.Jobs",
  // The first call is for the tab that the page restores.
  afterLoadGraph: () => resolveWorkflowLoaded(),
});
workflowLoaded.then(replayMissedJobs);
