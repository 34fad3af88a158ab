"""Track the objects that move in a clip, and print the kind of motion and its parameters."""

import argparse
import json
from pathlib import Path

from ..models.errors import ViperError
from .options import add_device_argument, add_reference_arguments, add_sam_argument
from .terminal import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_reference_arguments(parser)
    parser.add_argument("--mask", type=Path, metavar="FILE", help="black, with white roughly on the main object")
    parser.add_argument("--points", default="", metavar="JSON", help="TrackMotion's points: JSON, or a .json file")
    parser.add_argument("--json", action="store_true", help="print JSON, with each object's centre in each frame")
    parser.add_argument("--overlay", type=Path, metavar="FILE", help="also draw what was measured into this .png file")
    parser.add_argument("--overwrite", action="store_true", help="replace --overlay if it exists")
    add_sam_argument(parser)
    add_device_argument(parser)


def run(args: argparse.Namespace) -> int:
    if args.overlay and (args.overlay.suffix.lower() != ".png" or args.overlay.is_dir()):
        raise ViperError(f"--overlay is {args.overlay}. Name a .png file.")
    if args.overlay and args.overlay.exists() and not args.overwrite:
        raise ViperError(f"{args.overlay} exists. Choose another --overlay, or pass --overwrite.")

    from ..models.files import atomic_path
    from ..models.motion.rendering.plot import draw_motion
    from .motion import read_mask, track_clip

    with progress_bar() as progress:
        _, motion = track_clip(args, args.clip, args.mask and read_mask(args.mask), progress)
    if args.overlay:
        with atomic_path(args.overlay) as temporary_path:
            draw_motion(motion).save(temporary_path, "PNG")
    print(json.dumps(motion.to_json()) if args.json else motion.format_summary())
    return 0
