"""RetargetMotion's `scene` input. docs/editors.md gives the format."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ..scene.edits import MAX_SUBJECT_POINTS, PIVOT_LIMITS, SceneEdits
from ..scene.framing import convert_to_uint8
from .json_fields import JsonField
from .overrides import PARAMETER_SPECS

KEYS = ("image", "subjects", "support", "pivot", "direction", "fluid_origin", "fluid_color", "clip", "parameters")
DIRECTIONS: dict[str, Literal[-1, 0, 1]] = {"": 0, "left": -1, "right": 1}


@dataclass(frozen=True)
class SceneInput:
    """Positions are fractions of the original image. An empty hash matches any image or clip."""

    edits: SceneEdits = field(default_factory=SceneEdits)
    direction: Literal[-1, 0, 1] = 0
    fluid_origin: tuple[float, float] | None = None
    fluid_color: tuple[int, int, int] | None = None
    image_hash: str = ""
    """The image that the fields above belong to."""
    parameters: dict[str, float] = field(default_factory=dict)
    clip_hash: str = ""
    """The clip that `parameters` belong to."""

    def select_applicable(self, image_hash: str, clip_hash: str) -> tuple["SceneInput", list[str]]:
        """Returns the edits that were made for this image and clip, and which of "image" and "clip" differ."""
        applicable, mismatches = self, []
        if self.image_hash not in ("", image_hash):
            applicable = SceneInput(parameters=self.parameters, clip_hash=self.clip_hash)
            mismatches.append("image")
        if self.clip_hash not in ("", clip_hash):
            applicable = replace(applicable, parameters={}, clip_hash="")
            mismatches.append("clip")
        return applicable, mismatches


def compute_image_hash(image: np.ndarray) -> str:
    """`image` is uint8, or float in 0..1, [height, width, 3]."""
    pixels = convert_to_uint8(image)
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(pixels.data)
    return digest.hexdigest()[:16]


def parse_scene(text: str, input_name: str = "scene") -> SceneInput:
    """Raises ViperError, naming the field under `input_name`, if `text` is malformed."""
    fields = JsonField.parse(input_name, text).read_object(KEYS)
    direction = fields["direction"].read_string()
    if direction not in DIRECTIONS:
        raise fields["direction"].create_error('must be "left" or "right"')
    edits = SceneEdits(
        subject_points=tuple(point.read_pair(0, 1) for point in fields["subjects"].read_array(0, MAX_SUBJECT_POINTS)),
        support_y=fields["support"].read_number(0, 1) if fields["support"].is_set else None,
        pivot=fields["pivot"].read_pair(*PIVOT_LIMITS) if fields["pivot"].is_set else None,
    )
    return SceneInput(
        edits=edits,
        direction=DIRECTIONS[direction],
        fluid_origin=fields["fluid_origin"].read_pair(0, 1) if fields["fluid_origin"].is_set else None,
        fluid_color=_parse_color(fields["fluid_color"]) if fields["fluid_color"].is_set else None,
        image_hash=fields["image"].read_string(),
        parameters=_parse_parameters(fields["parameters"]) if fields["parameters"].is_set else {},
        clip_hash=fields["clip"].read_string(),
    )


def _parse_color(color: JsonField) -> tuple[int, int, int]:
    if not re.fullmatch("#[0-9a-fA-F]{6}", color.read_string()):
        raise color.create_error('must be a color such as "#3070ff"')
    red, green, blue = bytes.fromhex(color.value[1:])
    return red, green, blue


def _parse_parameters(parameters: JsonField) -> dict[str, float]:
    return {
        name: value.read_number(PARAMETER_SPECS[name].minimum, PARAMETER_SPECS[name].maximum)
        for name, value in parameters.read_object(PARAMETER_SPECS).items()
        if value.is_set
    }
