// Number fields that override a motion's measured parameters. An empty field keeps the measured value.

import { createElement } from "../dom.js";

/** A value that rounds to zero has no sign. */
const MEASURED_FORMAT = new Intl.NumberFormat("en-US", {
  minimumFractionDigits: 2,
  maximumFractionDigits: 2,
  signDisplay: "negative",
  useGrouping: false,
});

export class ParameterFields {
  element = createElement("div", { className: "viper-parameters" });
  #specsJson;

  /** `onChange(name, value)` gets undefined for an emptied field. */
  constructor(onChange) {
    this.onChange = onChange;
  }

  /** `specs` are `{ name, measured, minimum, maximum, unit }`. The fields are reused, so that one keeps the focus. */
  render(specs, overrides) {
    if (JSON.stringify(specs) !== this.#specsJson) {
      this.#specsJson = JSON.stringify(specs);
      this.element.replaceChildren(...specs.map((spec) => this.#createField(spec)));
    }
    for (const input of this.element.querySelectorAll("input")) {
      const value = String(overrides[input.name] ?? "");
      // An unchanged override leaves the text that is being typed.
      if (input.dataset.override !== value) input.value = input.dataset.override = value;
    }
  }

  #createField({ name, measured, minimum, maximum, unit }) {
    const placeholder = measured == null ? "none" : MEASURED_FORMAT.format(measured);
    const input = createElement("input", { type: "number", name, min: minimum, max: maximum, step: "any", placeholder });
    input.onchange = () => input.reportValidity() && this.onChange(name, input.value ? input.valueAsNumber : undefined);
    const title = `Measured: ${placeholder} ${unit}. Type another value, or empty the field.`;
    return createElement("label", { title }, name.replaceAll("_", " "), input);
  }
}
