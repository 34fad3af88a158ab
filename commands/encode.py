"""Turn a clip into a physics file, with a trained adapter."""

import argparse
from pathlib import Path

from .options import add_device_argument, add_physics_output_arguments, add_reference_arguments, check_physics_output
from .terminal import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_reference_arguments(parser)
    parser.add_argument("--mllm", help="a directory or a hub id (default: the one that the adapter names)")
    parser.add_argument("--adapter", type=Path, help="a file made by `viper train`")
    add_physics_output_arguments(parser)
    add_device_argument(parser)


def run(args: argparse.Namespace) -> int:
    from .reference import encode_reference, load_adapter

    check_physics_output(args, args.adapter)
    adapter = load_adapter(args.adapter)
    with progress_bar() as progress:
        physics, clip = encode_reference(args, adapter, progress)
    physics.save(args.out)
    print(f"{args.out}: {physics.tokens.shape[1]} x {physics.tokens.shape[2]} tokens from {len(clip.frames)} frames")
    return 0
