"""Train a physics adapter, or resume its training."""

import argparse
from contextlib import closing
from pathlib import Path

from ..training import TEMPLATE_DIRECTORY
from .extras import training_session
from .options import add_device_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("config", type=Path, nargs="?", help="a TOML file (see docs/training.md)")
    names = sorted(path.stem for path in TEMPLATE_DIRECTORY.glob("*.toml"))
    source.add_argument("--template", choices=names, help="print a config to start from")
    parser.add_argument("--check", action="store_true", help="check the config, the data and the models, and stop")
    add_device_argument(parser)


def run(args: argparse.Namespace) -> int:
    if args.template:
        print((TEMPLATE_DIRECTORY / f"{args.template}.toml").read_text("utf-8"), end="")
        return 0
    with training_session() as progress:
        from ..training.config import load_config

        config = load_config(args.config)
        from ..demo.loader import select_loader_class
        from ..training.run.distributed import AccelerateProcessGroup
        from ..training.run.trainer import train_adapter

        with closing(AccelerateProcessGroup(args.device)) as processes:
            loader_class = select_loader_class(config.model.wan_config)
            train_adapter(
                config, processes.device, processes, progress, check_only=args.check, loader_class=loader_class
            )
    return 0
