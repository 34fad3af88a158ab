"""Measures `viper simulate`: its speed, whether appearance leaks the physics, and TrackMotion's error on its bounces.

python benchmarks/simulation.py [PAIRS TO TIME] [PAIRS OF EACH EVENT] [CLIPS TO TRACK]
"""

import argparse
import tempfile
import time
from dataclasses import astuple
from pathlib import Path

import harness
import numpy as np
import torch._dynamo  # noqa: F401  (Triton crashes if it loads after OSMesa, since each links its own LLVM)

from comfyui_viper.models import hub
from comfyui_viper.models.devices import select_device
from comfyui_viper.models.motion import sam
from comfyui_viper.models.motion.config import SAM
from comfyui_viper.models.motion.errors import NoMotionError
from comfyui_viper.models.motion.measurement import track_motion
from comfyui_viper.models.video import FileVideoReader
from comfyui_viper.training.simulation import EVENT_NAMES
from comfyui_viper.training.simulation.appearance import PATTERNS
from comfyui_viper.training.simulation.pairs import SimulationConfig, check_rendering, simulate_dataset, write_pair


def measure_speed(directory, pair_count):
    start = time.process_time()
    simulate_dataset(directory, SimulationConfig(), pair_count, 1)
    harness.print_comparison(
        "CPU time for a clip, against the target", (time.process_time() - start) / pair_count / 2, 2, "s"
    )
    print(f"  {sum(file.stat().st_size for file in directory.iterdir()) / pair_count / 2e3:.0f} kB a clip")


def extract_appearance_features(spec):
    """Returns the values that determine a clip's first frame, as a vector."""
    appearance, body = spec.appearance, spec.conditions.bodies[0]
    materials = [
        (*material.rgb, *material.secondary_rgb, material.repeats, PATTERNS.index(material.pattern))
        for material in (appearance.floor, appearance.wall, appearance.materials[0])
    ]
    return np.hstack(
        [
            *astuple(appearance.camera),
            *astuple(appearance.light),
            *materials,
            len(appearance.distractors),
            body.size,
            body.position,
            body.velocity,
        ]
    )


def measure_leakage(count):
    """Correlates each parameter with its ridge regression on appearance, using half of the clips for testing."""
    correlations = []
    for event in EVENT_NAMES:
        specs = [SimulationConfig(1, (event,)).sample_pair(index)[0] for index in range(count)]
        x = np.array([extract_appearance_features(spec) for spec in specs])
        y = np.log([list(spec.physics.values()) for spec in specs])
        (x, test_x), (y, test_y) = (np.split((table - table.mean(0)) / (table.std(0) + 1e-9), 2) for table in (x, y))
        predictions = test_x @ np.linalg.solve(x.T @ x + count * np.eye(x.shape[1]), x.T @ y)
        correlations += [np.corrcoef(pair)[0, 1] for pair in zip(predictions.T, test_y.T, strict=True)]
    print(
        f"Appearance against {len(correlations)} parameters: correlations have mean {np.mean(correlations):.3f} "
        f"and std {np.std(correlations):.3f}, where independence gives 0 and {(count / 2) ** -0.5:.3f}"
    )


def measure_tracking_error(directory, clip_count):
    sam_model, errors = sam.load_sam(hub.resolve(SAM, sam.CATALOG), select_device()), []
    for index in range(clip_count):
        spec = write_pair(directory, SimulationConfig(2, ("bounce",)), index)[0]
        try:
            actual = track_motion(sam_model, FileVideoReader(directory / spec.name)).restitution
        except NoMotionError:
            actual = None
        print(
            f"  {spec.name}, {spec.conditions.bodies[0].shape}: {spec.physics['restitution']}, measured {actual}",
            flush=True,
        )
        errors += [] if actual is None else [abs(actual - spec.physics["restitution"])]
    print(f"Measured in {len(errors)} of {clip_count}: median error {np.median(errors):.3f}, max {max(errors):.3f}")


parser = argparse.ArgumentParser(description=__doc__)
for name, default in (("timed_pairs", 21), ("pairs_per_event", 4000), ("tracked_clips", 10)):
    parser.add_argument(name, nargs="?", type=int, default=default)
args = parser.parse_args()
check_rendering()
with tempfile.TemporaryDirectory() as temporary_directory:
    if args.timed_pairs:
        measure_speed(Path(temporary_directory), args.timed_pairs)
    if args.pairs_per_event:
        measure_leakage(args.pairs_per_event)
    if args.tracked_clips:
        measure_tracking_error(Path(temporary_directory), args.tracked_clips)
