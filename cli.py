"""The `viper` command."""

import argparse
import sys
from collections.abc import Sequence

from .commands import caption, demo, describe, encode, fit, generate, simulate, track, train
from .models.errors import ViperError

COMMANDS = (demo, track, fit, encode, describe, caption, simulate, train, generate)
OUT_OF_MEMORY_MESSAGE = (
    "The GPU ran out of memory. Close other programs that use it, use fewer frames or pixels, offload more of Wan's "
    "blocks, or pass --device cpu."
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="viper", description="Carry the physics of a reference clip into Wan2.2.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        name = command.__name__.rpartition(".")[2]
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    args = parser.parse_args(argv)
    try:
        return args.run(args)
    except (ViperError, OSError) as error:
        print(f"viper: {error}", file=sys.stderr)
        return 1
    except RuntimeError as error:
        if "out of memory" not in str(error):  # PyTorch has no exception class for it on Apple's GPUs
            raise
        print(f"viper: {OUT_OF_MEMORY_MESSAGE}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("viper: cancelled", file=sys.stderr)
        return 130
