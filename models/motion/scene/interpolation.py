"""Fills a hole smoothly, and continues the edges that enter it."""

import cv2
import numpy as np

from .appearance import blur_masked
from .regions import erode_mask, resize_image

DIRECTION_COUNT = 36
WORKING_SIDE = 160
"""The longer side in pixels at which lines are interpolated."""
PROFILE_SIGMA = 3.0
"""Working pixels across a line over which its two ends are compared."""
NOISE_VARIANCE = 30.0
"""Squared 8-bit difference between a line's ends that counts as agreement."""
OPEN_END_VARIANCE = 1500.0
"""The difference assumed for a line that leaves the image before it leaves the hole."""
ALIGNMENT_GAIN = 1.5
"""The logarithm of the weight that a line gains for each end at which it follows an edge."""
HORIZONTAL_GAIN = 4.0
"""The weight of a horizontal line relative to any other. Horizons and the edges of surfaces are horizontal."""


def interpolate_along_lines(values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """float32 [height, width, channels], filled along the straight lines whose two ends in `is_known` agree.

    This continues an edge through a hole, where diffusion would blur it.
    """
    height, width = is_known.shape
    scale = min(WORKING_SIDE / max(height, width), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    known = resize_image(is_known.astype(np.float32), *size) > 0.99
    if not known.any():
        return np.where(is_known[..., None], values, values[is_known].mean(axis=0))
    smoothed = blur_masked(resize_image(values, *size), known, 0.7)
    orientations = _compute_edge_orientations(smoothed, known)
    side = int(np.hypot(*size)) + 2
    totals = np.zeros((*known.shape, values.shape[2] + 1), np.float32)
    for angle in np.arange(DIRECTION_COUNT) * 180 / DIRECTION_COUNT:
        rotation = cv2.getRotationMatrix2D((size[0] // 2, size[1] // 2), angle, 1)
        rotation[:, 2] += side // 2 - np.array(size) // 2
        alignment = orientations @ np.array([np.cos(np.radians(2 * angle)), np.sin(np.radians(2 * angle))], np.float32)
        samples = np.dstack([smoothed, alignment, known, np.ones_like(known)])
        votes = _interpolate_rows(cv2.warpAffine(samples, rotation, (side, side), flags=cv2.INTER_NEAREST))
        gain = 1 if angle else HORIZONTAL_GAIN
        totals += gain * cv2.warpAffine(votes, rotation, size, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)
    lines = blur_masked(totals[..., :-1] / totals[..., -1:].clip(min=1e-30), totals[..., -1] > 0, 0.7)
    lines = np.where(known[..., None], smoothed, lines)
    return np.where(is_known[..., None], values, resize_image(lines, width, height))


def _compute_edge_orientations(values: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """[height, width, 2]: the cosine and sine of twice each edge's angle, times the structure tensor's coherence."""
    dy, dx = (cv2.Sobel(values, cv2.CV_32F, *order, scale=1 / 4).reshape(values.shape) for order in ((0, 1), (1, 0)))
    tensor = np.dstack([terms.mean(axis=2) for terms in (dy**2 - dx**2, -2 * dx * dy, dx**2 + dy**2)])
    tensor = blur_masked(tensor, erode_mask(is_known, 1), PROFILE_SIGMA)
    return np.asarray(tensor[..., :2] / (tensor[..., 2:] + NOISE_VARIANCE))


def _interpolate_rows(samples: np.ndarray) -> np.ndarray:
    """Weighted values and then their weight. The last channels of `samples` mark what is known and in the image."""
    values, is_known = samples[..., :-2], samples[..., -2] > 0
    is_hole = (samples[..., -1] > 0) & ~is_known
    votes = np.zeros_like(values)
    rows = np.flatnonzero(is_hole.any(axis=1))[:, None]
    columns, width = np.arange(samples.shape[1]), samples.shape[1]
    active = np.flatnonzero(is_hole.any(axis=0))
    if not rows.size:
        return votes
    known = is_known[rows[:, 0]]
    left = np.maximum.accumulate(np.where(known, columns, -1), axis=1)[:, active]
    right = np.minimum.accumulate(np.where(known, columns, width)[:, ::-1], axis=1)[:, ::-1][:, active]
    has_left, has_right = left >= 0, right < width
    is_closed = has_left & has_right
    first = values[rows, np.where(has_left, left, right).clip(0, width - 1)]
    last = values[rows, np.where(has_right, right, left).clip(0, width - 1)]
    length = np.where(is_closed, right - left, 2 * np.where(has_left, active - left, right - active)).clip(min=1)
    fraction = ((active - left) / length).clip(0, 1)[..., None]
    inside = is_hole[rows, active]

    def blur_columns(terms: np.ndarray) -> np.ndarray:
        return np.asarray(cv2.GaussianBlur((terms * inside).astype(np.float32), (1, 0), 0.1, sigmaY=PROFILE_SIGMA))

    alignment = first[..., -1] + last[..., -1] * is_closed
    first, last = first[..., :-1], last[..., :-1]
    variance = np.where(is_closed, ((first - last) ** 2).mean(axis=2), OPEN_END_VARIANCE)
    variance = blur_columns(variance) / blur_columns(inside).clip(min=1e-6) + NOISE_VARIANCE
    weights = (np.exp(ALIGNMENT_GAIN * alignment) / variance / length * inside * (has_left | has_right)) ** 2
    votes[rows, active] = np.dstack([first + fraction * (last - first), np.ones_like(weights)]) * weights[..., None]
    return votes
