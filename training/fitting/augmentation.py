"""Crop, flip and color augmentations, which leave motion as the only feature that the tokens can rely on."""

import random

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.color import build_hue_matrix
from .clips import MAX_ZOOM, FitClip

CROP_MARGIN = 0.03
"""The margin around the moving region, as a fraction of the frame's side."""
MIN_CROP_FRACTION = 0.08
"""A crop may remove this fraction of a side even if the moving region fills the frame."""
MOTION_QUANTILES = (0.002, 0.998)
"""The moving region lies between these quantiles of the motion mask, which excludes stray pixels."""
SATURATION_RANGE, GAIN_RANGE = (0.7, 1.2), (0.85, 1.15)
MOTION_WEIGHT_FRACTION = 0.75
"""The fraction of the loss weight on the moving region. The rest is uniform over the frame."""


def augment_clip(clip: FitClip, is_flipped: bool, hue_shift: float, rng: random.Random) -> tuple[Tensor, Tensor]:
    """Returns uint8 frames [frames, height, width, 3] and their motion mask. `hue_shift` is in revolutions."""
    box = _sample_crop_box(clip, rng)
    frames = torch.stack(
        [_crop_and_resize(frame.movedim(-1, 0).float(), box, clip.size) for frame in clip.sampled.frames]
    )
    frames = (frames.movedim(1, -1) @ _sample_color_matrix(hue_shift, rng)).round_().clamp_(0, 255).byte()
    motion_mask = _crop_and_resize(clip.motion_mask[None], box, clip.size)[0]
    return (frames.flip(2), motion_mask.flip(1)) if is_flipped else (frames, motion_mask)


def compute_loss_weights(motion_mask: Tensor, height: int, width: int) -> Tensor:
    """Returns the loss weight of each latent cell, [height, width] with a mean of 1.

    They cover the whole trajectory in every frame, so that a misplaced object costs as much as a missing one.
    """
    latent_mask = F.adaptive_avg_pool2d(motion_mask[None], (height, width))[0] + 1e-6
    return 1 - MOTION_WEIGHT_FRACTION + MOTION_WEIGHT_FRACTION * latent_mask / latent_mask.mean()


def _sample_crop_box(clip: FitClip, rng: random.Random) -> list[tuple[float, float]]:
    """Returns (top, bottom) and (left, right) as fractions, around the moving region if the aspect ratio allows."""
    height, width = clip.sampled.frames.shape[1:3]
    aspect_ratio = clip.size[0] / clip.size[1] * width / height
    max_sides = min(1, aspect_ratio), min(1, 1 / aspect_ratio)
    extents = [_find_motion_extent(clip.motion_mask.sum(axis)) for axis in (1, 0)]
    min_scale = max(
        1 / MAX_ZOOM, *((last - first) / side for (first, last), side in zip(extents, max_sides, strict=True))
    )
    scale, box = rng.uniform(min(min_scale, 1 - MIN_CROP_FRACTION), 1), []
    for (first, last), side in zip(extents, max_sides, strict=True):
        max_start = 1 - side * scale
        start = rng.uniform(min(max(last - side * scale, 0), max_start), min(first, max_start))
        box.append((start, start + side * scale))
    return box


def _find_motion_extent(counts: Tensor) -> tuple[float, float]:
    """Returns the moving region's start and end as fractions, from the mask's `counts` along one axis."""
    cumulative = counts.cumsum(0) / counts.sum()
    first, last = (int((cumulative < quantile).sum()) / len(counts) for quantile in MOTION_QUANTILES)
    return max(0.0, first - CROP_MARGIN), min(1.0, last + 1 / len(counts) + CROP_MARGIN)


def _crop_and_resize(channels: Tensor, box: list[tuple[float, float]], size: tuple[int, int]) -> Tensor:
    rows, columns = (
        slice(round(start * side), round(stop * side))
        for (start, stop), side in zip(box, channels.shape[1:], strict=True)
    )
    return F.interpolate(channels[None, :, rows, columns], size, mode="bilinear", antialias=True)[0]


def _sample_color_matrix(hue_shift: float, rng: random.Random) -> Tensor:
    """Returns the RGB matrix for `hue_shift`, with a random gain and saturation."""
    gain, saturation = rng.uniform(*GAIN_RANGE), rng.uniform(*SATURATION_RANGE)
    return gain * build_hue_matrix(hue_shift, saturation)
