// Elements for the images that nodes save in ComfyUI's temp directory.

import { api } from "../../scripts/api.js";
import { createElement, openDialog } from "./dom.js";

const MAX_COLUMN_COUNT = 8;

export function getTempUrl(filename, subfolder = "") {
  return api.apiURL(`/view?${new URLSearchParams({ filename, subfolder, type: "temp" })}`);
}

export function showEnlargedImage(src, alt) {
  const dialog = openDialog("viper-enlarged", createElement("img", { src, alt }));
  dialog.onclick = () => dialog.close();
}

export function createEnlargeableImage(src, alt) {
  return createElement("img", { src, alt, title: "Click to enlarge", onclick: () => showEnlargedImage(src, alt) });
}

/** `filename` holds the frames stacked from top to bottom. */
export function createFrameGrid([filename, aspectRatio, times]) {
  const figures = times.map((time, index) => {
    const frame = createElement("div", { role: "img", ariaLabel: `Frame ${index + 1} of ${times.length}` });
    Object.assign(frame.style, {
      aspectRatio,
      backgroundImage: `url("${getTempUrl(filename)}")`,
      backgroundSize: `100% ${100 * times.length}%`,
      backgroundPositionY: `${(100 * index) / Math.max(times.length - 1, 1)}%`,
    });
    return createElement("figure", {}, frame, createElement("figcaption", {}, `${time.toFixed(2)} s`));
  });
  const grid = createElement("div", { className: "viper-grid" }, ...figures);
  // The count is fixed, so that a wider node shows larger frames.
  const columnCount = Math.min(Math.ceil(Math.sqrt((1.5 * times.length) / aspectRatio)), MAX_COLUMN_COUNT);
  grid.style.gridTemplateColumns = `repeat(${columnCount}, minmax(0, 1fr))`;
  return grid;
}
