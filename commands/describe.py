"""Describe a clip's physics or, given a target, write a Wan prompt that copies it."""

import argparse
from pathlib import Path

from ..models.errors import check_range
from ..models.physics import prompts
from .options import add_device_argument, add_reference_arguments
from .terminal import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_reference_arguments(parser)
    parser.add_argument("--mllm", default="Qwen3-VL-4B-Instruct", help="a directory or a hub id (default: %(default)s)")
    parser.add_argument("--target-image", type=Path, metavar="FILE", help="the image that Wan will animate")
    parser.add_argument("--prompt", default="", help="a few words on the new subject or scene")
    parser.add_argument("--instruction", default="", help="what to ask for, in place of the built-in request")
    for name, default, help_text in (
        ("frames", prompts.DEFAULT_FRAME_COUNT, "frames to read, evenly spaced in time"),
        ("max-pixels", prompts.DEFAULT_MAX_PIXELS, "the maximum area of a frame"),
        ("max-tokens", prompts.DEFAULT_DESCRIPTION_TOKENS, "a longer reply is truncated to its last complete sentence"),
        ("temperature", 0.0, "0 always gives the same text"),
        ("seed", 0, "seeds the sampling when the temperature is above 0"),
    ):
        parser.add_argument(
            f"--{name}", type=type(default), default=default, metavar="N", help=f"{help_text} (default: {default})"
        )
    add_device_argument(parser)


def run(args: argparse.Namespace) -> int:
    check_range("--frames", args.frames, *prompts.FRAME_LIMITS)
    check_range("--max-pixels", args.max_pixels, *prompts.PIXEL_LIMITS)
    check_range("--max-tokens", args.max_tokens, *prompts.DESCRIPTION_TOKEN_LIMITS)
    check_range("--temperature", args.temperature, *prompts.TEMPERATURE_LIMITS)
    check_range("--seed", args.seed, *prompts.SEED_LIMITS)

    from ..models.image import read_image
    from ..models.physics.describe import Describer
    from .reference import open_reference

    image = read_image(args.target_image) if args.target_image else None
    with progress_bar() as progress:
        mllm, read_clip, reserve_memory = open_reference(args, args.mllm, progress, with_lm_head=True)
        describer = Describer(mllm, read_clip, args.frames, args.max_pixels)
        text = describer.describe(
            image,
            args.prompt,
            max_tokens=args.max_tokens,
            temperature=args.temperature,
            seed=args.seed,
            progress=progress,
            reserve_memory=reserve_memory,
            instruction=args.instruction,
        )
    print(text)
    return 0
