// Lookups in the open workflow. The execution id "3:5" is node 5 in the subgraph of node 3.

import { app } from "../../scripts/app.js";

export const isPackNode = (node) => node.constructor.nodeData?.category === "VIPER";

export const getActiveTab = () => app.extensionManager.workflow.activeWorkflow;

export const getWidget = (node, name) => node.widgets?.find((widget) => widget.name === name);

/** Returns `[executionId, node]` for every node, including those in subgraphs. */
export function listNodes(graph = app.rootGraph, prefix = "") {
  return graph.nodes.flatMap((node) => [
    [`${prefix}${node.id}`, node],
    ...(node.subgraph ? listNodes(node.subgraph, `${prefix}${node.id}:`) : []),
  ]);
}

/** Adds the current state to ComfyUI's undo history, and to the draft that survives a reload. */
export function captureState() {
  getActiveTab()?.changeTracker?.captureCanvasState();
}
