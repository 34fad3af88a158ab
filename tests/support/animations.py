"""Scenes and dynamics with exact geometry, for the Animation and Rendering stages."""

from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import numpy as np

from comfyui_viper.models.motion.animation.flight import simulate_flight
from comfyui_viper.models.motion.parameters import BallisticParameters
from comfyui_viper.models.motion.scene.layout import Scene, Support

HEIGHT, WIDTH, RADIUS, FLOOR_Y, FPS = 200, 320, 12, 188, 50
TIMES = np.arange(201) / FPS
SUBJECT_COLOR, OBSTACLE_COLOR, TETHER_COLOR = (255, 0, 0), (0, 0, 255), (0, 255, 0)


def make_disc(x, y, radius=RADIUS):
    rows, columns = np.ogrid[:HEIGHT, :WIDTH]
    return np.hypot(columns + 0.5 - x, rows + 0.5 - y) <= radius


def make_box(x, y, width, height, angle=0.0):
    """A rectangle centred on (x, y), rotated clockwise by `angle`."""
    rows, columns = np.ogrid[:HEIGHT, :WIDTH]
    dx, dy, cos, sin = columns + 0.5 - x, rows + 0.5 - y, np.cos(angle), np.sin(angle)
    return (abs(dx * cos + dy * sin) < width / 2) & (abs(dy * cos - dx * sin) < height / 2)


def make_scene(subject, kind="resting", obstacles=(), span=(0, WIDTH), pivot=None):
    """A resting subject's surface is at its underside, and another's at FLOOR_Y. A `pivot` gets a vertical tether."""
    blocks = np.random.default_rng(0).integers(90, 160, (HEIGHT // 10, WIDTH // 10, 3), dtype=np.uint8)
    background, rows = blocks.repeat(10, 0).repeat(10, 1), np.flatnonzero(subject.any(1))
    image, tether = background.copy(), None
    if pivot:
        tether = make_box(pivot[0], (pivot[1] + rows[0]) / 2, 4, rows[0] - pivot[1]) & ~subject
        image[tether] = TETHER_COLOR
    for obstacle in obstacles:
        image[obstacle] = OBSTACLE_COLOR
    image[subject] = SUBJECT_COLOR
    surface_y = rows[-1] + 1 if kind == "resting" else FLOOR_Y
    return Scene(image, subject, Support(kind, float(surface_y), span, pivot, tether), tuple(obstacles), background)


def compute_contact_times(restitution=0.7, fall_time=0.5):
    return fall_time + np.append(0, np.cumsum(2 * fall_time * restitution ** np.arange(1, 60)))


def compute_drop_heights(times, height, restitution=0.7, fall_time=0.5):
    gravity = 2 * height / fall_time**2
    heights = height - gravity / 2 * times**2
    for start, end in pairwise(compute_contact_times(restitution, fall_time)):
        heights = np.maximum(heights, gravity / 2 * (times - start) * (end - times))
    return heights.clip(min=0)


def make_drop(restitution=0.7, fall_time=0.5, duration=2.7, x_speed=0.0, **parameters):
    """A drop from 8 diameters. A `restitution` of None gives no rebound."""
    contacts = compute_contact_times(restitution, fall_time)[:5] if restitution else np.array([fall_time])
    contacts = tuple(contacts[contacts <= duration])
    return BallisticParameters(
        duration, 16 / fall_time**2, (x_speed, 0), contacts, restitution=restitution, **parameters
    )


def make_motion(parameters, kind="ballistic", simulate=simulate_flight):
    """What `retarget_motion` uses of a Motion."""
    return SimpleNamespace(dynamics=SimpleNamespace(kind=kind, animate=partial(simulate, parameters)), effects=())


def transform_pixels(mask, poses):
    """The centres [frames, pixels, 2] of the pixels of `mask` in each frame."""
    return poses.transform_points(np.argwhere(mask)[:, ::-1] + 0.5)


def compute_max_overlap(scene, animation):
    """The largest fraction of the subject's pixels that lie in an obstacle in one frame."""
    subject_pixels, overlaps = transform_pixels(scene.subject_mask, animation.subject), [0.0]
    for mask, poses in zip(scene.obstacle_masks, animation.obstacles, strict=True):
        for pixels, matrix in zip(subject_pixels, poses.compute_matrices(), strict=True):
            x, y = np.linalg.solve(matrix[:, :2], (pixels - matrix[:, 2]).T).astype(int)
            overlaps.append(mask[y.clip(0, HEIGHT - 1), x.clip(0, WIDTH - 1)].mean())
    return max(overlaps)


def assert_within_bounds(mask, poses, floor_y=FLOOR_Y):
    pixels = transform_pixels(mask, poses)
    assert pixels.min() > -1 and pixels[..., 0].max() < WIDTH + 1 and pixels[..., 1].max() < floor_y + 1


def assert_at_rest(mask, poses, floor_y=FLOOR_Y):
    pixels = transform_pixels(mask, poses)[-10:]
    assert abs(pixels - pixels[-1]).max() < 0.5 and abs(pixels[-1, :, 1].max() + 0.5 - floor_y) < 1.5
