"""Fit physics tokens to a few clips through Wan itself, with no adapter."""

import argparse
from dataclasses import fields
from pathlib import Path

from ..models.errors import check_range
from ..models.wan.config import WAN_CONFIGS
from ..training.fitting.settings import FitSettings, check_input_counts
from .extras import training_session
from .model import add_model_arguments, open_model
from .options import add_physics_output_arguments, add_time_range_arguments, check_physics_output

OPTION_HELP = {
    "steps": "default: %(default)s",
    "learning_rate": "relative to the RMS of the prompt's embeddings (default: %(default)s)",
    "frames": "the maximum read from the action, as 4n+1 (default: 3 s)",
    "max_pixels": "the maximum area of a frame (default: 416 x 240 for 14B, 832 x 480 for 5B)",
    "seed": "seeds the augmentations and the noise",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("clips", type=Path, nargs="+", metavar="CLIP", help="one or a few that share their physics")
    parser.add_argument(
        "--prompt", action="append", required=True, help="what they show, but not how it moves; once, or once for each"
    )
    add_physics_output_arguments(parser)
    add_time_range_arguments(parser)
    group = parser.add_argument_group("fitting")
    for name, default in vars(FitSettings()).items():
        option = f"--{name.replace('_', '-')}"
        group.add_argument(option, type=type(default), default=default, metavar="N", help=OPTION_HELP[name])
    add_model_arguments(parser)


def run(args: argparse.Namespace) -> int:
    wan_config = WAN_CONFIGS[args.type]
    options = {field.name: getattr(args, field.name) for field in fields(FitSettings)}
    settings = FitSettings(**options).resolve_for_model(wan_config)
    check_input_counts(len(args.clips), len(args.prompt))
    check_physics_output(args, *args.lora, args.dit, args.high_noise, args.low_noise, args.vae, args.text_encoder)
    with training_session() as progress:
        from ..models.physics.prompts import MAX_TEXT_CHARACTERS
        from ..models.video import FileVideoReader
        from ..training.fitting.clips import read_fit_clips
        from ..training.fitting.from_files import fit_from_files

        check_range("The prompt's length", max(map(len, args.prompt)), 0, MAX_TEXT_CHARACTERS)
        wan, loras = open_model(args, wan_config.experts[:1])
        args.out.parent.mkdir(parents=True, exist_ok=True)
        readers = [FileVideoReader(path, args.start, args.duration) for path in args.clips]
        clips = read_fit_clips(readers, wan_config, settings, progress)
        result = fit_from_files(wan, clips, args.prompt, settings, loras, progress)
    result.physics.save(args.out)
    print(
        *(clip.format_summary() for clip in clips), result.evaluation.format_summary(), f"Wrote {args.out}.", sep="\n"
    )
    return 0
