"""What web/editors/scene_editor.js draws. Positions are fractions of the original image."""

from dataclasses import asdict
from typing import Any

import cv2
import numpy as np

from ...models.motion.config import AUTOMATIC_FLOOR
from ...models.motion.editing.overrides import PARAMETER_SPECS, get_measured_parameters
from ...models.motion.motion import Motion
from ...models.motion.rendering.guide import Guide
from ...models.motion.scene import Scene
from ...models.motion.scene.framing import convert_to_uint8
from .editor_data import encode_outline, encode_points
from .previews import create_thumbnail_preview

MAX_IMAGE_SIZE = 1280
"""The longer side, in pixels."""
MIN_DRAWN_CROP = 0.01
"""A crop that takes less of each side is not drawn."""


def encode_inputs(image: np.ndarray, image_hash: str, motion: Motion, scene_json: str) -> dict[str, Any]:
    """What the editor needs even if the image's analysis is refused."""
    measured_parameters = get_measured_parameters(motion).items()
    return {
        "input": scene_json,
        "image": image_hash,
        "clip": motion.clip_hash,
        "filename": create_thumbnail_preview(convert_to_uint8(image), MAX_IMAGE_SIZE),
        "aspectRatio": image.shape[1] / image.shape[0],
        "kind": motion.kind,
        "parameters": [
            {"name": name, "measured": value, **asdict(PARAMETER_SPECS[name])} for name, value in measured_parameters
        ],
    }


def encode_scene(scene: Scene, floor: float = AUTOMATIC_FLOOR) -> dict[str, Any]:
    """A `floor` other than 0 is drawn as the support."""
    (left, top, right, bottom), support = scene.crop, scene.support
    pixels = np.argwhere(scene.subject_mask)[:, ::-1] + 0.5
    center, minimum, maximum = _map_points(scene, np.array([pixels.mean(0), pixels.min(0), pixels.max(0)])).tolist()
    is_cropped = min(right - left, bottom - top) < 1 - MIN_DRAWN_CROP
    return {
        "crop": encode_points([(left, top), (right, top), (right, bottom), (left, bottom)]) if is_cropped else None,
        "scene": {
            "subjectOutlines": _encode_outlines(scene, scene.subject_mask),
            "obstacleOutlines": [outline for mask in scene.obstacle_masks for outline in _encode_outlines(scene, mask)],
            "center": center,
            "left": minimum[0],
            "right": maximum[0],
            "supportY": float(scene.map_to_original(0, floor * len(scene.image) or support.surface_y)[1]),
            "pivot": support.pivot and encode_points(scene.map_to_original(*support.pivot)),
        },
    }


def encode_guide(scene: Scene, guide: Guide) -> dict[str, Any]:
    """The direction is the side of the first track point's largest horizontal displacement."""
    displacements = (guide.points[:, 0, 0] - guide.points[0, 0, 0]).numpy()
    data: dict[str, Any] = {"direction": "left" if displacements[abs(displacements).argmax()] < 0 else "right"}
    if guide.fluid_origin is not None and guide.fluid_color is not None:
        origin = scene.map_to_original(*np.multiply(guide.fluid_origin, scene.subject_mask.shape[::-1]))
        data["fluid"] = {"origin": encode_points(origin), "color": f"#{bytes(map(round, guide.fluid_color)).hex()}"}
    return data


def _map_points(scene: Scene, points: np.ndarray) -> np.ndarray:
    return np.array([scene.map_to_original(x, y) for x, y in points.tolist()])


def _encode_outlines(scene: Scene, mask: np.ndarray) -> list[Any]:
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [encode_outline(_map_points(scene, contour[:, 0] + 0.5)) for contour in contours]
