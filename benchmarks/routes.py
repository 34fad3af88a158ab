"""Runs each route on the same references, images and noise, and correlates the generated physics with the truth.

    python benchmarks/routes.py [--routes plain motion fitted adapter] [--sets drops phone] [--count 20]

The sets are those of references.py. Every route has its default settings. `plain` is given no reference.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import harness
import torch
from references import CLIP_WRITERS, MAX_CLIP_COUNT, sample_test_cases

from comfyui_viper.demo import WEIGHTS_DIRECTORY, pipeline
from comfyui_viper.demo.adapter_method import encode_references
from comfyui_viper.demo.fitting_method import fit_references
from comfyui_viper.demo.loader import MiniatureLoader
from comfyui_viper.demo.motion_method import build_scenes, generate_guided_videos, try_track_motion
from comfyui_viper.demo.sampling import FITTED_NOISE_RANGE, SAMPLING, generate_ball_videos
from comfyui_viper.models import hub
from comfyui_viper.models.devices import select_device
from comfyui_viper.models.motion import sam
from comfyui_viper.models.motion.config import SAM
from comfyui_viper.models.physics.adapter import Adapter
from comfyui_viper.models.wan.config import MINIATURE


def run_baseline(wan, clips, images):
    return generate_ball_videos(wan, images)


def run_motion_method(wan, clips, images):
    sam_model = sam.load_sam(hub.resolve(SAM, sam.CATALOG), wan.device)
    scenes = build_scenes(sam_model, images)
    return generate_guided_videos(wan, [try_track_motion(sam_model, clip) for clip in clips], images, scenes, SAMPLING)


def run_fitting_method(wan, clips, images):
    return generate_ball_videos(wan, images, tokens=fit_references(wan, clips), noise_range=FITTED_NOISE_RANGE)


def run_adapter_method(adapter_path, wan, clips, images):
    return generate_ball_videos(
        wan, images, tokens=encode_references(Adapter.load(adapter_path), adapter_path.name, clips, wan.device)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    names = ("plain", "motion", "fitted", "adapter")
    parser.add_argument("--routes", nargs="+", choices=names, default=names)
    parser.add_argument("--sets", nargs="+", choices=CLIP_WRITERS, default=("drops", "phone"))
    parser.add_argument("--count", type=int, choices=range(3, MAX_CLIP_COUNT + 1), default=20, metavar="N")
    parser.add_argument("--adapter", type=Path, default=WEIGHTS_DIRECTORY / "adapter-transfer.safetensors")
    args = parser.parse_args()
    routes = dict(
        zip(
            names,
            (run_baseline, run_motion_method, run_fitting_method, partial(run_adapter_method, args.adapter)),
            strict=True,
        )
    )
    wan = MiniatureLoader(MINIATURE, select_device(), gradient_checkpointing=False)
    for name in args.sets:
        scenes, images = sample_test_cases(args.count)
        with tempfile.TemporaryDirectory() as directory:
            clips = CLIP_WRITERS[name](Path(directory), scenes)
            for route in args.routes:
                seconds, videos = harness.measure_min_seconds(partial(routes[route], wan, clips, images))
                restitution, gravity = pipeline.score_videos(scenes, videos, videos).values()
                error = (torch.tensor(restitution["generated"]) - scenes.restitution).abs().mean()
                print(
                    f"{args.count} {name}, {route}: restitution {restitution['correlation']:.2f} (off by {error:.2f}), "
                    f"gravity {gravity['correlation']:.2f}, {seconds / args.count:.1f} s each",
                    flush=True,
                )


if __name__ == "__main__":
    main()
