// ComfyUI draws a note's text at 10 px, which is illegible at a template's opening zoom.
// The templates' notes have the property `viper_font_size`, in pixels. No other note is changed.

import { app } from "../../scripts/app.js";

const PROPERTY_NAME = "viper_font_size";
const stylesheet = new CSSStyleSheet();

function applyFontSizes() {
  const rules = [];
  for (const node of app.canvas.graph.nodes) {
    const fontSize = Number(node.properties?.[PROPERTY_NAME]);
    if (!fontSize) continue;
    // The classic canvas shows the widget's element, and Nodes 2.0 renders its own.
    node.widgets?.[0]?.element?.style.setProperty("--comfy-textarea-font-size", `${fontSize}px`);
    const selector = `.lg-node[data-node-id="${CSS.escape(node.id)}"] .comfy-markdown-content`;
    rules.push(`${selector} { font-size: ${fontSize}px; line-height: 1.35; a { color: inherit } }`);
  }
  stylesheet.replaceSync(rules.join("\n"));
}

app.registerExtension({
  name: "VIPER.Notes",

  setup() {
    document.adoptedStyleSheets.push(stylesheet);
    app.canvas.canvas.addEventListener("litegraph:set-graph", applyFontSizes);
  },

  afterLoadGraph: applyFontSizes,
});
