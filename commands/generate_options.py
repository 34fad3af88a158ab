"""The options of `viper generate`: their definitions, their defaults for each model, and their validation."""

import argparse
from pathlib import Path

from ..models.errors import ViperError, check_range
from ..models.motion.config import AUTOMATIC_FLOOR, FLOOR_LIMITS, SPEED_LIMITS, STRENGTH_LIMITS
from ..models.physics.prompts import MAX_TEXT_CHARACTERS
from ..models.wan.config import AREA_LIMITS, FRAME_COUNT_LIMITS, SAMPLERS, WanConfig
from .options import add_sam_argument, add_time_range_arguments, check_overwrite

OPTION_LIMITS: dict[str, tuple[float, float]] = {
    "frames": FRAME_COUNT_LIMITS,
    "max_pixels": AREA_LIMITS,
    "steps": (1, 1000),
    "cfg": (0, 100),
    "floor": FLOOR_LIMITS,
    "speed": SPEED_LIMITS,
    "motion_strength": STRENGTH_LIMITS,
    "shift": (0.1, 1000),
    "seed": (0, (1 << 64) - 1),
}
MOTION_DEFAULTS = {
    "subject": None,
    "background": None,
    "floor": AUTOMATIC_FLOOR,
    "speed": 1.0,
    "motion_strength": 1.0,
    "guide_only": False,
    "points": "",
    "scene": "",
}
"""The options that require --motion, with their defaults."""


def add_physics_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("physics", "With no --reference, --physics or --motion, this is plain Wan.")
    source = group.add_mutually_exclusive_group()
    source.add_argument("--reference", type=Path, dest="clip", help="the clip whose physics to encode")
    source.add_argument("--physics", type=Path, help="a file from `viper fit`, `viper encode` or SavePhysics")
    add_time_range_arguments(group)
    group.add_argument("--adapter", type=Path, help="a file made by `viper train`")
    group.add_argument("--mllm", help="a directory or a hub id (default: the one that the adapter names)")
    group.add_argument(
        "--strength", type=float, default=1.0, metavar="N", help="0 is plain Wan, and over 1 exaggerates (default: 1)"
    )
    group.add_argument(
        "--allow-failed-fit", action="store_true", help="use a --physics file even if its fit failed its verdict"
    )


def add_motion_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("motion", "Needs no adapter. --start and --duration apply to this clip too.")
    group.add_argument("--motion", type=Path, metavar="CLIP", help="the clip whose dynamics the subject takes")
    group.add_argument("--points", metavar="JSON", help="TrackMotion's points: JSON, or a .json file")
    group.add_argument("--scene", metavar="JSON", help="RetargetMotion's scene: JSON, or a .json file")
    group.add_argument(
        "--subject", type=Path, metavar="FILE", help="a mask that is white on the subject (default: detected)"
    )
    group.add_argument(
        "--floor",
        type=float,
        metavar="N",
        help="the landing height, from the top down to 1 at the bottom (default: 0, the support found in the image)",
    )
    group.add_argument(
        "--background", type=Path, metavar="FILE", help="the same view without the subject (default: inpainted)"
    )
    group.add_argument("--speed", type=float, metavar="N", help="8 undoes 8x slow motion (default: 1)")
    group.add_argument("--motion-strength", type=float, metavar="N", help="how closely Wan follows (default: 1)")
    group.add_argument("--guide-only", action="store_true", help="write the guide to --out, and do not run Wan")
    add_sam_argument(group)
    parser.set_defaults(**MOTION_DEFAULTS)


def add_sampling_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sampling", "The defaults are the model type's.")
    for name, value_type in (("frames", int), ("max-pixels", int), ("steps", int), ("cfg", float), ("shift", float)):
        group.add_argument(f"--{name}", type=value_type, metavar="N")
    group.add_argument("--sampler", choices=SAMPLERS)
    group.add_argument("--seed", type=int, default=0, metavar="N")


def resolve_model_defaults(args: argparse.Namespace, wan_config: WanConfig) -> argparse.Namespace:
    """Returns a copy of `args` in which each omitted sampling option has the default of `wan_config`."""
    defaults = {
        "frames": wan_config.frame_count,
        "max_pixels": wan_config.max_pixels,
        "steps": wan_config.steps,
        "cfg": wan_config.cfg,
        "shift": wan_config.sampling_shift,
        "sampler": wan_config.sampler,
        "negative": wan_config.negative_prompt,
    }
    omitted = {name: default for name, default in defaults.items() if getattr(args, name) is None}
    return argparse.Namespace(**(vars(args) | omitted))


def validate_options(args: argparse.Namespace, wan_config: WanConfig) -> None:
    """Raises for the first invalid option in `args`, which is a result of `resolve_model_defaults`."""
    from ..models.physics.tokens import MAX_STRENGTH

    for name, limits in (OPTION_LIMITS | {"strength": (0, MAX_STRENGTH)}).items():
        check_range(_format_option(name), getattr(args, name), *limits)
    check_range("The prompt's length", max(len(args.prompt), len(args.negative)), 0, MAX_TEXT_CHARACTERS)
    wan_config.check_frame_count("--frames", args.frames)
    if args.out.suffix.lower() != ".mp4" or args.out.is_dir():
        raise ViperError(f"--out is {args.out}. Name an .mp4 file.")
    check_overwrite(args)
    _check_option_dependencies(args)


def _check_option_dependencies(args: argparse.Namespace) -> None:
    """Rejects an option that would have no effect without another."""
    motion_options = [name for name, default in MOTION_DEFAULTS.items() if getattr(args, name) != default]
    if motion_options and not args.motion:
        option = _format_option(motion_options[0])
        raise ViperError(f"{option} has no clip to apply to. Add --motion CLIP, or leave it out.")
    if args.motion and args.steps < 2:
        raise ViperError("--motion needs at least 2 steps, because the last is never guided. Raise --steps.")
    if args.adapter and not args.clip:
        raise ViperError("--adapter has no clip to encode. Add --reference CLIP, or leave it out.")
    if args.strength != 1 and not (args.clip or args.physics):
        raise ViperError(
            "--strength has no tokens to weigh. Add --physics or --reference. --motion has --motion-strength."
        )


def _format_option(name: str) -> str:
    return f"--{name.replace('_', '-')}"
