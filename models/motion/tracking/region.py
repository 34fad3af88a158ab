"""The properties of an object's mask in one frame."""

from dataclasses import dataclass, replace

import cv2
import numpy as np


@dataclass(frozen=True, eq=False)
class RegionProperties:
    """In the pixels of its frame."""

    centroid: np.ndarray
    diameter: float
    """That of a disc with the same area."""
    covariance: np.ndarray
    """[2, 2], of its pixels' x and y."""
    contour: np.ndarray
    """[count, 2]: the outline."""
    touches_border: bool
    """Whether the frame's border hides a part of it."""
    exceeds_roi: bool = False
    """Whether it continues outside the region that SAM read."""
    is_segmented: bool = True
    """False if it is an earlier frame's mask, translated."""

    @property
    def box(self) -> np.ndarray:
        """Left, top, right and bottom."""
        return np.concatenate([self.contour.min(0), self.contour.max(0)])

    @property
    def length(self) -> float:
        return float(np.ptp(self.contour, axis=0).max())

    @property
    def compactness(self) -> float:
        """1 for a disc, and less for a long or ragged region."""
        return self.diameter / self.length

    @property
    def solidity(self) -> float:
        """The fraction of its convex hull that it fills."""
        contour = self.contour.astype(np.float32)
        return cv2.contourArea(contour) / cv2.contourArea(cv2.convexHull(contour))

    def translate(self, offset: np.ndarray) -> "RegionProperties":
        return replace(self, centroid=self.centroid + offset, contour=self.contour + offset, is_segmented=False)

    def contains_point(self, position: np.ndarray, margin: float = 0.0) -> bool:
        """Returns whether `position` is inside the outline, or within `margin` pixels of it."""
        return cv2.pointPolygonTest(self.contour.astype(np.float32), position.tolist(), True) >= -margin


def measure_region(mask: np.ndarray, roi: np.ndarray, frame_size: np.ndarray) -> RegionProperties | None:
    """Returns the properties of the largest component of `mask`, or None if it has no area.

    `mask` covers `roi`, the left, top, right and bottom of a part of a frame whose width and height are `frame_size`.
    """
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    contour = max(contours, key=cv2.contourArea, default=None)
    if contour is None or cv2.contourArea(contour) < 4:
        return None
    moments = cv2.moments(cv2.fillPoly(np.zeros(mask.shape, np.uint8), [contour], (1,)), binaryImage=True)
    area, scale = moments["m00"], (roi[2:] - roi[:2]) / mask.shape[::-1]
    outline = roi[:2] + (contour.reshape(-1, 2) + 0.5) * scale
    covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / area
    touches_roi = abs(np.concatenate([outline.min(0), outline.max(0)]) - roi) < 2.5 * scale.max()
    is_frame_border = roi == [0, 0, *frame_size]
    return RegionProperties(
        centroid=roi[:2] + (np.array([moments["m10"], moments["m01"]]) / area + 0.5) * scale,
        diameter=float(2 * np.sqrt(area * scale.prod() / np.pi)),
        covariance=covariance * np.outer(scale, scale),
        contour=outline,
        touches_border=bool((touches_roi & is_frame_border).any()),
        exceeds_roi=bool((touches_roi & ~is_frame_border).any()),
    )


def compute_roi(centre: np.ndarray, size: np.ndarray | float, frame_size: np.ndarray) -> np.ndarray:
    """Returns the integer left, top, right and bottom of a box of `size` about `centre`, moved into the frame."""
    sides = np.minimum(np.ceil(size), frame_size)
    corner = np.clip(np.round(centre - sides / 2), 0, frame_size - sides)
    return np.concatenate([corner, corner + sides]).astype(int)


def crop_frame(frame: np.ndarray, roi: np.ndarray) -> np.ndarray:
    return frame[roi[1] : roi[3], roi[0] : roi[2]]
