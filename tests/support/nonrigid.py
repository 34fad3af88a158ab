"""Clips of deformation and fluids with exact masks, and their motions."""

import cv2
import numpy as np

from comfyui_viper.models.motion.measurement import measure_event
from comfyui_viper.models.motion.nonrigid import measure_nonrigid_event, read_flow
from comfyui_viper.models.motion.tracking.camera import CameraMotion
from comfyui_viper.models.motion.tracking.mask_propagation import Track
from comfyui_viper.models.motion.tracking.region import measure_region
from comfyui_viper.models.motion.tracking.shots import Shot
from comfyui_viper.models.progress import no_op_progress

HEIGHT, WIDTH, FPS = 144, 192, 15
LEFT, TOP, RIGHT, BOTTOM = 70, 50, 120, 130
Y, X = np.indices((HEIGHT, WIDTH), np.float32)
BOX = (X >= LEFT) & (X < RIGHT) & (Y >= TOP) & (Y < BOTTOM)


def draw_texture(seed, low, high, grain=6):
    coarse = np.random.default_rng(seed).uniform(low, high, (HEIGHT // grain, WIDTH // grain, 3))
    return cv2.resize(coarse, (WIDTH, HEIGHT)).astype(np.uint8)


BACKGROUND, PATTERN = draw_texture(0, 20, 70), draw_texture(1, (130, 60, 0), (255, 200, 60))


def render_warps(find_sources, frame_count, mask=BOX):
    """Returns frames and masks of a patterned object. `find_sources(time)` gives the x and y that each pixel shows."""
    frames, masks = [], []
    for time in np.arange(frame_count) / FPS:
        x, y = (np.float32(each) for each in find_sources(time))
        masks.append(cv2.remap(mask.astype(np.float32), x, y, cv2.INTER_LINEAR) > 0.5)
        frames.append(np.where(masks[-1][..., None], cv2.remap(PATTERN, x, y, cv2.INTER_LINEAR), BACKGROUND))
    return np.stack(frames), np.stack(masks)


def compute_bend(time, y, period=0.8, damping=0.0):
    """Returns the sideways displacement at row `y` of a beam that stands on BOTTOM."""
    heights = np.clip((BOTTOM - y) / (BOTTOM - TOP), 0, None)
    return 16 * heights**2 * np.sin(2 * np.pi * time / period) * np.exp(-damping * time)


def render_sway(frame_count=36, **oscillation):
    return render_warps(lambda time: (X - compute_bend(time, Y, **oscillation), Y), frame_count)


def fill_with_turbulence(masks, seed=0):
    """Returns frames in which `masks` hold a pattern that changes completely from each frame to the next."""
    patterns = [draw_texture(seed + index + 2, (0, 60, 100), (60, 200, 255), 4) for index in range(len(masks))]
    return np.where(masks[..., None], patterns, BACKGROUND)


def make_plume_masks(frame_count=24, growth=4):
    """A plume that rises from (96, 120) after two empty frames."""
    heights = (growth * (np.arange(frame_count) - 1.0)).clip(1e-3, 80)[:, None, None]
    return np.hypot(X - 96, Y - 120 + heights / 2) < heights / 2 - 0.5


def render_flame(frame_count=20):
    heights = np.random.default_rng(0).uniform(30, 60, frame_count)[:, None, None]
    masks = np.hypot((X - 96) / 10, (Y - 110 + heights / 2) / (heights / 2)) < 1
    return np.where(masks[..., None], np.uint8(255), BACKGROUND), masks


def make_shot(frames):
    times = np.arange(len(frames)) / FPS
    return Shot(list(frames), list(frames), times, times, CameraMotion(np.tile(np.eye(3), (len(frames), 1, 1))))


def make_track(frames, masks):
    shot = make_shot(frames)
    regions = [measure_region(mask, np.array([0, 0, *shot.size]), shot.size) for mask in masks]
    return Track(shot, dict(enumerate(regions)))


def compute_flow(frames):
    return read_flow(make_shot(frames), no_op_progress)


def measure_clip(frames, masks):
    """Returns the Motion, or None. With a mask for each frame, SAM is not needed."""
    event = measure_nonrigid_event(None, compute_flow(frames), masks, no_op_progress)
    return event and measure_event(event, np.array([WIDTH, HEIGHT]))
