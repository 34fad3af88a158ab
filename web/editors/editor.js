// What both editors share: the JSON input that holds the edits, undo, the status lines and the large view.

import { createButton, createElement, openDialog } from "../dom.js";
import { captureState, getWidget } from "../graph.js";
import { getTempUrl } from "../images.js";
import { isRunPending, requestRun } from "./runner.js";

const isEmpty = (value) => value == null || (typeof value === "object" && Object.keys(value).length === 0);

/** Returns a copy of `object` without its empty values. */
export const removeEmptyValues = (object) =>
  Object.fromEntries(Object.entries(object).filter(([, value]) => !isEmpty(value)));

/** A subclass implements `renderContent(edits)`, and `selectApplicableEdits(edits)` for the shown `data`. */
export class Editor {
  /** What the node's last run saved for the editor. nodes/host/editor_data.py writes it. */
  data;
  result = {};
  #dataFilename;
  #isLoading = false;
  #undoStack = [];
  #dialog;
  #status = createElement("div", { className: "viper-status", role: "status" });
  #warnings = createElement("div", { className: "viper-warnings" });
  #summary = createElement("div", { className: "viper-summary" });
  #undoButton = createButton("Undo", () => this.#undo());
  #resetButton = createButton("Reset", () => this.#setText(""), { title: "Return to the automatic choice" });
  #sizeButton = createButton("Enlarge", () => (this.#dialog ? this.#dialog.close() : this.#enlarge()));

  /** `inputName` is the node's JSON input. `runLabel` names the button that the editor shows before the first run. */
  constructor(node, inputName, runLabel, hint) {
    Object.assign(this, { node, inputName });
    const updateButton = createButton("Update", () => this.#run(), { title: "Run this node, without Wan" });
    const buttons = [updateButton, this.#undoButton, this.#resetButton, this.#sizeButton];
    this.toolbar = createElement("div", { className: "viper-toolbar" }, ...buttons);
    this.main = createElement("div", { className: "viper-main" });
    this.sidebar = createElement("div", { className: "viper-sidebar" }, this.#summary);
    const header = createElement("div", { className: "viper-header" }, createElement("span", {}, hint), this.toolbar);
    const body = createElement("div", { className: "viper-body" }, this.main, this.sidebar);
    const runButton = createButton(runLabel, () => this.#run(), { className: "viper-run" });
    const children = [this.#status, this.#warnings, header, body, runButton];
    this.content = createElement("div", { className: `viper-editor viper-${inputName}-editor` }, ...children);
    this.content.onkeydown = (event) => this.#handleKey(event);
    // The classic canvas would select the node, whose toolbox covers its neighbors.
    this.content.onclick = (event) => event.stopPropagation();
    this.element = createElement("div", { className: "viper-result" }, this.content);
  }

  get #text() {
    return getWidget(this.node, this.inputName).value;
  }

  get #isLinked() {
    return this.node.inputs.some((input) => input.name === this.inputName && input.link != null);
  }

  /** The edits that apply to what is shown. The server reports malformed JSON, which counts as no edits here. */
  get edits() {
    try {
      return this.selectApplicableEdits({ ...JSON.parse(this.#isLinked ? this.data.input : this.#text) });
    } catch {
      return {};
    }
  }

  async showResult(result) {
    this.result = result;
    const filename = result.output?.editor?.[0];
    if (filename !== this.#dataFilename) {
      this.#dataFilename = filename;
      this.#isLoading = true;
      // A restart of ComfyUI empties its temp directory.
      const response = filename && (await fetch(getTempUrl(filename)).catch(() => undefined));
      const data = response?.ok ? await response.json() : undefined;
      if (filename !== this.#dataFilename) return;
      [this.data, this.#isLoading] = [data, false];
    }
    this.render();
  }

  render() {
    if (this.#isLoading) return;
    this.content.ariaBusy = isRunPending();
    const { output, error } = this.result;
    const warnings = output?.warnings ?? [];
    const summaryLines = (output?.text?.[0] ?? "").split("\n").filter((line) => !warnings.includes(line));
    this.#status.classList.toggle("viper-error", Boolean(error) && !isRunPending());
    this.#status.textContent = this.#getStatus();
    this.#warnings.textContent = warnings.join("\n");
    this.#summary.textContent = summaryLines.join("\n");
    this.#undoButton.disabled = this.#undoStack.length === 0;
    this.#resetButton.disabled = !this.#text || this.#isLinked;
    this.content.classList.toggle("viper-empty", !this.data);
    this.content.classList.toggle("viper-edited", Boolean(this.#text));
    if (this.data) this.renderContent(this.edits);
  }

  /** Stores `edits` in the node's input, and runs the node. */
  commitEdits(edits) {
    if (!this.#isLinked) this.#setText(isEmpty(edits) ? "" : JSON.stringify(edits));
    else this.render();
  }

  #getStatus() {
    const { error, isStale } = this.result;
    const isApplied = !this.data || this.#isLinked || this.data.input === this.#text;
    if (isRunPending()) return "Updating…";
    if (error && isApplied) return error;
    if (this.data && this.#isLinked) return `${this.inputName} is connected, so it cannot be edited here.`;
    if (!isApplied) return "The edits have changed since this result. Press Update.";
    return isStale && this.data ? "From an earlier run." : "";
  }

  #setText(text, { isUndoable = true } = {}) {
    if (text !== this.#text) {
      if (isUndoable) this.#undoStack.push(this.#text);
      getWidget(this.node, this.inputName).value = text;
      this.node.setDirtyCanvas(true);
      captureState();
      requestRun(this.node);
    }
    this.render();
  }

  #run() {
    requestRun(this.node);
    this.render();
  }

  #undo() {
    if (this.#undoStack.length) this.#setText(this.#undoStack.pop(), { isUndoable: false });
  }

  #enlarge() {
    this.#dialog = openDialog("viper-editor-dialog", this.content);
    this.#sizeButton.textContent = "Close";
    this.#dialog.addEventListener("close", () => {
      this.#dialog = undefined;
      this.#sizeButton.textContent = "Enlarge";
      this.element.append(this.content);
      this.#sizeButton.focus();
    });
  }

  /** Plain keys stay in the editor. ComfyUI's own undo is off in a dialog, so Ctrl+Z is handled here. */
  #handleKey(event) {
    if (!event.ctrlKey && !event.metaKey) event.stopPropagation();
    else if (this.#dialog && event.key === "z" && !event.target.matches("input[type=number]")) this.#undo();
  }
}
