// Buttons at fractional positions over an element, which the pointer drags and the arrow keys move.

import { createButton, createElement } from "../dom.js";

const KEY_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const [KEY_STEP, LARGE_KEY_STEP] = [0.01, 0.05];
const MIN_DRAG_PIXELS = 3;

const clampPoint = (point) => point.map((value) => Math.round(1e4 * Math.min(Math.max(value, 0), 1)) / 1e4);

/** Returns the pointer's `[x, y]` as fractions of `element`, at any zoom. */
export function getPointerPosition(event, element) {
  const { left, top, width, height } = element.getBoundingClientRect();
  return clampPoint([(event.clientX - left) / width, (event.clientY - top) / height]);
}

/** Returns `position` after an arrow key, or undefined for any other key. Shift takes larger steps. */
export function moveByKey(position, event) {
  const step = event.shiftKey ? LARGE_KEY_STEP : KEY_STEP;
  const direction = KEY_DIRECTIONS[event.key];
  return direction && clampPoint(position.map((value, axis) => value + step * direction[axis]));
}

export function setPosition(element, [x, y]) {
  element.style.setProperty("--x", x);
  element.style.setProperty("--y", y);
}

class Handle {
  #drag;
  #wasDragged = false;

  constructor(layerElement) {
    this.layerElement = layerElement;
    this.element = createButton("", () => this.#handleClick());
    this.element.onpointerdown = (event) => this.#startDrag(event);
    this.element.onpointermove = (event) => this.#continueDrag(event);
    this.element.onpointerup = () => this.#endDrag();
    this.element.onpointercancel = () => (this.#drag = undefined);
    this.element.onkeydown = (event) => this.#handleKey(event);
  }

  setSpec(spec) {
    this.spec = spec;
    Object.assign(this.element, { className: `viper-handle ${spec.className}`, ariaLabel: spec.label });
    this.element.title = spec.tooltip ?? spec.label;
    this.element.dataset.text = spec.text ?? spec.label;
    if (!this.#drag) setPosition(this.element, clampPoint(spec.position));
  }

  #startDrag(event) {
    this.#wasDragged = false;
    if (event.button !== 0 || !this.spec.onMove) return;
    this.element.setPointerCapture(event.pointerId);
    const pointer = getPointerPosition(event, this.layerElement);
    const offset = clampPoint(this.spec.position).map((value, axis) => value - pointer[axis]);
    this.#drag = { offset, clientX: event.clientX, clientY: event.clientY };
  }

  #continueDrag(event) {
    if (!this.#drag) return;
    const { offset, clientX, clientY } = this.#drag;
    this.#wasDragged ||= Math.hypot(event.clientX - clientX, event.clientY - clientY) >= MIN_DRAG_PIXELS;
    if (!this.#wasDragged) return;
    const pointer = getPointerPosition(event, this.layerElement);
    this.#drag.position = clampPoint(pointer.map((value, axis) => value + offset[axis]));
    setPosition(this.element, this.#drag.position);
    this.spec.onDrag?.(this.#drag.position);
  }

  #endDrag() {
    const position = this.#drag?.position;
    this.#drag = undefined;
    if (position) this.spec.onMove(position);
  }

  #handleClick() {
    if (!this.#wasDragged) this.spec.onClick?.();
    this.#wasDragged = false;
  }

  #handleKey(event) {
    const position = this.spec.onMove && moveByKey(this.spec.position, event);
    if (!position) return;
    event.preventDefault();
    this.spec.onMove(position, event.key);
  }
}

export class HandleLayer {
  element = createElement("div", { className: "viper-handles" });
  #handlesByLabel = new Map();

  /**
   * Each spec is `{ label, className, position, text?, tooltip?, onClick?, onDrag?, onMove? }`. `onDrag` follows the
   * pointer, and `onMove` gets the final position. Handles are reused by `label`, so they keep the focus.
   */
  setHandles(specs) {
    const removedHandles = new Map(this.#handlesByLabel);
    for (const spec of specs) {
      if (!removedHandles.delete(spec.label)) {
        this.#handlesByLabel.set(spec.label, new Handle(this.element));
        this.element.append(this.#handlesByLabel.get(spec.label).element);
      }
      this.#handlesByLabel.get(spec.label).setSpec(spec);
    }
    for (const [label, { element }] of removedHandles) {
      if (element === document.activeElement) this.element.parentElement.focus();
      element.remove();
      this.#handlesByLabel.delete(label);
    }
  }
}
