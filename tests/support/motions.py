"""Motions measured from exact masks, and small clips for SAM."""

from itertools import pairwise

import numpy as np
import torch

from comfyui_viper.models.motion.measurement import measure_tracks
from comfyui_viper.models.motion.tracking.camera import CameraMotion
from comfyui_viper.models.motion.tracking.mask_propagation import Track
from comfyui_viper.models.motion.tracking.region import RegionProperties
from comfyui_viper.models.motion.tracking.shots import Shot
from comfyui_viper.models.video import TensorVideoReader
from support.clips import render_ball_frame

DIAMETER = 20.0


def compute_bounce(times, restitution=0.7, fall=0.5, height=8.0, hold=0.3):
    """Returns the heights in diameters and the contact times of a ball that is held, and then falls for `fall` s."""
    contacts = hold + fall + np.append(0, np.cumsum(2 * fall * restitution ** np.arange(1, 60)))
    gravity = 2 * height / fall**2
    heights = height - gravity / 2 * (times - hold).clip(min=0) ** 2
    for start, end in pairwise(contacts):
        heights = np.maximum(heights, gravity / 2 * (times - start) * (end - times))
    return heights.clip(min=0), contacts


def measure_paths(times, *paths, noise=0.0, covariances=None):
    """Returns the Motion of discs on `paths`, each x + iy in diameters with y pointing down."""
    rng, frames = np.random.default_rng(0), [np.zeros((90, 160, 3), np.uint8)] * len(times)
    shot = Shot(frames, frames, times, times, CameraMotion(np.tile(np.eye(3), (len(times), 1, 1))))
    covariances = [np.eye(2) * DIAMETER**2 / 16] * len(times) if covariances is None else covariances
    tracks = []
    for path in paths:
        centroids = (np.stack([path.real, path.imag], 1) + noise * rng.normal(size=(2, len(times))).T) * DIAMETER
        regions = [
            RegionProperties(centroid, DIAMETER, covariance, centroid[None], touches_border=False)
            for centroid, covariance in zip(centroids, covariances, strict=True)
        ]
        tracks.append(Track(shot, dict(enumerate(regions))))
    return measure_tracks(tracks, shot.size)


def measure_drop(seconds=3.0, fps=30, drift=0.0, **physics):
    times = np.arange(0, seconds, 1 / fps)
    return measure_paths(times, drift * times - 1j * compute_bounce(times, **physics)[0])


def render_ball_frames(seconds=1.6, fps=15, size=(144, 192), **ball):
    return np.stack([render_ball_frame(time, size, **ball) for time in np.arange(0, seconds, 1 / fps)])


def make_video_reader(frames, fps=15):
    return TensorVideoReader(torch.from_numpy(np.ascontiguousarray(frames)), fps)


def make_disc_mask(height, width, centre, radius):
    rows, columns = np.ogrid[:height, :width]
    return abs(columns + 0.5 + 1j * (rows + 0.5) - centre) <= radius


def make_block_texture(height, width, seed=0):
    blocks = np.random.default_rng(seed).integers(70, 180, (height // 12 + 1, width // 12 + 1, 3), dtype=np.uint8)
    return blocks.repeat(12, 0).repeat(12, 1)[:height, :width]
