"""Arguments that several commands share."""

import argparse
from pathlib import Path

from ..models.errors import ViperError
from ..models.motion.config import SAM


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda, cuda:1, mps... (default: the GPU, if there is one)")


def add_sam_argument(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--sam", default=SAM, help="a directory or a hub id (default: %(default)s)")


def add_reference_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("clip", type=Path, help="the reference clip")
    add_time_range_arguments(parser)


def add_time_range_arguments(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--start", type=float, default=0.0, metavar="SECONDS", help="where to start reading the clip")
    parser.add_argument(
        "--duration", type=float, default=0.0, metavar="SECONDS", help="how many seconds to read (default: all)"
    )


def add_physics_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, help="the .safetensors file to write, for LoadPhysics")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")


def check_physics_output(args: argparse.Namespace, *model_paths: Path | None) -> None:
    """Validates --out. It may never be one of `model_paths`, even with --overwrite."""
    if args.out.suffix != ".safetensors":
        raise ViperError(f"--out is {args.out}, but must end in .safetensors for LoadPhysics to list it.")
    if args.out.is_dir():
        raise ViperError(f"--out is a directory, {args.out}. Name a file.")
    if args.out.exists() and any(path and path.exists() and args.out.samefile(path) for path in model_paths):
        raise ViperError(
            f"--out is the model or the adapter itself, {args.out}. Choose another name for the physics file."
        )
    check_overwrite(args)


def check_overwrite(args: argparse.Namespace) -> None:
    if args.out.exists() and not args.overwrite:
        raise ViperError(f"{args.out} exists. Choose another --out, or pass --overwrite.")
