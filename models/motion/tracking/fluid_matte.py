"""Extracts the matte of a flame, or of a liquid or smoke. A matte is bool [count, height, width]."""

import cv2
import numpy as np
from scipy import ndimage

from ..config import ACTIVITY
from ..config.nonrigid import FLOW, FLUID
from .flow_statistics import FlowStatistics
from .frame_difference import KERNEL_3X3, compute_tolerant_difference


def extract_flame_matte(flow: FlowStatistics, prompt: np.ndarray | None) -> np.ndarray | None:
    """A flame overexposes the sensor in a darker scene, stands upright, and never keeps its size."""
    grays = np.stack([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in flow.frames])
    is_saturated = grays >= FLUID.flame_levels[1]
    flicker = np.pad(is_saturated[1:] ^ is_saturated[:-1], ((1, 0), (0, 0), (0, 0)))
    core = _select_component(is_saturated, flicker, prompt, is_per_frame=True)
    if not _is_persistent(core) or np.median(grays[0]) > FLUID.max_flame_surroundings:
        return None
    _, _, width, height = np.median(find_bounding_boxes(core), 0)
    is_dominant = np.count_nonzero(core & flicker) > FLUID.min_flame_fraction * np.count_nonzero(is_saturated & flicker)
    if (
        not is_dominant
        or height < FLUID.min_flame_aspect * width
        or _measure_area_change(core) < FLUID.min_flame_flicker
    ):
        return None
    return _dilate_frames(core, FLUID.closing_radius) & (grays >= FLUID.flame_levels[0])


def extract_turbulent_matte(
    flow: FlowStatistics, background: np.ndarray, prompt: np.ndarray | None, solids: np.ndarray | None = None
) -> np.ndarray | None:
    """Returns what differs from `background` where flow explains few changes, which leaves out a hand or a vessel.

    `solids` is a matte of known objects, whose pixels do not count.
    """
    is_free = np.True_ if solids is None else ~solids
    changed, unexplained = flow.changed & is_free, flow.unexplained & is_free
    changed_density, unexplained_density = (
        ndimage.gaussian_filter(each.astype(np.float32), FLUID.density_sigmas, truncate=2.5)
        for each in (changed, unexplained)
    )
    is_turbulent = unexplained_density > np.maximum(FLUID.min_local_unexplained * changed_density, FLUID.min_density)
    support = _select_component(is_turbulent, unexplained, prompt)
    is_counted = np.True_ if prompt is None else support
    if np.count_nonzero(unexplained & support) <= FLUID.min_unexplained * np.count_nonzero(changed & is_counted):
        return None
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * FLUID.closing_radius + 1,) * 2)
    matte = np.zeros_like(support)
    for index, frame in enumerate(flow.frames):
        foreground = (compute_tolerant_difference(frame, background) > ACTIVITY.noise_level) & support[index]
        matte[index] = cv2.morphologyEx(foreground.view(np.uint8), cv2.MORPH_CLOSE, kernel)
    matte &= is_free
    return matte if _is_persistent(matte) else None


def estimate_background(flow: FlowStatistics) -> np.ndarray:
    """Returns the first frame if little happens in it, and otherwise the median frame."""
    counts = np.count_nonzero(flow.unexplained, axis=(1, 2))
    if counts[0] < FLUID.quiet_ratio * counts.max():
        return flow.frames[0]
    return np.median(flow.frames[:: FLOW.chain_length], 0).astype(np.uint8)


def find_bounding_boxes(matte: np.ndarray) -> np.ndarray:
    """Returns [count, 4]: the left, top, width and height of `matte` in each frame that has any of it."""
    return np.array([cv2.boundingRect(mask.view(np.uint8)) for mask in matte if mask.any()])


def _select_component(
    matte: np.ndarray, weights: np.ndarray, prompt: np.ndarray | None, is_per_frame: bool = False
) -> np.ndarray:
    """Returns the part of `matte`, connected through time, that has most of `weights`.

    With `prompt`, it is all the larger parts that reach it, since an object divides its own splash.
    With `is_per_frame`, only each frame's larger pieces of it remain, which drops sparks and reflections.
    """
    labels, count = ndimage.label(matte, np.ones((3, 3, 3)))
    scores = np.bincount(labels[weights & matte], minlength=count + 1)
    if prompt is not None:
        scores *= np.bincount(labels[:, prompt].ravel(), minlength=count + 1) > 0
    component = (scores > FLUID.min_part_ratio * scores.max() if prompt is not None else scores == scores.max())[labels]
    component &= matte & scores.any()
    for frame in component if is_per_frame else ():
        _, frame_labels, statistics, _ = cv2.connectedComponentsWithStats(frame.view(np.uint8))
        areas = statistics[:, cv2.CC_STAT_AREA]
        frame &= (areas >= FLUID.min_piece_ratio * areas[1:].max(initial=0))[frame_labels]
    return component


def _is_persistent(matte: np.ndarray) -> bool:
    """Returns whether `matte` is large enough for long enough, and stays in one place, unlike a small fast object."""
    areas = np.count_nonzero(matte, axis=(1, 2))
    if np.count_nonzero(areas >= FLUID.min_area * matte[0].size) <= FLOW.chain_length:
        return False
    return bool(areas.max() >= FLUID.min_occupancy * np.count_nonzero(matte.any(0)))


def _measure_area_change(matte: np.ndarray) -> float:
    """Returns the median change of `matte`'s area over `FLOW.chain_length` frames, as a fraction of that area."""
    areas = np.count_nonzero(matte, axis=(1, 2))
    before, after = areas[: -FLOW.chain_length], areas[FLOW.chain_length :]
    is_present = np.maximum(before, after) > 0
    return float(np.median(abs(after - before)[is_present] / np.maximum(before, after)[is_present]))


def _dilate_frames(matte: np.ndarray, radius: int) -> np.ndarray:
    return np.stack([cv2.dilate(frame.view(np.uint8), KERNEL_3X3, iterations=radius) for frame in matte]) > 0
