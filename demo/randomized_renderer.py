"""Renders the adapter's training references, with randomized appearance, framing and timing."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from . import simulator

HEIGHT, WIDTHS, FRAME_RATES = 128, (64, 72, 96, 128, 128, 176, 224), (8, 10, 12, 15, 24)
SUBFRAMES = 6
MAX_SHARP_WALL_BRIGHTNESS = 0.6
"""A clip with a brighter wall always has motion blur, which holds sharp ones out for testing."""


def render_randomized_clip(scene: simulator.BallScenes, rng: np.random.Generator) -> tuple[Tensor, int]:
    """Returns uint8 frames [frames, height, width, 3] with the physics of one `scene`, and their frame rate."""
    width, fps = int(rng.choice(WIDTHS)), int(rng.choice(FRAME_RATES))
    radius, floor = rng.uniform(0.045, 0.125) * HEIGHT, rng.uniform(0.8, 0.98) * HEIGHT
    top = radius + rng.uniform(0, 0.15) * HEIGHT
    wall = (rng.uniform(0.05, 0.95) + rng.normal(0, rng.uniform(0, 0.2), 3)).clip(0, 1)
    color = rng.random(3)
    while np.linalg.norm(color - wall) < 0.45:
        color = rng.random(3)
    exposure = rng.uniform(0.04, 0.12) if wall.mean() > MAX_SHARP_WALL_BRIGHTNESS or rng.random() < 0.2 else 0.0
    hold_seconds, seconds = rng.choice([0, rng.uniform(0, 0.4)]), rng.uniform(1.5, 1.9)

    shutter = torch.linspace(0, exposure, SUBFRAMES if exposure else 1)
    times = (torch.arange(round((hold_seconds + seconds) * fps) + 1)[:, None] / fps - hold_seconds - shutter).clamp(
        min=0
    )
    simulated_y = simulator.compute_trajectory(scene.y, scene.restitution, scene.gravity, times.flatten()).view_as(
        times
    )
    y = top + (simulated_y - scene.y) / (simulator.FLOOR - simulator.RADIUS - scene.y) * (floor - radius - top)
    start, end = rng.uniform(radius, width - radius, 2)
    x = start + (end - start) * rng.choice([0, rng.random()]) * times / seconds

    x_offset = (torch.arange(width) + 0.5 - x[..., None, None]) / radius
    y_offset = (torch.arange(HEIGHT)[:, None] + 0.5 - y[..., None, None]) / radius
    coverage = ((1 - torch.hypot(x_offset, y_offset)) * radius + 0.5).clamp(0, 1).mean(1)
    shading = 1 - rng.choice([0, rng.uniform(0, 0.3)]) * (1 + y_offset.mean(1).clamp(-1, 1))
    ball = shading[..., None] * torch.from_numpy(color).float()
    frames = torch.lerp(_render_background(rng, wall, width, round(floor)), ball, coverage[..., None])
    return (frames * 255).round().byte(), fps


def _render_background(rng: np.random.Generator, wall: np.ndarray, width: int, floor: int) -> Tensor:
    """Renders a wall and a floor, with optional clutter and uneven lighting: [height, width, 3] in 0..1."""
    background = np.tile(wall, (HEIGHT, width, 1))
    for _ in range(rng.choice([0, 0, 2, 6])):
        (top, left), (box_height, box_width) = rng.integers(0, (floor, width)), rng.integers(5, 40, 2)
        background[top : top + box_height, left : left + box_width] = wall + rng.normal(0, 0.1, 3)
    background[floor:] = rng.choice([wall + rng.normal(0, 0.15), rng.uniform(0.1, 0.9, 3)])
    patches = rng.normal(0, rng.choice([0, 0.02, 0.05]), (1, 1, *rng.integers(2, 12, 2)))
    illumination = F.interpolate(torch.from_numpy(patches), (HEIGHT, width), mode="bicubic")[0, 0, ..., None]
    return (torch.from_numpy(background) + illumination).clamp(0, 1).float()
