// Each tab's results. ComfyUI hands a result to the node with that id in whichever tab is open, and forgets it on a
// reload. These are kept per tab, and in sessionStorage while the page reloads.

import { app } from "../../scripts/app.js";
import { getActiveTab } from "./graph.js";

const STORAGE_KEY = "VIPER.Results";

const statesByTab = new WeakMap();
const listeners = [];
/** By the tab's path: the states from before the reload that no tab has claimed yet. */
const storedStates = new Map(JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "[]"));

export const listTabs = () => app.extensionManager.workflow.openWorkflows;

/**
 * Returns the tab's mutable state:
 * - `results`: `{ output, error, jobId, isStale, isPartial }` by execution id
 * - `workflowId`, `queueTime`: of the last job that the tab queued
 * - `finishedJobId`: the last job whose end was recorded
 */
export function getTabState(tab) {
  if (!statesByTab.has(tab)) {
    statesByTab.set(tab, storedStates.get(tab.path) ?? { results: {} });
    storedStates.delete(tab.path);
  }
  return statesByTab.get(tab);
}

export const getActiveResults = () => (getActiveTab() ? getTabState(getActiveTab()).results : {});

/** `listener` is called whenever the open tab's results change. */
export const addResultListener = (listener) => listeners.push(listener);

export function updateTabState(tab, update) {
  update(getTabState(tab));
  if (tab === getActiveTab()) for (const listener of listeners) listener();
}

addEventListener("pagehide", () => {
  const states = listTabs().map((tab) => [tab.path, getTabState(tab)]);
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(states.filter(([, state]) => state.workflowId)));
});
