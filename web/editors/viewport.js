// An image with outlines and handles over it. All positions are `[x, y]` fractions of the image.

import { createElement, createSvgElement } from "../dom.js";
import { HandleLayer, getPointerPosition, moveByKey, setPosition } from "./handles.js";

export function createPolygon(points, className) {
  return createSvgElement("polygon", { points: points.join(" "), class: className });
}

export function createPolyline(points, className) {
  return createSvgElement("polyline", { points: points.join(" "), class: className });
}

export class Viewport {
  #overlay = createSvgElement("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  #cursor = createElement("div", { className: "viper-cursor" });
  #cursorPosition = [0.5, 0.5];
  #handles = new HandleLayer();
  #image = createElement("img", {});
  #requestedImage;

  /** `onSelect(position)` is called for a click, and for Enter at the cursor that the arrow keys move. */
  constructor(label, onSelect) {
    const properties = { className: "viper-canvas", role: "application", ariaLabel: label, tabIndex: 0 };
    this.canvas = createElement("div", properties, this.#image, this.#overlay, this.#cursor, this.#handles.element);
    this.element = createElement("div", { className: "viper-viewport" }, this.canvas);
    setPosition(this.#cursor, this.#cursorPosition);
    this.canvas.onclick = (event) => {
      if (event.target === this.canvas) onSelect(getPointerPosition(event, this.canvas));
    };
    this.canvas.onkeydown = (event) => {
      if (event.target !== this.canvas) return;
      if (event.key === "Enter" && !event.ctrlKey && !event.metaKey) return onSelect(this.#cursorPosition);
      const position = moveByKey(this.#cursorPosition, event);
      if (!position) return;
      event.preventDefault();
      setPosition(this.#cursor, (this.#cursorPosition = position));
    };
  }

  /** The previous image stays until `image` has loaded, so that scrubbing does not flicker. */
  setImage(image, aspectRatio) {
    this.canvas.style.setProperty("--aspect-ratio", aspectRatio);
    this.#requestedImage = image;
    const showImage = () => {
      if (image !== this.#requestedImage || image === this.#image) return;
      this.#image.replaceWith(image);
      this.#image = image;
    };
    if (image.complete) showImage();
    else image.onload = showImage;
  }

  setOverlay(shapes, handleSpecs) {
    this.#overlay.replaceChildren(...shapes);
    this.#handles.setHandles(handleSpecs);
  }
}
