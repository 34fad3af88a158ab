"""Detects an object that splits or shatters."""

import cv2
import numpy as np

from ..config.nonrigid import DEFORMATION, FLOW
from ..scene.regions import compute_coverage
from .flow_statistics import FlowStatistics, detect_differences
from .region import RegionProperties

HISTOGRAM_BINS = 8


def has_broken(flow: FlowStatistics, regions: dict[int, RegionProperties]) -> bool:
    """Returns whether the colours of the first of `regions` end at rest, in pieces that the last does not hold."""
    first, last, scale = flow.frames[0], flow.frames[-1], flow.size[0] / flow.shot.size[0]
    region, last_region = regions[min(regions)], regions[max(regions)]
    mask, last_mask = (
        cv2.fillPoly(np.zeros(first.shape[:2], np.uint8), [(each.contour * scale).astype(np.int32)], (1,)) > 0
        for each in (region, last_region)
    )
    first_bins, last_bins = (
        (frame // (256 // HISTOGRAM_BINS)).astype(int) @ HISTOGRAM_BINS ** np.arange(3) for frame in (first, last)
    )
    moved = flow.changed.any(0)
    own, other = (np.bincount(first_bins[each], minlength=HISTOGRAM_BINS**3) for each in (mask, ~mask & ~moved))
    is_distinctive = own > np.maximum(other, DEFORMATION.min_color_fraction * own.sum())
    remains = is_distinctive[last_bins] & (mask | (moved & detect_differences(first, last)))
    before, after = (
        _measure_pieces(each, region.diameter * scale) for each in (is_distinctive[first_bins] & mask, remains)
    )
    change_counts = np.count_nonzero(flow.changed, axis=(1, 2))
    is_at_rest = change_counts[-1 - FLOW.chain_length] <= DEFORMATION.rest_ratio * change_counts.max()
    was_whole = before.max() >= max(DEFORMATION.whole_fraction * before.sum(), np.count_nonzero(mask) / 3)
    is_conserved = after.sum() > before.sum() / 2
    is_whole = (
        max(after.max() / max(after.sum(), 1), compute_coverage(remains, last_mask)) >= DEFORMATION.whole_fraction
    )
    return bool(is_at_rest and was_whole and is_conserved and not is_whole)


def _measure_pieces(mask: np.ndarray, diameter: float) -> np.ndarray:
    """Returns the area of each piece of `mask`, where a narrow gap, such as a crease's shadow, separates nothing."""
    side = 2 * round(DEFORMATION.min_piece_gap * diameter / 2) + 1
    closed = cv2.morphologyEx(cv2.medianBlur(mask.view(np.uint8), 3), cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    return np.array([0, *cv2.connectedComponentsWithStats(closed)[2][1:, cv2.CC_STAT_AREA].tolist()])
