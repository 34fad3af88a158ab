"""Sets of reference clips for the miniature. Each writer saves one clip for each scene and returns their paths."""

import csv
import subprocess
import sys

import harness  # noqa: F401
import numpy as np
import torch
from PIL import Image, ImageDraw

from comfyui_viper.demo import pipeline, randomized_renderer, simulator
from comfyui_viper.demo.fitting_method import write_drop_clips
from comfyui_viper.demo.motion_method import render_handheld_references
from comfyui_viper.models.video import write_video
from support.pack import ROOT

SEED = 1


def write_toss_clips(directory, scenes):
    """The demo's references, from one of the adapter's two training renderers."""
    return [pipeline.write_reference(directory / f"{index:03}.mp4", scenes, index) for index in range(len(scenes))]


def write_randomized_clips(directory, scenes):
    """Unseen clips from the adapter's other training renderer."""
    paths = [directory / f"{index:03}.mp4" for index in range(len(scenes))]
    for index, path in enumerate(paths):
        write_video(
            path,
            *randomized_renderer.render_randomized_clip(
                scenes[index : index + 1], np.random.default_rng([SEED, index + 1])
            ),
        )
    return paths


def write_sharp_clips(directory, scenes):
    """An outlined ball of any hue on a light wall, with no blur: 1.6 s at 25 fps, in three aspect ratios."""
    paths, times = [directory / f"{index:03}.mp4" for index in range(len(scenes))], torch.arange(41) / 25
    y_fractions = simulator.compute_trajectory(scenes.y, scenes.restitution, scenes.gravity, times) / simulator.HEIGHT
    for index, path in enumerate(paths):
        rng, frames = np.random.default_rng([SEED, index + 1]), []
        width, height = ((240, 320), (320, 320), (320, 240))[rng.integers(3)]
        wall, ground = tuple(rng.integers(190, 256, 3)), tuple(rng.integers(70, 170, 3))
        color = f"hsv({rng.integers(360)},{rng.integers(50, 101)}%,{rng.integers(35, 91)}%)"
        x, radius = rng.uniform(0.25, 0.75) * width, rng.uniform(0.06, 0.11) * height
        for y in (y_fractions[index] * height).tolist():
            draw = ImageDraw.Draw(canvas := Image.new("RGB", (width, height), wall))
            draw.rectangle(
                (0, (simulator.FLOOR - simulator.RADIUS) / simulator.HEIGHT * height + radius, width, height), ground
            )
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), color, "black")
            frames.append(np.array(canvas))
        write_video(path, torch.from_numpy(np.stack(frames)), 25)
    return paths


def write_handheld_clips(directory, scenes):
    """A small ball among clutter, with camera shake, motion blur and a moving distractor."""
    return [clip.path for clip in render_handheld_references(directory, scenes, SEED)]


def write_mujoco_clips(directory, scenes):
    """The bounces of `viper simulate`. It samples the physics, which overwrite those in `scenes`."""
    options = ["--pairs", str((len(scenes) + 1) // 2), "--events", "bounce", "--seed", str(SEED)]
    subprocess.run([sys.executable, "-m", ROOT.name, "simulate", directory, *options], cwd=ROOT.parent, check=True)
    with (directory / "metadata.csv").open(newline="") as table:
        rows = sorted(csv.DictReader(table), key=lambda row: row["video"])[: len(scenes)]
    for name in ("restitution", "gravity"):
        getattr(scenes, name).copy_(torch.tensor([float(row[name]) for row in rows]))
    return [directory / row["video"] for row in rows]


CLIP_WRITERS = {
    "tosses": write_toss_clips,
    "varied": write_randomized_clips,
    "drops": write_drop_clips,
    "sharp": write_sharp_clips,
    "phone": write_handheld_clips,
    "mujoco": write_mujoco_clips,
}
CLIP_COUNTS = dict.fromkeys(CLIP_WRITERS, 60) | {"tosses": 100, "sharp": 100}
"""The clip count of each set in the adapter's published figures."""
MAX_CLIP_COUNT = max(CLIP_COUNTS.values())


def sample_test_cases(count):
    """Returns scenes and first frames. A smaller `count` gives a prefix of a larger one's."""
    scenes, images = pipeline.sample_test_cases(MAX_CLIP_COUNT, SEED)
    return scenes[:count], images[:count]
