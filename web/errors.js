// Decides which nodes show a job's error.

import { api } from "../../scripts/api.js";

/** By exception class: the node on whose behalf another node, such as a sampler, raises it. */
const NODE_TYPES_BY_ERROR = new Map([
  ["GuidanceError", "MotionGuidance"],
  ["ViperError", "PhysicsConditioning"],
]);

const getClassName = (exceptionType) => exceptionType.split(".").at(-1);

function findAncestorIds(prompt, nodeId, ancestorIds = new Set()) {
  for (const value of Object.values(prompt[nodeId]?.inputs ?? {})) {
    if (Array.isArray(value) && value[0] in prompt && !ancestorIds.has(value[0])) {
      findAncestorIds(prompt, value[0], ancestorIds.add(value[0]));
    }
  }
  return ancestorIds;
}

/** Returns the execution ids of the failed node, and of the nodes on whose behalf it raised the error. */
export function findErrorNodeIds({ node_id: nodeId, node_type: nodeType, exception_type: type }, prompt, executingId) {
  // ComfyUI attributes an error in a loop's body to the loop's start.
  const failedId = nodeType === "StartLoop" ? (executingId ?? nodeId) : nodeId;
  const causeType = NODE_TYPES_BY_ERROR.get(getClassName(type));
  const causeIds = [...findAncestorIds(prompt, failedId)].filter((id) => prompt[id].class_type === causeType);
  return [failedId, ...causeIds];
}

// ComfyUI's error details print the exception's module path twice before its message, which pushes that out of view.
function removeModulePath({ detail }) {
  const className = getClassName(detail.exception_type ?? "");
  if (NODE_TYPES_BY_ERROR.has(className)) detail.exception_type = className;
}

api.addEventListener("execution_error", removeModulePath, { capture: true });
