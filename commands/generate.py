"""Animate an image with the physics of a reference clip, without ComfyUI."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..demo import GUIDANCE_SETTINGS
from ..models.motion.config.guidance import GuidanceSettings
from ..models.progress import Progress
from ..models.wan.config import MINIATURE, WAN_CONFIGS, WanConfig
from .extras import training_session
from .generate_options import (
    add_motion_arguments,
    add_physics_arguments,
    add_sampling_arguments,
    resolve_model_defaults,
    validate_options,
)
from .model import add_model_arguments, open_model

if TYPE_CHECKING:
    from torch import Tensor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--image", type=Path, required=True, help="the first frame")
    parser.add_argument("--prompt", required=True)
    parser.add_argument("--negative", help="the negative prompt (default: Wan's own)")
    parser.add_argument("--out", type=Path, required=True, help="the .mp4 file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    add_physics_arguments(parser)
    add_motion_arguments(parser)
    add_model_arguments(parser)
    add_sampling_arguments(parser)


def run(args: argparse.Namespace) -> int:
    wan_config = WAN_CONFIGS[args.type]
    args = resolve_model_defaults(args, wan_config)
    validate_options(args, wan_config)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with training_session() as progress:
        from ..models.image import read_image, resize_to_cover
        from ..models.video import write_video
        from .guide import make_guide

        original = read_image(args.image)
        size = wan_config.compute_video_size(original.shape[0], original.shape[1], args.max_pixels)
        image = resize_to_cover(original, *size)
        if args.guide_only:
            video = make_guide(args, original, image, wan_config.fps, progress).frames.mul_(255).round_().byte()
        else:
            video = _generate_video(args, wan_config, original, image, progress)
        write_video(args.out, video, wan_config.fps)
    print(f"{args.out}: {len(video)} frames of {video.shape[2]} x {video.shape[1]} at {wan_config.fps} fps")
    return 0


def _generate_video(
    args: argparse.Namespace, wan_config: WanConfig, original: "Tensor", image: "Tensor", progress: Progress
) -> "Tensor":
    """Returns uint8 [frames, height, width, 3]. `image` is the center crop of `original` at the video's size."""
    from ..models.wan.compatibility import FULL_NOISE_RANGE
    from ..models.wan.diffusers.generate import check_token_compatibility, generate_videos
    from ..models.wan.sampler import SamplerSettings
    from .guide import make_guide
    from .reference import load_requested_physics

    wan, loras = open_model(args)
    physics = load_requested_physics(args, partial(check_token_compatibility, wan=wan, loras=loras), progress)
    guides = []
    if args.motion and args.motion_strength:
        guides.append(make_guide(args, original, image, wan_config.fps, progress))
        image = (guides[0].frames[0] * 255).round().byte()  # off-center if the center crop would cut the subject
    guidance_defaults = GUIDANCE_SETTINGS if wan_config is MINIATURE else GuidanceSettings()
    (video,) = generate_videos(
        wan,
        [image],
        args.prompt,
        SamplerSettings(steps=args.steps, cfg=args.cfg, shift=args.shift, seed=args.seed, sampler=args.sampler),
        frame_count=args.frames,
        negative_prompt=args.negative,
        tokens=physics.tokens if physics and args.strength else None,
        token_strength=args.strength,
        noise_range=physics.made_for.noise_range if physics else FULL_NOISE_RANGE,
        loras=loras,
        guides=guides,
        guidance_settings=replace(guidance_defaults, strength=args.motion_strength),
        progress=progress,
    )
    return video
