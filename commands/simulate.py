"""Write pairs of clips that share their physics and nothing else, to train an adapter on."""

import argparse
import os
from pathlib import Path

from ..models.errors import check_range
from ..training.simulation import DEFAULT_PIXELS, EVENT_NAMES, MAX_PAIRS, PIXEL_LIMITS
from .extras import require_packages
from .terminal import progress_bar

MAX_JOBS = 61 if os.name == "nt" else 1024


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a new directory, or one to resume or extend")
    parser.add_argument("--pairs", type=int, required=True, metavar="N", help="the total number of pairs for it")
    parser.add_argument("--seed", type=int, default=0, help="(default: %(default)s)")
    parser.add_argument(
        "--events", nargs="+", choices=EVENT_NAMES, default=EVENT_NAMES, help="(default: all, in rotation)"
    )
    parser.add_argument(
        "--pixels", type=int, default=DEFAULT_PIXELS, help="the frame area of most clips (default: 448 x 256)"
    )
    parser.add_argument("--jobs", type=int, help="processes, of about 0.6 GB each (default: one for each core)")


def run(args: argparse.Namespace) -> int:
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    job_count = min(core_count, MAX_JOBS) if args.jobs is None else args.jobs
    check_range("--pairs", args.pairs, 1, MAX_PAIRS)
    check_range("--seed", args.seed, 0, 1 << 62)
    check_range("--pixels", args.pixels, *PIXEL_LIMITS)
    check_range("--jobs", job_count, 1, MAX_JOBS)
    require_packages(["mujoco"], "simulate")
    from ..training.simulation.pairs import TABLE_FILE, SimulationConfig, simulate_dataset

    with progress_bar() as progress:
        config = SimulationConfig(seed=args.seed, events=tuple(args.events), pixels=args.pixels)
        new_count = simulate_dataset(args.folder, config, args.pairs, job_count, progress)
    print(f"{args.folder / TABLE_FILE} lists {args.pairs:,} pairs, of which {new_count:,} are new.")
    return 0
