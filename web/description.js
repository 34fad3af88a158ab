// The text on Describe Physics, which the user can edit. `nodes/host/descriptions.py` is the other half.
// It lives in one property of the node, so that what is shown, what is saved and what Wan gets cannot differ.

import { createButton } from "./dom.js";
import { captureState, getWidget } from "./graph.js";

const PROPERTY_NAME = "viper_description";

export class Description {
  /** The model's texts by source, for undoing an edit. They are not saved, nor is `#expiredEdits`. */
  #generatedTexts = new Map();
  /** The edits that changed inputs have invalidated, in the order of the targets. */
  #expiredEdits = [];

  constructor(node, onChange) {
    this.node = node;
    this.onChange = onChange;
    const widget = getWidget(node, "edits");
    widget.serialize = false;
    widget.serializeValue = () => {
      const edits = this.items.filter((item) => item.edited).map((item) => [item.source, item.text]);
      return edits.length ? JSON.stringify(Object.fromEntries(edits)) : "";
    };
    // A workflow in the API format has no properties, and sets the input instead.
    widget.callback = (edits) => {
      this.items = Object.entries(JSON.parse(edits || "{}")).map(([source, text]) => ({ source, text, edited: true }));
      onChange();
    };
  }

  /** `{ text, source, edited }` for each target. */
  get items() {
    return parseItems(this.node.properties[PROPERTY_NAME]);
  }

  set items(items) {
    const columns = ["text", "source", "edited"].map((key) => [key, items.map((item) => item[key])]);
    this.node.properties[PROPERTY_NAME] = Object.fromEntries(columns);
  }

  /**
   * Takes a run's texts. An edit made since that run was queued stays. So does every edit while `isPartial` is true,
   * because it may belong to a loop iteration that has not run yet.
   */
  receiveOutput(output, isPartial) {
    const [previous, received] = [this.items, parseItems(output)];
    for (const { source, text, edited } of received) if (!edited) this.#generatedTexts.set(source, text);
    const isUnmatchedEdit = (item) => item.edited && !received.some(({ source }) => source === item.source);
    if (!isPartial && previous.some(isUnmatchedEdit)) this.#expiredEdits = previous.map((item) => isUnmatchedEdit(item) && item.text);
    const items = received.map((item) => previous.find(({ edited, source }) => edited && source === item.source) ?? item);
    this.items = isPartial ? [...items, ...previous.filter(isUnmatchedEdit)] : items;
    captureState();
  }

  /** Whether the text is of the same clip and targets as that run's. An undo can bring back another. */
  matchesOutput(output) {
    return String(this.items.map((item) => item.source)) === String(output?.source);
  }

  editText(index, text) {
    const items = this.items;
    const { source, text: previous, edited } = items[index];
    if (!edited && previous.trim()) this.#generatedTexts.set(source, previous);
    // An emptied textarea is no edit: the next run fills it again.
    this.items = items.with(index, { source, text, edited: text.trim() !== "" && text !== this.#generatedTexts.get(source) });
    this.#expiredEdits = [];
    this.onChange();
    captureState();
  }

  /** Returns a message, and a button if there is something to undo. */
  getStatus() {
    const items = this.items;
    if (items.some((item) => item.edited)) {
      const message = "Wan gets your edit, until the clip, picture or words change.";
      return [message, createButton("Discard", () => this.#discardEdits())];
    }
    if (items.length && this.#expiredEdits.length) {
      const restore = () => this.#expiredEdits.forEach((text, index) => text && items[index] && this.editText(index, text));
      return ["The inputs changed, so this replaced your edit.", createButton("Restore", restore)];
    }
    return items.length ? ["Click the text to edit it."] : [];
  }

  #discardEdits() {
    const revertItem = ({ source, text, edited }) => ({ source, text: edited ? this.#generatedTexts.get(source) : text, edited: false });
    this.items = this.items.map(revertItem).filter((item) => item.text);
    this.onChange();
    captureState();
  }
}

function parseItems(record) {
  return (record?.text ?? []).map((text, index) => ({
    text,
    source: record.source[index],
    edited: record.edited[index],
  }));
}
