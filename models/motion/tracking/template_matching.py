"""Finds an object whose appearance has not changed since it was segmented, at a small fraction of SAM's cost."""

import cv2
import numpy as np

from ..config import ACTIVITY, TRACKING
from .region import RegionProperties, compute_roi, crop_frame

MAX_TEMPLATE_SIDE = 48
"""A larger object is matched in a downscaled frame, in pixels."""


class Template:
    """The pixels of `frame` inside `region`. `max_error` limits a match's RMS and mean colour error, in levels."""

    def __init__(self, frame: np.ndarray, region: RegionProperties, max_error: float) -> None:
        self.region, self.max_error, self.frame_size = region, max_error, np.array(frame.shape[1::-1])
        self.stride = int(np.ceil(region.length / MAX_TEMPLATE_SIDE))
        low, high = region.contour.min(0), region.contour.max(0)
        self.roi = compute_roi((low + high) / 2, high - low + 2 * self.stride, self.frame_size)
        self.pixels = self._read_pixels(frame, self.roi)
        outline = ((region.contour - self.roi[:2]) / self.stride).astype(np.int32)
        self.mask = cv2.fillPoly(np.zeros_like(self.pixels), [outline], (1, 1, 1))

    def match_frame(
        self, frame: np.ndarray, centre: np.ndarray, radius: float, predicted: np.ndarray, is_lenient: bool
    ) -> RegionProperties | None:
        """Returns the region at its best match within `radius` pixels of `centre`. Ties go to `predicted`.

        Returns None if its error exceeds `max_error` or, unless `is_lenient`, is not distinctly lower than around it.
        """
        probe = max(2, round(self.region.diameter / self.stride / 4))
        box_centre = centre + (self.roi[:2] + self.roi[2:]) / 2 - self.region.centroid
        size = self.roi[2:] - self.roi[:2] + 2 * (radius + (probe + 1) * self.stride)
        roi = compute_roi(box_centre, size, self.frame_size)
        pixels = self._read_pixels(frame, roi)
        errors = cv2.matchTemplate(pixels, self.pixels, cv2.TM_SQDIFF, mask=self.mask)
        errors = errors.clip(min=0) / self.mask.sum()
        offsets = roi[:2] - self.roi[:2] + self.stride * np.indices(errors.shape)[::-1].transpose(1, 2, 0)
        distances = np.linalg.norm(self.region.centroid + offsets - predicted, axis=2) / self.region.diameter
        costs = errors + ((self.max_error if is_lenient else ACTIVITY.noise_level) * distances) ** 2
        row, column = np.unravel_index(costs.argmin(), errors.shape)
        padded = np.pad(errors, probe, constant_values=-1)  # a minimum at the border is then not distinct
        around = padded[row : row + 2 * probe + 1 : probe, column : column + 2 * probe + 1 : probe].ravel()
        is_distinct = around[4] < TRACKING.template_error_ratio**2 * np.delete(around, 4).min()
        if around.min() < 0 or around[4] > self.max_error**2 or not (is_distinct or is_lenient):
            return None
        patch = pixels[row:, column:][: len(self.mask), : self.mask.shape[1]]
        if abs(np.average(patch - self.pixels, (0, 1), self.mask)).max() > self.max_error:
            return None
        refinement = _refine_minimum(errors[row, column - 1 :]), _refine_minimum(errors[row - 1 :, column])
        region = self.region.translate(offsets[row, column] + self.stride * np.clip(refinement, -1, 1))
        return region if np.hypot(*(region.centroid - centre)) <= radius else None

    def is_unchanged(self, frame: np.ndarray, tolerance: float) -> bool:
        """Returns whether no pixel of the template's box differs in `frame` by more than `tolerance` levels."""
        return cv2.norm(self._read_pixels(frame, self.roi), self.pixels, cv2.NORM_INF) <= tolerance

    def _read_pixels(self, frame: np.ndarray, roi: np.ndarray) -> np.ndarray:
        blurred = cv2.blur(crop_frame(frame, roi), (2 * (self.stride // 2) + 1,) * 2)
        return blurred[:: self.stride, :: self.stride].astype(np.float32)


def _refine_minimum(errors: np.ndarray) -> float:
    """Returns the offset from `errors[1]` of the vertex of the parabola through the first three errors."""
    before, middle, after = errors[:3].tolist()
    return (before - after) / (2 * (before + after - 2 * middle) + 1e-9)
