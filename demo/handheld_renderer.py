"""Renders the simulator's physics as handheld video: any appearance and frame rate, blur, shake and a distractor."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from ..models.video import write_video
from . import simulator

SIZES = ((360, 640), (640, 360), (480, 480))
FRAME_RATES = (12, 15, 24, 25, 30, 30, 60)
SECONDS, SUBFRAMES = 1.8, 8
MAX_COMPRESSION, CONTACT_SECONDS = 0.35, 0.1


@dataclass(frozen=True)
class ClipGroundTruth:
    """The true motion in a rendered clip. Times are in seconds, and lengths in pixels."""

    path: Path
    fps: int
    soft: bool
    release: float
    """When the ball is released."""
    fall: float
    """The duration of its first fall."""
    contacts: list[float]
    peaks: list[float]
    """The rebound height after each contact, in diameters."""
    centroids: np.ndarray
    """The ball's center in each frame, as x + iy."""
    diameter: float
    spin: float | None
    """In degrees per second, clockwise. None if the ball has no stripe to show it."""


@dataclass(frozen=True, kw_only=True)
class _BallTrajectory:
    """A bouncing ball's motion before camera shake. Times are in seconds, and lengths in pixels."""

    restitution: float
    release_time: float
    fall_time: float
    is_soft: bool
    radius: float
    floor_y: float
    drop_height: float
    start_x: float
    x_speed: float

    @property
    def contact_seconds(self) -> float:
        return CONTACT_SECONDS * self.is_soft

    @property
    def landing_times(self) -> np.ndarray:
        flight_times = 2 * self.fall_time * self.restitution ** np.arange(1, simulator.MAX_BOUNCES)
        return self.release_time + self.fall_time + np.append(0, (flight_times + self.contact_seconds).cumsum())

    def compute_pose(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the center, as x + iy, and the compression. A soft ball's flight time pauses during contact."""
        contact_progress = ((times[:, None] - self.landing_times) / CONTACT_SECONDS).clip(0, 1) * self.is_soft
        flight_times = (times - self.release_time - contact_progress.sum(1) * CONTACT_SECONDS).clip(min=0)
        rest_y = simulator.FLOOR - simulator.RADIUS
        unit_drop_y = simulator.compute_trajectory(
            torch.tensor(rest_y - 1),
            torch.tensor(self.restitution),
            torch.tensor(2 / self.fall_time**2 / simulator.PIXELS_PER_METRE),
            torch.from_numpy(flight_times),
        ).numpy()
        impact_speeds = self.restitution ** np.arange(simulator.MAX_BOUNCES)
        compression = MAX_COMPRESSION * np.sin(np.pi * contact_progress) @ impact_speeds
        x = self.start_x + self.x_speed * (times - self.release_time).clip(min=0)
        y = self.floor_y - self.radius * (1 - compression) - self.drop_height * (rest_y - unit_drop_y)
        return x + 1j * y, compression


def render_handheld_clip(
    path: Path, restitution: float, fall: float, seed: int | list[int], soft: bool = False
) -> ClipGroundTruth:
    """Writes a ball that is held, falls for `fall` seconds, and bounces. `seed` determines everything else."""
    rng = np.random.default_rng(seed)
    (height, width), fps = SIZES[rng.integers(len(SIZES))], int(rng.choice(FRAME_RATES))
    radius, floor = rng.uniform(0.025, 0.06) * height, rng.uniform(0.8, 0.9) * height
    drop_height = (floor - 2 * radius - 0.07 * height) * rng.uniform(0.6, 1)
    release_time, exposure = rng.uniform(0.1, 0.6), rng.uniform(0, min(0.9 / fps, 1 / 30))
    ball = _BallTrajectory(
        restitution=restitution,
        release_time=release_time,
        fall_time=fall,
        is_soft=soft,
        radius=radius,
        floor_y=floor,
        drop_height=drop_height,
        x_speed=rng.uniform(-0.15, 0.15) * width,
        start_x=rng.uniform(0.4, 0.6) * width,
    )
    spin = rng.uniform(-4, 4)
    background, color = _render_background(rng, height, width, floor)
    stripe_color = color * rng.choice([1, 0.6])
    distractor, distractor_path = _render_distractor(rng, height), _sample_smooth_noise(rng, 1.5, 0.12)
    distractor_origin = complex(rng.choice([0.2, 0.8]) * width, rng.uniform(0.25, 0.7) * height)
    shake = _sample_smooth_noise(rng, 8, rng.choice([0, 0.005, 0.012]))
    roll = _sample_smooth_noise(rng, 5, rng.choice([0, 0.008]))

    frames, centroids = [], []
    for time in np.arange(round((release_time + SECONDS) * fps)) / fps:
        image = _paste_distractor(background, distractor, distractor_origin + distractor_path(time) * width)
        positions, compressions = ball.compute_pose(time + exposure * np.linspace(-0.5, 0.5, SUBFRAMES))
        _draw_ball(image, ball, positions, compressions, (color, stripe_color), spin * max(time - release_time, 0))
        scale_rotation = np.exp(1j * roll(time).real) / 1.06
        translation = complex(width, height) / 2 * (1 - scale_rotation) + shake(time) * height
        sensor_noise = 3 * rng.standard_normal((height, width, 1), np.float32)
        frames.append((_warp_image(image, scale_rotation, translation) + sensor_noise).clip(0, 255).astype(np.uint8))
        centroids.append((positions.mean() - translation) / scale_rotation)
    write_video(path, torch.from_numpy(np.stack(frames)), fps)
    contacts = [float(time) for time in ball.landing_times + ball.contact_seconds / 2 if time < (len(frames) - 1) / fps]
    return ClipGroundTruth(
        path=path,
        fps=fps,
        soft=soft,
        release=release_time,
        fall=fall,
        contacts=contacts,
        peaks=[drop_height * restitution ** (2 * index + 2) / radius / 2 for index in range(len(contacts))],
        centroids=np.array(centroids),
        diameter=2.12 * radius,
        spin=math.degrees(spin) if (stripe_color != color).any() else None,
    )


def _paste_distractor(background: np.ndarray, distractor: Image.Image, center: complex) -> np.ndarray:
    """Returns a float32 copy of `background`, with `distractor` at `center`."""
    canvas = Image.fromarray(background)
    corner = round(center.real) - distractor.width // 2, round(center.imag) - distractor.height // 2
    canvas.paste(distractor, corner, distractor)
    return np.array(canvas, np.float32)


def _warp_image(image: np.ndarray, scale_rotation: complex, translation: complex) -> np.ndarray:
    """Returns uint8 pixels, in which position z shows `image` at `scale_rotation` * z + `translation`."""
    cosine, sine = scale_rotation.real, scale_rotation.imag
    matrix = cosine, -sine, translation.real, sine, cosine, translation.imag
    canvas = Image.fromarray(image.astype(np.uint8))
    return np.array(canvas.transform(canvas.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR))


def _render_background(
    rng: np.random.Generator, height: int, width: int, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a textured wall with clutter and a floor, and a ball color that contrasts with the wall."""
    wall = rng.uniform(20, 235, 3)
    canvas = Image.new("RGB", (width, height), tuple(wall.astype(int)))
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(4, 14)):
        corner, sides = rng.uniform(0, 1, 2) * (width, floor), rng.uniform(0.04, 0.3, 2) * height
        draw.rectangle([*(corner - sides / 2), *(corner + sides / 2)], tuple((wall + rng.normal(0, 35, 3)).astype(int)))
    draw.rectangle((0, floor, width, height), tuple(rng.integers(30, 220, 3)))
    image = np.array(canvas, np.float32)
    for cell in (90, 24, 6):
        noise = Image.fromarray(rng.standard_normal((height // cell, width // cell), np.float32))
        image += rng.uniform(0, 7) * np.array(noise.resize((width, height), Image.Resampling.BICUBIC))[..., None]
    colors = rng.uniform(0, 255, (64, 3))
    return image.clip(0, 255).astype(np.uint8), colors[np.linalg.norm(colors - wall, axis=1) > 70][0]


def _render_distractor(rng: np.random.Generator, height: int) -> Image.Image:
    sides = (rng.uniform(0.05, 0.16, 2) * height).astype(int).tolist()
    distractor = Image.new("RGBA", sides)
    box, rounding = (0, 0, sides[0] - 1, sides[1] - 1), rng.uniform(0, min(sides) / 2 - 1)
    ImageDraw.Draw(distractor).rounded_rectangle(box, rounding, tuple(rng.integers(0, 255, 3)))
    return distractor


@dataclass(frozen=True, eq=False)
class _SmoothNoise:
    frequencies: np.ndarray
    amplitudes: np.ndarray

    def __call__(self, time: float) -> complex:
        return complex((self.amplitudes * np.exp(1j * self.frequencies * time)).sum())


def _sample_smooth_noise(rng: np.random.Generator, frequency: float, amplitude: float) -> _SmoothNoise:
    """Returns a smooth 2D path of size about `amplitude` and angular frequency about `frequency` rad/s."""
    return _SmoothNoise(rng.normal(0, frequency, 4), amplitude / 2 * np.exp(2j * np.pi * rng.random(4)))


def _draw_ball(
    image: np.ndarray,
    ball: _BallTrajectory,
    positions: np.ndarray,
    compressions: np.ndarray,
    colors: tuple[np.ndarray, np.ndarray],
    angle: float,
) -> None:
    """Draws the ball and its shadow on `image` in place, averaged over the subframe `positions`."""
    radius, floor = ball.radius, ball.floor_y
    left, right = (int(side) for side in np.clip(positions[0].real + radius * np.array([-3, 3]), 0, image.shape[1]))
    top = max(int(positions.imag.min() - 1.1 * radius), 0)
    region, x = image[top : int(floor + radius), left:right], np.arange(left, right, dtype=np.float32) + 0.5
    y = np.arange(top, top + len(region), dtype=np.float32)[:, None] + 0.5
    shadow = np.exp(-(((x - positions[0].real) / radius) ** 2) - ((y - floor - radius / 8) / (radius / 4)) ** 2)
    region *= (1 - 0.5 * shadow / (1 + (floor - positions[0].imag) / radius / 4))[..., None]
    ball_height = int(positions.imag.max() + 1.1 * radius) - top
    region, y = region[:ball_height], y[:ball_height]
    total = np.zeros_like(region)
    for position, compression in zip(positions, compressions, strict=True):
        y_scale = 1 - compression
        local = ((x - position.real) * math.sqrt(y_scale) + 1j * (y - position.imag) / y_scale) / radius
        coverage = ((1 - abs(local)) * radius + 0.5).clip(0, 1)[..., None]
        is_stripe = (abs((local * np.exp(-1j * angle)).imag - 0.3) < 0.2)[..., None]
        shading = (1 - 0.2 * abs(local + 0.3 + 0.4j) ** 2).clip(0.3)[..., None]
        total += region * (1 - coverage) + coverage * shading * np.where(is_stripe, colors[1], colors[0])
    region[:] = total / len(positions)
