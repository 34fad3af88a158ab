"""The motion route, from a command's arguments."""

import argparse
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from ..models import hub
from ..models.devices import select_device
from ..models.errors import ViperError
from ..models.image import read_image
from ..models.motion.editing.json_fields import MAX_JSON_LENGTH
from ..models.motion.editing.points_input import compute_clip_hash, parse_points
from ..models.motion.measurement import track_motion
from ..models.motion.motion import Motion
from ..models.motion.sam import CATALOG, Sam, load_sam
from ..models.progress import Progress
from ..models.video import FileVideoReader


def read_mask(path: Path) -> Tensor:
    """[height, width], true where the image is light."""
    mask = read_image(path).amax(2) > 127
    if mask.all() or not mask.any():
        raise ViperError(f"{path} marks {'everything' if mask.any() else 'nothing'}. Paint white on opaque black.")
    return mask


def read_json_option(value: str) -> str:
    """`value` is JSON, or the path of a .json file. A file is read to one character past the parser's limit."""
    if not value.lower().endswith(".json"):
        return value
    with open(value, encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_JSON_LENGTH + 1)


def create_mismatch_error(option: str, key: str) -> ViperError:
    """`key` is "clip" or "image": the JSON key whose hash is not that of the command's input."""
    return ViperError(f'{option} was made for another {key}. To apply it to this one, remove its "{key}" key.')


def track_clip(args: argparse.Namespace, clip: Path, mask: Tensor | None, progress: Progress) -> tuple[Sam, Motion]:
    points_input = parse_points(read_json_option(args.points), "--points")
    device, reader = select_device(args.device), FileVideoReader(clip, args.start, args.duration).validate()
    clip_hash = compute_clip_hash(reader)
    if not points_input.applies_to(clip_hash):
        raise create_mismatch_error("--points", "clip")
    sam = load_sam(hub.resolve(args.sam, CATALOG, progress), device)
    return sam, replace(track_motion(sam, reader, mask, progress, points=points_input.prompt), clip_hash=clip_hash)
