// Adds a panel or an editor to each of the pack's nodes, and keeps it in step with the open tab's results.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";
import { loadStylesheet } from "./dom.js";
import { addRunListener } from "./editors/runner.js";
import { SceneEditor } from "./editors/scene_editor.js";
import { TrackEditor } from "./editors/track_editor.js";
import { getWidget, isPackNode, listNodes } from "./graph.js";
import { Panel } from "./panel.js";
import { addResultListener, getActiveResults } from "./result_store.js";

const WIDGET_NAME = "viper_result";
const MARGIN = 10;
const MIN_NODE_WIDTH = 360;
const ERROR_PANEL_HEIGHT = 90;
const FRAMES_PLACEHOLDER = "The frames that the model read appear here.";

/** By node type: the minimum height, and an editor's class or each part's placeholder. */
const PANEL_SPECS = new Map([
  ["OV2Caption", { height: 100, text: "Each picture and its caption appear here." }],
  ["PreviewClip", { height: 140, frames: "The clip's frames and their times appear here." }],
  [
    "DescribePhysics",
    { height: 340, text: "The prompt for Wan appears here, and you can edit it.", frames: FRAMES_PLACEHOLDER },
  ],
  ["EncodePhysics", { height: 140, frames: FRAMES_PLACEHOLDER }],
  ["FitPhysics", { height: 200, text: "The verdict appears here.", picture: "The loss appears here." }],
  ["SavePhysics", { height: 60, text: "The file's name appears here." }],
  ["CompareMotion", { height: 120, text: "Each video's score appears here." }],
  ["TrackMotion", { height: 340, Editor: TrackEditor }],
  ["RetargetMotion", { height: 340, Editor: SceneEditor }],
]);

const panelsByNode = new WeakMap();

function addPanel(node, { height, Editor, ...placeholders }) {
  const panel = Editor ? new Editor(node) : new Panel(node, placeholders);
  panel.element.style.minHeight = `${height}px`;
  panel.element.dataset.captureWheel = "true";
  // `options.serialize` keeps the widget out of the prompt, and `widget.serialize` out of the workflow.
  const options = { serialize: false, hideInPanel: true, margin: MARGIN, getMinHeight: () => height + 2 * MARGIN };
  node.addDOMWidget(WIDGET_NAME, WIDGET_NAME, panel.element, options).serialize = false;
  panelsByNode.set(node, panel);
}

/** A node with no result of its own has a panel only while it has an error. */
function toggleErrorPanel(node, hasError) {
  if (hasError === panelsByNode.has(node)) return;
  if (hasError) {
    addPanel(node, { height: ERROR_PANEL_HEIGHT });
  } else {
    node.removeWidget(getWidget(node, WIDGET_NAME));
    panelsByNode.delete(node);
  }
  const heightChange = (hasError ? 1 : -1) * (ERROR_PANEL_HEIGHT + 2 * MARGIN);
  node.setSize([node.size[0], Math.max(node.computeSize()[1], node.size[1] + Math.min(heightChange, 0))]);
  app.canvas.setDirty(true, true);
}

/** A subgraph's node shows the error of a pack node inside it. */
function findInnerError(results, executionId, node) {
  const innerNodes = listNodes(node.subgraph, `${executionId}:`).filter(([, inner]) => isPackNode(inner));
  const [id, inner] = innerNodes.find(([innerId]) => results[innerId]?.error) ?? [];
  return inner ? { error: `${inner.title}: ${results[id].error}` } : {};
}

function showResults() {
  const results = getActiveResults();
  const resultsByNode = new Map();
  for (const [executionId, node] of listNodes()) {
    if (!isPackNode(node) && !node.subgraph) continue;
    const result = node.subgraph ? findInnerError(results, executionId, node) : results[executionId];
    // The instances of a subgraph share its nodes.
    if (result || !resultsByNode.has(node)) resultsByNode.set(node, result ?? {});
  }
  for (const [node, result] of resultsByNode) {
    if (!PANEL_SPECS.has(node.comfyClass)) toggleErrorPanel(node, Boolean(result.error));
    panelsByNode.get(node)?.showResult(result);
  }
}

// When a node is rebuilt under the same id, Nodes 2.0 keeps the old node's elements on the page.
function replaceDetachedPanels() {
  for (const node of app.canvas.graph.nodes) {
    const panel = panelsByNode.get(node);
    const shown = document.querySelector(`.lg-node[data-node-id="${CSS.escape(node.id)}"] .viper-result`);
    if (panel && shown !== panel.element) shown?.replaceWith(panel.element);
  }
}

app.registerExtension({
  name: "VIPER.Results",

  init() {
    for (const path of ["results.css", "editors/editor.css"]) loadStylesheet(new URL(path, import.meta.url));
    addResultListener(showResults);
    addRunListener(showResults);
    api.addEventListener("graphChanged", showResults);
  },

  nodeCreated(node) {
    if (!isPackNode(node)) return;
    if (PANEL_SPECS.has(node.comfyClass)) addPanel(node, PANEL_SPECS.get(node.comfyClass));
    const [width, height] = node.computeSize();
    node.setSize([Math.max(width, MIN_NODE_WIDTH), height]);
  },

  // A change of tab and an undo both rebuild the nodes, and call this once the tab is the active one.
  afterLoadGraph() {
    replaceDetachedPanels();
    showResults();
  },
});
