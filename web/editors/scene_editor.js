// Retarget Motion's editor: the subject and its support over the image, and the guide. It edits the `scene` input.

import { createButton, createElement } from "../dom.js";
import { createEnlargeableImage, getTempUrl } from "../images.js";
import { Editor, removeEmptyValues } from "./editor.js";
import { ParameterFields } from "./parameter_fields.js";
import { Viewport, createPolygon, createPolyline } from "./viewport.js";

const HINT = "Click the subject (yellow), then any missing part; Subject × clears that. Drag the handles.";
/** The edits that belong to the image, with their names on the buttons that reset them. */
const IMAGE_EDIT_LABELS = {
  subjects: "Subject",
  support: "Support",
  pivot: "Pivot",
  direction: "Direction",
  fluid_origin: "Origin",
  fluid_color: "Color",
};
/** From the subject's edge to the direction handle, as a fraction of the image's width. */
const DIRECTION_HANDLE_GAP = 0.02;

const isPoint = (value) => Array.isArray(value) && value.length === 2;

export class SceneEditor extends Editor {
  #viewport = new Viewport("Image. Arrow keys move the cursor, and Enter selects.", (point) => this.#select(point));
  #player = createElement("div", { className: "viper-player" });
  #parameters = new ParameterFields((name, value) => {
    this.#changeEdits({ parameters: removeEmptyValues({ ...this.edits.parameters, [name]: value }) });
  });
  #colorInput = createElement("input", { type: "color" });
  #colorField = createElement("label", {}, "fluid color", this.#colorInput);
  #resetButtons = createElement("div", { className: "viper-toolbar" });
  #image = createElement("img", { alt: "" });
  #guideFilename;

  constructor(node) {
    super(node, "scene", "Make the guide", HINT);
    this.main.append(this.#viewport.element);
    this.sidebar.prepend(this.#player, this.#parameters.element, this.#colorField, this.#resetButtons);
    this.#colorInput.onchange = () => this.#changeEdits({ fluid_color: this.#colorInput.value });
    this.render();
  }

  selectApplicableEdits({ image, clip, parameters, ...imageEdits }) {
    return {
      ...(!image || image === this.data.image ? imageEdits : {}),
      ...(!clip || clip === this.data.clip ? { parameters } : {}),
    };
  }

  renderContent(edits) {
    const { filename, aspectRatio, parameters, fluid } = this.data;
    if (this.#image.getAttribute("src") !== getTempUrl(filename)) this.#image.src = getTempUrl(filename);
    this.#viewport.setImage(this.#image, aspectRatio);
    this.#viewport.setOverlay(this.#createShapes(edits), this.#createHandles(edits));
    this.#parameters.render(parameters, edits.parameters ?? {});
    this.#colorField.hidden = !fluid;
    this.#colorInput.value = edits.fluid_color ?? fluid?.color ?? "#ffffff";
    this.#renderResetButtons(edits);
    this.#renderGuide(this.result.output?.picture?.[0]);
  }

  #changeEdits(changes) {
    const { parameters, ...imageEdits } = removeEmptyValues({ ...this.edits, ...changes });
    this.commitEdits({
      ...(Object.keys(imageEdits).length ? { image: this.data.image, ...imageEdits } : {}),
      ...(parameters ? { clip: this.data.clip, parameters } : {}),
    });
  }

  #listSubjects(edits) {
    return Array.isArray(edits.subjects) ? edits.subjects.filter(isPoint) : [];
  }

  #select(point) {
    if (this.data) this.#changeEdits({ subjects: [...this.#listSubjects(this.edits), point] });
  }

  #renderGuide(filename) {
    if (filename === this.#guideFilename) return;
    this.#guideFilename = filename;
    const alt = "The reference and the guide";
    this.#player.replaceChildren(...(filename ? [createEnlargeableImage(getTempUrl(filename), alt)] : []));
  }

  #renderResetButtons(edits) {
    const labels = { ...IMAGE_EDIT_LABELS, parameters: "Values" };
    const keys = Object.keys(labels).filter((key) => edits[key] != null);
    if (this.#resetButtons.dataset.keys === String(keys)) return;
    this.#resetButtons.dataset.keys = keys;
    const buttons = keys.map((key) => {
      const name = `Reset ${labels[key].toLowerCase()}`;
      return createButton(`${labels[key]} ×`, () => this.#changeEdits({ [key]: undefined }), { ariaLabel: name, title: name });
    });
    this.#resetButtons.replaceChildren(...buttons);
  }

  #createShapes(edits) {
    const { scene, crop } = this.data;
    if (!scene) return [];
    const pivot = isPoint(edits.pivot) ? edits.pivot : scene.pivot;
    return [
      ...scene.obstacleOutlines.map((outline) => createPolygon(outline, "viper-obstacle")),
      ...scene.subjectOutlines.map((outline) => createPolygon(outline, "viper-color-0")),
      ...(pivot ? [createPolyline([pivot, scene.center], "viper-tether")] : []),
      ...(crop ? [createPolygon(crop, "viper-crop")] : []),
    ];
  }

  #createHandles(edits) {
    const subjects = this.#listSubjects(edits);
    const markers = subjects.map((position, index) => ({
      label: `Delete click ${index + 1}`,
      text: "+",
      className: "viper-marker",
      position,
      onClick: () => this.#changeEdits({ subjects: subjects.toSpliced(index, 1) }),
    }));
    const { scene, kind, fluid } = this.data;
    if (!scene) return markers;
    return [
      ...(kind === "fluid" ? [] : [this.#createSupportHandle(edits), this.#createPivotHandle(edits)]),
      ...(kind === "fluid" || fluid ? [this.#createOriginHandle(edits)] : []),
      this.#createDirectionHandle(edits),
      ...markers,
    ];
  }

  #createOriginHandle(edits) {
    return {
      label: "Origin",
      tooltip: "Drag to where the fluid starts",
      className: "viper-label",
      position: isPoint(edits.fluid_origin) ? edits.fluid_origin : (this.data.fluid?.origin ?? this.data.scene.center),
      onMove: (position) => this.#changeEdits({ fluid_origin: position }),
    };
  }

  /** A subject has a support or a pivot, so setting one clears the other. */
  #createSupportHandle(edits) {
    const { supportY, pivot } = this.data.scene;
    return {
      label: "Support",
      tooltip: "Drag to where the subject's underside lands",
      className: `viper-support ${pivot ? "viper-inactive" : ""}`,
      position: [0, Number(edits.support ?? supportY)],
      onMove: ([, y]) => this.#changeEdits({ support: y, pivot: undefined }),
    };
  }

  #createPivotHandle(edits) {
    const { pivot, center } = this.data.scene;
    return {
      label: "Pivot",
      tooltip: "Drag to the point that the subject hangs from",
      className: `viper-label ${(edits.pivot ?? pivot) ? "" : "viper-inactive"}`,
      position: isPoint(edits.pivot) ? edits.pivot : (pivot ?? [center[0], 0]),
      onMove: (position) => this.#changeEdits({ pivot: position, support: undefined }),
    };
  }

  #createDirectionHandle(edits) {
    const { center, left, right } = this.data.scene;
    const isLeft = (edits.direction ?? this.data.direction) === "left";
    const setDirection = (toLeft) => this.#changeEdits({ direction: toLeft ? "left" : "right" });
    return {
      label: "Direction",
      text: isLeft ? "←" : "→",
      tooltip: "Direction. Drag it to the subject's other side, or click it.",
      className: `viper-label viper-${isLeft ? "left" : "right"}`,
      position: [isLeft ? left - DIRECTION_HANDLE_GAP : right + DIRECTION_HANDLE_GAP, center[1]],
      onClick: () => setDirection(!isLeft),
      onMove: ([x], key) => setDirection(key ? key === "ArrowLeft" : x < center[0]),
    };
  }
}
