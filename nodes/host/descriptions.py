"""Applies the user's edits to a description, and stores it in the workflow that a saved video embeds.

The browser submits the workflow before the text is generated, and a cached node never sees the job. So jobs that
request the same description share one record from the time they are queued, and the job that executes the node fills
it in. web/description.js is the frontend side. A loop's copies of a node have no accessor, so they are read from the
internal `DynamicPrompt.ephemeral_prompt`.
"""

import hashlib
import json
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from comfy_execution.graph_utils import is_link
from comfy_execution.utils import get_executing_context
from torch import Tensor

from ...models.errors import ViperError

NODE_TYPE, PROPERTY_NAME = "DescribePhysics", "viper_description"
Record = dict[str, list[Any]]
"""The columns `text`, `source` (the input hash) and `edited`, with one row per list item and loop iteration."""


def compute_input_hash(video_hash: str, image: Tensor | None, prompt: str, instruction: str) -> str:
    """Hashes the inputs that determine a description's content. An edit applies only while this hash is unchanged."""
    pixels = b"" if image is None else image.numpy().tobytes()
    text_inputs = json.dumps([video_hash, prompt.strip(), instruction.strip()]).encode()
    return hashlib.sha256(text_inputs + pixels).hexdigest()[:16]


def get_edit(input_hash: str, edits: str) -> str:
    """Returns the edited text for `input_hash`, or "". `edits` is a JSON object that maps input hashes to texts."""
    try:
        return json.loads(edits or "{}").get(input_hash, "").strip()
    except (ValueError, AttributeError):
        raise ViperError("edits is not a JSON object of texts. Empty it, and edit the text on the node.") from None


def store_description(hidden: Any, text: str, input_hash: str, edited: bool) -> Record:
    """Writes `text` into the executing job's workflow, and returns its row for the node's UI output.

    A saved video also embeds the job's inputs, so unused edits are removed from the `edits` input.
    """
    row: Record = {"text": [text], "source": [input_hash], "edited": [edited]}
    if not (context := get_executing_context()):
        return row
    iterations = _get_iteration_records(hidden.dynprompt, context.node_id)
    for column, values in row.items():
        iterations[-1][column] = iterations[-1].get(column, [])[: context.list_index or 0] + values
    record = {column: [value for item in iterations for value in item.get(column, [])] for column in row}

    node_id = hidden.dynprompt.get_display_node_id(context.node_id)
    if node := _find_workflow_node(hidden.extra_pnginfo, node_id):
        node.setdefault("properties", {}).setdefault(PROPERTY_NAME, {}).update(record)
    inputs = hidden.prompt.get(node_id, {}).get("inputs", {})
    if isinstance(inputs.get("edits"), str):
        rows = zip(record["source"], record["text"], record["edited"], strict=True)
        used_edits = {source: edit for source, edit, is_edited in rows if is_edited}
        inputs["edits"] = json.dumps(used_edits) if used_edits else ""
    return row


def register_prompt_handler() -> None:
    from server import PromptServer

    if hasattr(PromptServer, "instance"):  # a script may load the nodes without a server
        PromptServer.instance.add_on_prompt_handler(_attach_shared_records)


def _attach_shared_records(request: dict[str, Any]) -> dict[str, Any]:
    graph, metadata = request.get("prompt", {}), request.get("extra_data", {}).get("extra_pnginfo")
    compute_signature = _create_signature_function(graph.__getitem__)
    for node_id, item in graph.items():
        if item.get("class_type") == NODE_TYPE and (node := _find_workflow_node(metadata, node_id)):
            node.setdefault("properties", {})[PROPERTY_NAME] = _get_record(compute_signature(node_id))
    return request


def _get_iteration_records(dynamic_prompt: Any, execution_id: str) -> list[Record]:
    """Returns one record per loop iteration up to and including `execution_id`'s, or one record outside a loop.

    A loop executes a copy of the node for each iteration. The copies' records are keyed by signature, so that an
    iteration that comes from ComfyUI's cache keeps its text.
    """
    node_id = dynamic_prompt.get_display_node_id(execution_id)
    if node_id == execution_id:
        return [_get_record(execution_id)]
    compute_signature = _create_signature_function(dynamic_prompt.get_node)
    copy_ids = [key for key in dynamic_prompt.ephemeral_prompt if dynamic_prompt.get_display_node_id(key) == node_id]
    return [_get_record(compute_signature(copy_id)) for copy_id in copy_ids[: copy_ids.index(execution_id) + 1]]


def _create_signature_function(get_node: Callable[[str], dict[str, Any]]) -> Callable[[str], str]:
    @cache
    def compute_signature(node_id: str) -> str:
        """Hashes the node's type, inputs and ancestors, but no node id, as ComfyUI's cache key does."""
        node = get_node(node_id)
        inputs = {
            name: [compute_signature(value[0]), value[1]] if is_link(value) else value
            for name, value in node["inputs"].items()
        }
        # A loop passes its list items, such as tensors, as literals. ComfyUI caches no node that depends on one.
        serialized = json.dumps([node["class_type"], inputs], sort_keys=True, default=lambda _: None)
        return hashlib.sha256(serialized.encode()).hexdigest()

    return compute_signature


@lru_cache(maxsize=4096)
def _get_record(key: str) -> Record:
    return {}


def _find_workflow_node(metadata: dict[str, Any] | None, node_id: str) -> dict[str, Any] | None:
    """Returns the DescribePhysics node of the job's workflow, if any. `node_id` "3:5" is node 5 in subgraph node 3."""
    graph = workflow = (metadata or {}).get("workflow") or {}
    subgraphs = {item["id"]: item for item in workflow.get("definitions", {}).get("subgraphs", [])}
    node: dict[str, Any] = {}
    for part in node_id.split(":"):
        node = next((item for item in graph.get("nodes", []) if str(item["id"]) == part), {})
        graph = subgraphs.get(node.get("type"), {})
    return node if node.get("type") == NODE_TYPE else None
