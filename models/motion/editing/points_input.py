"""TrackMotion's `points` input. docs/editors.md gives the format."""

from dataclasses import dataclass

from ...video import VideoReader
from ...video.hashing import compute_video_hash
from ..tracking.point_prompt import Click, PointPrompt
from .json_fields import JsonField

MAX_CLICK_COUNT = 64
MAX_TIME_SECONDS = 1e6


@dataclass(frozen=True)
class PointsInput:
    prompt: PointPrompt
    clip_hash: str = ""
    """The clip that the edits were made on. If it is empty, they apply to any clip."""

    def applies_to(self, clip_hash: str) -> bool:
        return self.clip_hash in ("", clip_hash)


def compute_clip_hash(reader: VideoReader) -> str:
    return compute_video_hash(reader)[:16]


def parse_points(text: str, input_name: str = "points") -> PointsInput:
    """Raises ViperError, naming the field under `input_name`, if `text` is malformed."""
    fields = JsonField.parse(input_name, text).read_object(("clip", "clicks", "span"))
    clicks = tuple(map(_parse_click, fields["clicks"].read_array(0, MAX_CLICK_COUNT)))
    span = fields["span"].read_pair(0, MAX_TIME_SECONDS) if fields["span"].is_set else None
    if span is not None and span[0] >= span[1]:
        raise fields["span"].create_error("must end after it starts")
    return PointsInput(PointPrompt(clicks, span), fields["clip"].read_string())


def _parse_click(click: JsonField) -> Click:
    fields = click.read_object(("time", "x", "y", "include"))
    return Click(
        time=fields["time"].read_number(0, MAX_TIME_SECONDS),
        x=fields["x"].read_number(0, 1),
        y=fields["y"].read_number(0, 1),
        is_included=fields["include"].read_boolean(default=True),
    )
