"""Sends an editor its data, as a JSON file in the temp directory. web/editors/editor.js reads it."""

import json
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from comfy_execution.utils import get_executing_context

from .previews import save_temp_file

REFUSED_EVENT = "viper.refused"
OUTLINE_TOLERANCE = 0.002
"""How far a simplified outline may be from the original, as a fraction of the image."""


def create_editor_output(data: dict[str, Any], warnings: Sequence[str], details: Sequence[str] = ()) -> dict[str, Any]:
    """Returns UI outputs. `text` has the warnings and then the details, one on each line."""
    filename = save_temp_file(json.dumps(data, separators=(",", ":"), allow_nan=False).encode(), ".json")
    return {"editor": [filename], "warnings": list(warnings), "text": ["\n".join([*warnings, *details])]}


def send_output_before_error(hidden: Any, output: dict[str, Any]) -> None:
    """ComfyUI sends no UI output for a node that raises, and the editor needs one to correct the cause."""
    if not (context := get_executing_context()):
        return
    from server import PromptServer

    display_id = hidden.dynprompt.get_display_node_id(context.node_id)
    message = {"node": context.node_id, "display_node": display_id, "output": output, "prompt_id": context.prompt_id}
    if client_id := PromptServer.instance.client_id:
        PromptServer.instance.send_sync(REFUSED_EVENT, message, client_id)


def encode_points(points: np.ndarray | Sequence[Any]) -> list[Any]:
    """Rounds fractions of an image to a precision that no screen shows."""
    return np.asarray(points, float).round(4).tolist()


def encode_outline(points: np.ndarray) -> list[Any]:
    """`points` is a closed polygon [count, 2], in fractions of an image."""
    return encode_points(cv2.approxPolyDP(points.astype(np.float32), OUTLINE_TOLERANCE, closed=True).reshape(-1, 2))
