"""Finds the shadow and the reflection that an object leaves on its surface."""

import numpy as np

from ..config import SCENE
from .appearance import blur_masked
from .regions import (
    compute_coverage,
    compute_diameter,
    dilate_mask,
    erode_mask,
    get_bounding_box,
    get_connected_components,
)


def find_shadow(lab: np.ndarray, mask: np.ndarray, surface_y: float, visible: np.ndarray) -> np.ndarray:
    """The region around the row `surface_y` under `mask` that is darker than the surface to its left and right.

    `visible` marks the pixels that no object covers. The search widens with the object's height above the surface.
    """
    box, diameter = get_bounding_box(mask), compute_diameter(mask)
    spread = SCENE.context_margin * (diameter + max(surface_y - box.bottom, 0))
    rows, columns = np.ogrid[: len(mask), : mask.shape[1]]
    offset_x, offset_y = np.abs(columns - (box.left + box.right) / 2), np.abs(rows - surface_y)
    half_width = box.width / 2 + spread
    is_near = np.hypot(offset_x / (half_width + spread), offset_y / spread) < 1
    smoothed = blur_masked(lab, visible, SCENE.edge_width)
    sides = _sample_sides(smoothed, visible, offset_x > half_width, (box.left + box.right) // 2)
    is_dark = smoothed[..., 0] < (1 - SCENE.min_shadow_depth) * np.fmin(*sides)[..., 0]
    seeds = (offset_x < box.width / 2) & (offset_y < spread / 2)
    shadow = get_connected_components(is_dark & is_near & visible, seeds)
    return shadow & (compute_coverage(is_near & ~erode_mask(is_near, 1), shadow) < SCENE.max_shadow_overflow)


def find_reflection(lab: np.ndarray, mask: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """`mask` mirrored about its base, if the surface differs from its sides inside that shape and not around it."""
    box = get_bounding_box(mask)
    mirrored = np.zeros_like(mask)
    row_count = min(box.height, len(mask) - box.bottom)
    mirrored[box.bottom : box.bottom + row_count] = mask[: box.bottom][::-1][:row_count]
    vicinity = dilate_mask(mirrored, SCENE.contact_depth * compute_diameter(mask))
    smoothed = blur_masked(lab, visible, SCENE.edge_width)
    sides = _sample_sides(smoothed, visible, ~vicinity.any(axis=0, keepdims=True), (box.left + box.right) // 2)
    differs = visible & (np.fmin(*(np.linalg.norm(smoothed - side, axis=2) for side in sides)) > SCENE.min_contrast)
    return mirrored & (compute_coverage(mirrored, differs) - compute_coverage(vicinity & ~mirrored, differs) > 0.5)


def _sample_sides(lab: np.ndarray, visible: np.ndarray, is_outside: np.ndarray, center_x: int) -> list[np.ndarray]:
    """Each row's mean color in a strip to the left of the object and in one to its right, [height, 1, 3] each.

    `is_outside` [1, width] marks the columns that may be sampled. A row with no such visible pixel has NaN.
    """
    columns = np.flatnonzero(is_outside)
    strip_width = max(round(SCENE.context_margin * (is_outside.size - len(columns))), 1)
    sides = []
    for strip in (columns[columns < center_x][-strip_width:], columns[columns >= center_x][:strip_width]):
        weights = visible[:, strip, None]
        counts = weights.sum(axis=1, keepdims=True)
        sides.append((lab[:, strip] * weights).sum(axis=1, keepdims=True) / np.where(counts, counts, np.nan))
    return sides
