// A clip's scrubber and play button, above the two handles of its time range. Times are seconds from its first frame.

import { createButton, createElement } from "../dom.js";
import { HandleLayer } from "./handles.js";

const MIN_SPAN_SECONDS = 0.2;
const PLAYBACK_INTERVAL_MILLISECONDS = 33;

export class Timeline {
  #slider = createElement("input", { type: "range", min: 0, step: "any", ariaLabel: "Time" });
  #playButton = createButton("Play", () => this.#togglePlayback());
  #timeLabel = createElement("span", { className: "viper-time" });
  #spanBar = createElement("div", { className: "viper-span" });
  #handles = new HandleLayer();
  #playbackTimer;
  #span;
  #offset = 0;

  constructor(onSeek, onSpanChange) {
    Object.assign(this, { onSeek, onSpanChange });
    this.#slider.oninput = () => this.seekTo(this.time);
    this.#spanBar.append(this.#handles.element);
    const children = [this.#playButton, this.#slider, this.#timeLabel, this.#spanBar];
    this.element = createElement("div", { className: "viper-timeline" }, ...children);
  }

  get time() {
    return this.#slider.valueAsNumber;
  }

  /** `offset` is added to the times that are displayed. */
  setClip(duration, offset, span) {
    [this.#slider.max, this.#offset, this.#span] = [duration, offset, span];
    this.#spanBar.style.setProperty("--start", span[0] / duration);
    this.#spanBar.style.setProperty("--end", Math.min(span[1] / duration, 1));
    const specs = ["Start", "End"].map((label, index) => ({
      label,
      className: `viper-span-${label.toLowerCase()}`,
      tooltip: `${label} of the time range: ${this.#formatTime(span[index])}. Drag it.`,
      position: [span[index] / duration, 0.5],
      onDrag: ([x]) => this.seekTo(x * duration),
      onMove: ([x]) => this.#moveSpanEnd(index, x * duration),
    }));
    this.#handles.setHandles(specs);
    this.#timeLabel.textContent = this.#formatTime(this.time);
  }

  seekTo(time) {
    this.#slider.value = time;
    this.#timeLabel.textContent = this.#formatTime(this.time);
    this.onSeek();
  }

  pausePlayback() {
    this.#playbackTimer = clearInterval(this.#playbackTimer);
    this.#playButton.textContent = "Play";
  }

  #formatTime(time) {
    return `${(time + this.#offset).toFixed(2)} s`;
  }

  #moveSpanEnd(index, time) {
    const [start, end] = this.#span;
    const limited = index ? Math.max(time, start + MIN_SPAN_SECONDS) : Math.min(time, end - MIN_SPAN_SECONDS);
    this.onSpanChange(this.#span.with(index, Number(Math.max(limited, 0).toFixed(3))));
  }

  #togglePlayback() {
    if (this.#playbackTimer) return this.pausePlayback();
    this.#playButton.textContent = "Pause";
    let lastTick = performance.now();
    this.#playbackTimer = setInterval(() => {
      if (!this.element.isConnected) return this.pausePlayback();
      const time = this.time + (performance.now() - lastTick) / 1000;
      lastTick = performance.now();
      this.seekTo(time < Math.min(this.#span[1], this.#slider.max) ? time : this.#span[0]);
    }, PLAYBACK_INTERVAL_MILLISECONDS);
  }
}
