"""A ball dropped on a floor: its exact trajectory, its rendering, and its physics as estimated from frames."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

FRAME_COUNT, HEIGHT, WIDTH, FPS = 13, 32, 16, 8
CLIP_SCALE = 4
"""The size of clips on disk, relative to the DiT's output."""
PIXELS_PER_METRE = 16
RADIUS, FLOOR = 3.5, 30.0
RESTITUTION_RANGE, GRAVITY_RANGE = (0.3, 0.9), (4.5, 16.0)
TIMES = torch.arange(FRAME_COUNT) / FPS
TOSS_SPEED, EXPOSURE = 15.0, 0.25
"""A toss's horizontal speed in pixels per second, and its exposure in seconds."""
PROMPT = "A ball is let go."
MAX_BOUNCES = 24


@dataclass(frozen=True)
class BallScenes:
    """A batch of scenes. Positions are in pixels from the top left, gravity is in m/s², and colors are RGB in 0..1."""

    restitution: Tensor
    gravity: Tensor
    x: Tensor
    y: Tensor
    ball_color: Tensor
    wall_color: Tensor

    @classmethod
    def sample_random(cls, count: int, generator: torch.Generator) -> "BallScenes":
        def sample_uniform(low: float, high: float, *shape: int) -> Tensor:
            return low + (high - low) * torch.rand(count, *shape, generator=generator)

        hue = sample_uniform(0, 2 * torch.pi, 1) + torch.arange(3) * 2 * torch.pi / 3
        ball_color, wall_color = 0.7 + 0.3 * hue.cos(), sample_uniform(0.05, 0.25, 3)
        return cls(
            restitution=sample_uniform(*RESTITUTION_RANGE),
            gravity=sample_uniform(*GRAVITY_RANGE),
            x=sample_uniform(4.5, WIDTH - 4.5),
            y=sample_uniform(4, 7),
            ball_color=ball_color,
            wall_color=wall_color,
        )

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, indices: slice) -> "BallScenes":
        return BallScenes(*(getattr(self, field.name)[indices] for field in fields(self)))

    def resample_appearance(self, generator: torch.Generator) -> "BallScenes":
        """Returns scenes with the same physics, and new colors and start positions."""
        return replace(
            BallScenes.sample_random(len(self), generator), restitution=self.restitution, gravity=self.gravity
        )

    def render_drops(self, scale: int = 1) -> Tensor:
        """Renders straight drops, as the DiT generates them: uint8 [scenes, frames, height, width, 3]."""
        y = compute_trajectory(self.y, self.restitution, self.gravity)
        return _composite_frames(
            _compute_coverage(self.x[:, None], y, WIDTH, scale), self.ball_color, self.wall_color, scale
        )

    def render_tosses(self) -> Tensor:
        """Renders the same physics as a paler ball that is tossed across a square frame, with a long exposure.

        The motion blur shows its speed within a frame. Without it, SmolVLM2's features hold far less of gravity.
        """
        times = (TIMES[:, None] - torch.linspace(0, EXPOSURE, 12)).clamp(min=0).flatten()
        x = self.x[:, None] / 3 + 2 + TOSS_SPEED * times
        y = compute_trajectory(self.y / 3 + 3.2, self.restitution, self.gravity, times)
        coverage = _compute_coverage(x, y, HEIGHT, CLIP_SCALE).unflatten(1, (FRAME_COUNT, -1)).mean(2) ** (1 / 2.2)
        return _composite_frames(coverage, 0.38 + 0.6 * self.ball_color, 0.1 + self.wall_color / 3, CLIP_SCALE)


def _compute_coverage(x: Tensor, y: Tensor, width: int, scale: int) -> Tensor:
    """Returns the fraction of each pixel that a ball at each (`x`, `y`) covers, [..., height, width]."""
    rows, columns = ((torch.arange(side * scale) + 0.5) / scale for side in (HEIGHT, width))
    distance = torch.hypot(rows[:, None] - y[..., None, None], columns - x[..., None, None])
    return ((RADIUS - distance) * scale + 0.5).clamp(0, 1)


def _composite_frames(coverage: Tensor, ball_color: Tensor, wall_color: Tensor, scale: int) -> Tensor:
    background = wall_color[:, None, None, None] + 0.2 * (torch.arange(HEIGHT * scale) >= FLOOR * scale)[:, None, None]
    return (torch.lerp(background, ball_color[:, None, None, None], coverage[..., None]) * 255).round().byte()


def compute_trajectory(start_y: Tensor, restitution: Tensor, gravity: Tensor, times: Tensor = TIMES) -> Tensor:
    """Returns the y of the ball's center, [..., times]: the upper envelope of one parabola for each flight."""
    acceleration = (gravity * PIXELS_PER_METRE)[..., None]
    drop_height = (FLOOR - RADIUS - start_y)[..., None]
    height = (drop_height - acceleration * times**2 / 2).clamp(min=0)
    half_flight_time = landing_time = (2 * drop_height / acceleration).sqrt()
    for _ in range(MAX_BOUNCES):
        half_flight_time = half_flight_time * restitution[..., None]
        height = torch.maximum(
            height, acceleration * (half_flight_time**2 - (times - landing_time - half_flight_time) ** 2) / 2
        )
        landing_time = landing_time + 2 * half_flight_time
    return FLOOR - RADIUS - height


def estimate_physics(frames: Tensor) -> tuple[float, float]:
    """Returns the restitution and gravity that best fit the brightest object in [frames, height, width, 3].

    The grid search extends well past the simulator's ranges, so that it does not bias a poor video towards the truth.
    """
    brightness = frames.float().mean(-1)
    brightness = (brightness - brightness.median()).clamp(min=0)
    weight = (brightness - 0.5 * brightness.amax((1, 2), keepdim=True)).clamp(min=0).sum(2) + 1e-6
    rows = (torch.arange(frames.shape[1]) + 0.5) * HEIGHT / frames.shape[1]
    track = (weight * rows).sum(1) / weight.sum(1)
    restitution, gravity = torch.cartesian_prod(torch.linspace(0, 1, 101), torch.linspace(2, 24, 111)).T
    start_y = track[:1].clamp(max=FLOOR - RADIUS)
    best = (compute_trajectory(start_y, restitution, gravity) - track).square().sum(1).argmin()
    return round(float(restitution[best]), 2), round(float(gravity[best]), 1)
