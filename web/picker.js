// Load Video's button lists only MP4 and WebM on the classic canvas, which hides a phone's .MOV.
// In a workflow with the pack's nodes, the node's menu has an item that lists every video.

import { app } from "../../scripts/app.js";
import { createElement } from "./dom.js";
import { isPackNode, listNodes } from "./graph.js";

function chooseVideo(node) {
  const input = createElement("input", { type: "file", accept: "video/*,.mov" });
  // The node takes only files whose type is video, and some browsers give a .MOV no type.
  input.onchange = () => {
    node.pasteFiles(Array.from(input.files, (file) => new File([file], file.name, { type: file.type || "video/*" })));
  };
  input.click();
}

app.registerExtension({
  name: "VIPER.Picker",

  getNodeMenuItems(node) {
    const isOffered = node.comfyClass === "LoadVideo" && listNodes().some(([, other]) => isPackNode(other));
    return isOffered ? [{ content: "Upload a .MOV or other video", callback: () => chooseVideo(node) }] : [];
  },
});
