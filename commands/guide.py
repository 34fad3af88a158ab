"""The guide of `viper generate --motion`."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from torch import Tensor
from tqdm import tqdm

from ..models import hub
from ..models.devices import select_device
from ..models.errors import ViperError
from ..models.image import read_image
from ..models.motion.editing.image_file_hash import compute_workflow_image_hash
from ..models.motion.editing.retargeting import retarget_with_edits
from ..models.motion.editing.scene_input import SceneInput, compute_image_hash, parse_scene
from ..models.motion.rendering.guide import Guide
from ..models.motion.retargeting import GuideSettings
from ..models.motion.scene import build_scene, dino
from ..models.progress import Progress
from .motion import create_mismatch_error, read_json_option, read_mask, track_clip


def make_guide(args: argparse.Namespace, original: Tensor, image: Tensor, fps: int, progress: Progress) -> Guide:
    """`image` is the centre crop of `original` at Wan's size. Wan has to start from the guide's first frame instead."""
    height, width = image.shape[:2]
    settings = GuideSettings(args.frames, fps, args.floor, args.speed)
    settings.check_limits(width, height)
    scene_input = parse_scene(read_json_option(args.scene), "--scene")
    if not _has_matching_image_hash(scene_input, args.image, original):
        raise create_mismatch_error("--scene", "image")
    mask = read_mask(args.subject).float().numpy() if args.subject else None
    if mask is not None and mask.shape != original.shape[:2]:
        raise ViperError(f"{args.subject} is not the size of {args.image}. Paint it over that image.")
    background = read_image(args.background).numpy() if args.background else None

    def load_dino() -> dino.Dino:
        return dino.load_dino(hub.resolve(dino.DINO, dino.CATALOG, progress), select_device(args.device))

    sam, motion = track_clip(args, args.motion, None, progress)
    if scene_input.clip_hash not in ("", motion.clip_hash):
        raise create_mismatch_error("--scene", "clip")
    scene = build_scene(
        sam,
        load_dino,
        original.numpy(),
        mask,
        width,
        height,
        background=background,
        progress=progress,
        edits=scene_input.edits,
    )
    if scene.is_center_crop:  # `image` is antialiased, and the same as without --motion
        scene = replace(scene, image=image.numpy())
    guide = retarget_with_edits(motion, scene, settings, scene_input, progress)
    tqdm.write("\n".join([motion.format_summary(), *guide.notes]), sys.stderr)
    return guide


def _has_matching_image_hash(scene_input: SceneInput, path: Path, image: Tensor) -> bool:
    """`image` is `read_image(path)`. Its hash and the hash that the file has in a workflow are both accepted."""
    expected = scene_input.image_hash
    return not expected or expected in (compute_image_hash(image.numpy()), compute_workflow_image_hash(path))
