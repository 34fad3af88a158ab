// On the classic canvas, a subgraph's node shows a promoted seed without its "control after generate".
// On a template's Wan node, the property `viper_seed_node` has the inner node's id, and this adds that control.

import { app } from "../../scripts/app.js";
import { getWidget } from "./graph.js";

const CONTROL_NAME = "control_after_generate";

app.registerExtension({
  name: "VIPER.SeedControl",

  afterLoadGraph() {
    if (app.extensionManager.setting.get("Comfy.VueNodes.Enabled")) return;
    for (const node of app.rootGraph.nodes) {
      const seedNode = node.subgraph?.getNodeById(node.properties.viper_seed_node);
      const control = seedNode && getWidget(seedNode, CONTROL_NAME);
      if (!control || getWidget(node, CONTROL_NAME)) continue;
      const options = { values: control.options.values, serialize: false };
      const widget = node.addWidget("combo", CONTROL_NAME, control.value, (value) => (control.value = value), options);
      Object.assign(widget, { label: control.label, serialize: false });
    }
  },
});
