"""Differences between small uint8 [height, width, 3] frames that ignore noise, exposure and a shift of the view."""

import math
from itertools import pairwise

import cv2
import numpy as np
from scipy import ndimage

from ..config import ACTIVITY

KERNEL_3X3 = np.ones((3, 3), np.uint8)


def fit_size(max_pixels: int, height: int, width: int) -> tuple[int, int]:
    """Returns the height and width of that aspect ratio with an area of at most about `max_pixels`."""
    scale = min(1.0, math.sqrt(max_pixels / (height * width)))
    return max(ACTIVITY.grid_size, round(height * scale)), max(ACTIVITY.grid_size, round(width * scale))


def downscale_frame(frame: np.ndarray, max_pixels: int) -> np.ndarray:
    return cv2.resize(frame, fit_size(max_pixels, *frame.shape[:2])[::-1], interpolation=cv2.INTER_AREA)


def match_exposure(reference: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Returns `reference` with the gain that gives most of its pixels the brightness of `frame`."""
    target, source = (image[::4, ::4].sum(2, np.float32) + 1 for image in (frame, reference))
    return cv2.convertScaleAbs(reference, alpha=float(np.median(target / source)))


def compute_tolerant_difference(frame: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Returns uint8 [height, width]: how far each pixel is outside the range of its 3 x 3 neighbours in `reference`.

    A plain difference would mark every edge that the camera moved by a fraction of a pixel.
    """
    above = cv2.subtract(frame, cv2.dilate(reference, KERNEL_3X3))
    below = cv2.subtract(cv2.erode(reference, KERNEL_3X3), frame)
    red, green, blue = cv2.split(cv2.max(above, below))
    return cv2.max(cv2.max(red, green), blue)


def detect_changes(frame: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Returns bool [height, width]: the pixels that changed, other than by exposure or a shift of the whole view."""
    previous = match_exposure(previous, frame)
    changed = compute_tolerant_difference(frame, previous) > ACTIVITY.noise_level
    changed[[0, -1]] = changed[:, [0, -1]] = False  # a shift of one pixel brings these into view
    if (count_by_cell(changed) > 0).mean() < ACTIVITY.camera_cell_fraction:
        return changed
    source, target = ((image[..., 1] - image[..., 1].mean()).astype(np.float32) for image in (previous, frame))
    shift, _ = cv2.phaseCorrelate(source, target, cv2.createHanningWindow(frame.shape[1::-1], cv2.CV_32F))
    shift_x, shift_y = np.nan_to_num(shift).round().astype(int).tolist()
    if max(abs(shift_x) / frame.shape[1], abs(shift_y) / frame.shape[0]) >= ACTIVITY.camera_cell_fraction:
        shift_x = shift_y = 0
    residual = compute_tolerant_difference(frame, np.roll(previous, (shift_y, shift_x), (0, 1))) > ACTIVITY.noise_level
    for lines, offset in ((residual, shift_y), (residual.T, shift_x)):  # the border that came into view
        lines[: max(offset, 0) + 1] = lines[min(offset, 0) - 1 :] = False
    # A slight rotation of the camera leaves one-pixel slivers along edges, which the erosion removes.
    return ndimage.minimum_filter(min(changed, residual, key=np.count_nonzero), 2)


def count_by_cell(mask: np.ndarray) -> np.ndarray:
    """Returns [grid_size, grid_size]: the number of set pixels of `mask` in each cell."""
    rows, columns = (np.arange(ACTIVITY.grid_size) * side // ACTIVITY.grid_size for side in mask.shape)
    return np.add.reduceat(np.add.reduceat(mask, rows, 0, np.uint16), columns, 1)


def detect_cuts(changed_fractions: np.ndarray) -> np.ndarray:
    """Returns whether each frame starts a new shot, given the fraction of its pixels that changed."""
    typical = ndimage.median_filter(changed_fractions, 7, mode="mirror")
    return (changed_fractions > ACTIVITY.cut_fraction) & (changed_fractions > ACTIVITY.spike_ratio * typical)


def find_unique_frames(thumbnails: np.ndarray) -> np.ndarray:
    """Returns the indices of all but duplicate frames, which hardly differ although the frames on both sides do."""
    differences = np.array([255, *(cv2.norm(*pair, cv2.NORM_INF) for pair in pairwise(thumbnails))])
    neighbours = np.lib.stride_tricks.sliding_window_view(np.pad(differences, 2), 5)
    motion = np.minimum(neighbours[:, :2].max(1), neighbours[:, 3:].max(1))
    is_duplicate = (differences < 2 * ACTIVITY.noise_level) & (differences * ACTIVITY.spike_ratio < motion)
    return np.flatnonzero(~is_duplicate | (motion < ACTIVITY.noise_level))


def split_shots(thumbnails: np.ndarray) -> list[np.ndarray]:
    """Returns the indices of each shot's unique frames."""
    indices = find_unique_frames(thumbnails)
    fractions = [detect_changes(thumbnails[index], thumbnails[before]).mean() for before, index in pairwise(indices)]
    return np.split(indices, np.flatnonzero(detect_cuts(np.array([0, *fractions]))))
