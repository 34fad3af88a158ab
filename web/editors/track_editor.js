// Track Motion's editor: each object's mask and trajectory over the clip. It edits the `points` input.

import { createButton, createElement } from "../dom.js";
import { getTempUrl, showEnlargedImage } from "../images.js";
import { Editor, removeEmptyValues } from "./editor.js";
import { Timeline } from "./timeline.js";
import { Viewport, createPolygon, createPolyline } from "./viewport.js";

const HINT = "Yellow is the main object. Click to choose objects, and × to remove one.";
const OBJECT_COLOR_COUNT = 4;

function containsPoint(polygon, [x, y]) {
  const path = new Path2D(`M${polygon.map((point) => point.map((value) => value * 1000)).join("L")}Z`);
  return new OffscreenCanvas(1, 1).getContext("2d").isPointInPath(path, x * 1000, y * 1000);
}

export class TrackEditor extends Editor {
  #viewport = new Viewport("Clip. Arrow keys move the cursor, and Enter selects.", (point) => this.#select(point));
  #timeline = new Timeline(
    () => this.#renderFrame(),
    (span) => this.#changeEdits({ span }),
  );
  #chartButton = createButton("Chart", () => showEnlargedImage(getTempUrl(this.result.output.picture[0]), "Chart"));
  #imagesByUrl = new Map();
  #shownClipHash;

  constructor(node) {
    super(node, "points", "Track the clip", HINT);
    this.main.append(this.#viewport.element, this.#timeline.element);
    this.toolbar.append(this.#chartButton);
    this.render();
  }

  selectApplicableEdits(edits) {
    const isApplicable = !edits.clip || edits.clip === this.data.clip;
    const clicks = Array.isArray(edits.clicks) ? edits.clicks.filter(Boolean) : [];
    const span = edits.span?.length === 2 && edits.span.every(Number.isFinite) ? edits.span : undefined;
    return isApplicable ? { clicks, span } : {};
  }

  renderContent(edits) {
    const { clip, duration, offset, span, startTime } = this.data;
    this.#chartButton.hidden = !this.result.output?.picture;
    this.#timeline.setClip(duration, offset, edits.span ?? span);
    if (clip === this.#shownClipHash) return this.#renderFrame();
    this.#shownClipHash = clip;
    this.#imagesByUrl.clear();
    this.#timeline.seekTo(startTime);
  }

  #changeEdits(changes) {
    const edits = removeEmptyValues({ ...this.edits, ...changes });
    this.commitEdits(Object.keys(edits).length ? { clip: this.data.clip, ...edits } : {});
  }

  #findFrameIndex(time) {
    const distances = this.data.frames.map((frame) => Math.abs(frame.time - time));
    return distances.indexOf(Math.min(...distances));
  }

  #createClick([x, y], include) {
    return { time: this.data.frames[this.#findFrameIndex(this.#timeline.time)].time, x, y, include };
  }

  #isOnObject({ time, x, y }, object) {
    const outline = object.outlines[this.#findFrameIndex(time)];
    return Boolean(outline) && containsPoint(outline, [x, y]);
  }

  /** A click on an object that is already selected makes it the main one. */
  #select(point) {
    if (!this.data) return;
    this.#timeline.pausePlayback();
    const [click, clicks] = [this.#createClick(point, true), this.edits.clicks ?? []];
    const object = this.data.objects.find((each) => this.#isOnObject(click, each));
    const otherClicks = clicks.filter((each) => !object || !this.#isOnObject(each, object));
    this.#changeEdits({ clicks: otherClicks.length < clicks.length ? [click, ...otherClicks] : [...clicks, click] });
  }

  /** Deletes the clicks that selected `object`, or excludes it if it was chosen automatically. */
  #removeObject(object, center) {
    const clicks = this.edits.clicks ?? [];
    const otherClicks = clicks.filter((click) => !this.#isOnObject(click, object));
    const wasClicked = otherClicks.length < clicks.length;
    this.#changeEdits({ clicks: wasClicked ? otherClicks : [...clicks, this.#createClick(center, false)] });
  }

  #loadImage({ filename }) {
    const src = getTempUrl(filename, this.data.directory);
    if (!this.#imagesByUrl.has(src)) this.#imagesByUrl.set(src, createElement("img", { src, alt: "" }));
    return this.#imagesByUrl.get(src);
  }

  #renderFrame() {
    const { frames, objects, aspectRatio } = this.data;
    const frameIndex = this.#findFrameIndex(this.#timeline.time);
    const [image] = frames.slice(frameIndex, frameIndex + 4).map((frame) => this.#loadImage(frame));
    this.#viewport.setImage(image, aspectRatio);
    const shapes = objects.flatMap(({ trajectory, outlines }, index) => {
      const colorClass = `viper-color-${index && 1 + ((index - 1) % (OBJECT_COLOR_COUNT - 1))}`;
      return [createPolyline(trajectory, colorClass), createPolygon(outlines[frameIndex] ?? [], colorClass)];
    });
    this.#viewport.setOverlay(shapes, [...this.#createClickHandles(frameIndex), ...this.#createRemoveHandles(frameIndex)]);
  }

  #createClickHandles(frameIndex) {
    const clicks = this.edits.clicks ?? [];
    return clicks.map(({ time, x, y, include = true }, index) => ({
      label: `Delete click ${index + 1}`,
      text: include ? "+" : "−",
      tooltip: `Delete this click, at ${Number(time + this.data.offset).toFixed(2)} s`,
      className: `viper-marker ${this.#findFrameIndex(time) === frameIndex ? "" : "viper-other-frame"}`,
      position: [x, y],
      onClick: () => this.#changeEdits({ clicks: clicks.toSpliced(index, 1) }),
    }));
  }

  #createRemoveHandles(frameIndex) {
    return this.data.objects.flatMap((object, index) => {
      const [outline, center] = [object.outlines[frameIndex], object.innerPoints[frameIndex]];
      if (!outline) return [];
      return {
        label: `Remove object ${index + 1}`,
        text: "×",
        className: "viper-remove",
        position: [Math.max(...outline.map(([x]) => x)), Math.min(...outline.map(([, y]) => y))],
        onClick: () => this.#removeObject(object, center),
      };
    });
  }
}
