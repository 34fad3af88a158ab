// Shows a node's status, text, image and frames on the node.

import { Description } from "./description.js";
import { createElement } from "./dom.js";
import { createEnlargeableImage, createFrameGrid, getTempUrl } from "./images.js";

export class Panel {
  #result = {};

  /** `placeholders` has a text for each part that the node shows: `text`, `picture` and `frames`. */
  constructor(node, placeholders) {
    this.node = node;
    this.status = createElement("div", { className: "viper-status", role: "status" });
    this.element = createElement("div", { className: "viper-result" }, this.status);
    for (const [part, placeholder] of Object.entries(placeholders)) {
      this[part] = this.element.appendChild(createElement("div", { className: `viper-${part}`, tabIndex: 0 }));
      this[part].dataset.placeholder = placeholder;
    }
    if (node.comfyClass === "DescribePhysics") this.description = new Description(node, () => this.#renderText());
  }

  showResult(result) {
    const hasChanged = result.output !== this.#result.output;
    this.#result = result;
    // An undo can go back to before the first text came.
    const isTextLost = this.description?.items.length === 0 && !result.output?.edited.includes(true);
    if (this.description && result.output && (!result.isReceived || isTextLost)) {
      result.isReceived = true;
      this.description.receiveOutput(result.output, result.isPartial);
    }
    this.#renderText();
    if (!hasChanged) return;
    const { picture = [], frames = [] } = result.output ?? {};
    this.picture?.replaceChildren(...picture.map((file) => createEnlargeableImage(getTempUrl(file), this.node.title)));
    const uniqueClips = new Map(frames.map((clip) => [JSON.stringify(clip), clip]));
    this.frames?.replaceChildren(...Array.from(uniqueClips.values(), createFrameGrid));
  }

  #renderText() {
    const { output, error } = this.#result;
    const texts = this.description?.items.map((item) => item.text) ?? output?.text ?? [];
    const isCurrent = !this.#result.isStale && (this.description?.matchesOutput(output) ?? true);
    const isStale = !isCurrent && Boolean(output || texts.length);
    const [hint = "", ...buttons] = this.description?.getStatus() ?? [];
    this.element.classList.toggle("viper-stale", isStale && Boolean(output || error));
    this.status.classList.toggle("viper-error", Boolean(error));
    const message = error ?? (isStale ? `From an earlier run. ${hint}` : hint);
    this.status.replaceChildren(...(message ? [message.trim(), ...buttons] : []));
    if (!this.text) return;
    // The rows are reused, so that a result does not take the caret from somebody who is typing.
    while (this.text.children.length > texts.length) this.text.lastChild.remove();
    texts.forEach((text, index) => {
      const [thumbnail, textarea] = (this.text.children[index] ?? this.#addRow(index)).children;
      thumbnail.hidden = !output?.thumbnail;
      if (output?.thumbnail) thumbnail.src = getTempUrl(output.thumbnail[index]);
      if (textarea.value !== text) textarea.value = text;
    });
  }

  #addRow(index) {
    const textarea = createElement("textarea", { readOnly: !this.description, spellcheck: false, ariaLabel: "Result" });
    textarea.oninput = () => this.description.editText(index, textarea.value);
    return this.text.appendChild(createElement("div", {}, createElement("img", { alt: `Image ${index + 1}` }), textarea));
  }
}
