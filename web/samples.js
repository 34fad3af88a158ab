// Uploads a sample when a workflow that names it is opened, so that the input directory gets no unused file.

import { api } from "../../scripts/api.js";
import { app } from "../../scripts/app.js";

const SAMPLES = ["viper_bounce.mp4", "viper_duck.jpg", "viper_duck_resting.jpg", "viper_ball.jpg", "viper_mug.jpg"];

const getSampleName = (type, value) => ["LoadImage", "LoadVideo"].includes(type) && SAMPLES.includes(value) && value;

async function uploadSample(loader, name) {
  const { input } = (await (await api.fetchApi(`/object_info/${loader}`)).json())[loader];
  const [[list, details]] = Object.values(input.required);
  if ((details.options ?? list).includes(name)) return;
  const body = new FormData();
  body.append("image", await (await fetch(new URL(`samples/${name}`, import.meta.url))).blob(), name);
  await api.fetchApi("/upload/image", { method: "POST", body });
}

app.registerExtension({
  name: "VIPER.Samples",

  async beforeConfigureGraph(workflow) {
    const loaders = workflow.nodes.filter((node) => getSampleName(node.type, node.widgets_values?.[0]));
    await Promise.all(loaders.map((node) => uploadSample(node.type, node.widgets_values[0])));
  },

  // The page read the list of files before the upload.
  loadedGraphNode(node) {
    const [widget] = node.widgets ?? [];
    const name = getSampleName(node.type, widget?.value);
    if (name && !widget.options.values.includes(name)) widget.options.values.push(name);
  },
});
