"""Tracks a lattice of points on an object whose outline is known in each frame.

Optical flow between consecutive frames drifts. So each estimate is aligned again with the first frame, competes with
a match that ignores the frames in between, and is then fitted to the frame's own outline.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ...progress import Progress, iterate_with_progress, no_op_progress
from ..config.nonrigid import POINT_TRACKING
from ..lattice import build_lattice, compute_local_mean, sample_image

MIN_CELLS = 8
"""DIS needs an image of several patches along each side."""


@dataclass(frozen=True, eq=False)
class PointTracks:
    positions: np.ndarray
    """float32 [frames, rows, columns, 2], in pixels. In the first frame, they are a regular lattice."""
    visibility: np.ndarray
    """bool [frames, rows, columns]."""

    @property
    def is_on_object(self) -> np.ndarray:
        """bool [rows, columns]. The other points only continue the object's motion smoothly."""
        return np.asarray(self.visibility[0])

    @cached_property
    def is_interior(self) -> np.ndarray:
        """bool [rows, columns]: the inner half of the object, which the noise of its outlines affects least."""
        depths = ndimage.distance_transform_edt(self.is_on_object)
        return np.asarray(depths >= np.median(depths[self.is_on_object]))


def track_points(
    frames: Sequence[np.ndarray], contours: Sequence[np.ndarray], progress: Progress = no_op_progress
) -> PointTracks:
    """`contours` are the object's outline [count, 2] in each of the uint8 [height, width, 3] `frames`."""
    tracker = _LatticeTracker(frames[0], contours[0])
    positions = np.empty((len(frames), *tracker.rest.shape), np.float32)
    visibility = np.empty(positions.shape[:-1], bool)
    positions[0], visibility[0] = tracker.rest, tracker.is_on_object
    for index in iterate_with_progress(range(1, len(frames)), "Tracking points", progress):
        positions[index], visibility[index] = tracker.track_frame(frames[index], contours[index])
    return PointTracks(positions, visibility)


def compute_flow(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Returns the DIS optical flow [height, width, 2] between two uint8 grey images."""
    estimator: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)  # the stubs require an initial flow
    estimator.setFinestScale(1)
    (height, width), min_side = source.shape, MIN_CELLS * POINT_TRACKING.cell_pixels
    padding = (0, max(min_side - height, 0)), (0, max(min_side - width, 0))
    flow = estimator.calc(np.pad(source, padding, "edge"), np.pad(target, padding, "edge"), None)
    return np.ascontiguousarray(flow[:height, :width])


@dataclass(frozen=True, eq=False)
class _ObjectCrop:
    """An object in one frame, at the lattice's resolution and without its background."""

    gray: np.ndarray
    mask: np.ndarray
    outline: np.ndarray
    """[count, 2], in this view's pixels, as `centroid` is."""
    centroid: np.ndarray


class _LatticeTracker:
    """Works in the pixels of `_ObjectCrop`, in which a cell has `POINT_TRACKING.cell_pixels`."""

    def __init__(self, frame: np.ndarray, contour: np.ndarray) -> None:
        extent = np.ptp(contour, axis=0)
        extent = extent + 2 * POINT_TRACKING.margin * extent.max()
        cell_size = np.sqrt(extent.prod() / POINT_TRACKING.point_count)
        columns, rows = np.maximum(extent // cell_size, MIN_CELLS).astype(int).tolist()
        self.scale = float(POINT_TRACKING.cell_pixels / cell_size)
        self.size = np.array([columns, rows]) * POINT_TRACKING.cell_pixels
        mask = cv2.fillPoly(np.zeros(frame.shape[:2], np.uint8), [contour.astype(np.int32)], (1,))
        level = cv2.mean(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), mask)[0]
        self.background_level = round(level + POINT_TRACKING.silhouette_contrast * (1 if level < 128 else -1))

        self.lattice = build_lattice(rows, columns) * POINT_TRACKING.cell_pixels
        self.pixels = build_lattice(*self.size[::-1])
        self.previous_origin, self.previous = self._read_view(frame, contour, self.size)
        self.first, self.points = self.previous, self.lattice
        self.rest = (self.lattice + self.previous_origin) / self.scale
        self.is_on_object = sample_image(self.first.mask, self.lattice) > 127
        if not self.is_on_object.any():  # it is thinner than a cell
            self.is_on_object = cv2.resize(self.first.mask, (columns, rows), interpolation=cv2.INTER_AREA) > 0
        self.contrasts = self._measure_contrasts(self.first.gray.astype(np.float32))
        self.previous_frame, self.previous_contour = frame, contour

    def track_frame(self, frame: np.ndarray, contour: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the points' positions in the pixels of `frame`, and their visibility."""
        extents = [np.ptp(each, axis=0) * self.scale for each in (contour, self.previous_contour)]
        size = np.maximum(np.maximum(*extents) + 4 * POINT_TRACKING.cell_pixels, self.size).astype(int)
        previous_origin, previous = self._read_view(self.previous_frame, self.previous_contour, size)
        origin, view = self._read_view(frame, contour, size)
        points = self.points + self.previous_origin - previous_origin
        steps = sample_image(compute_flow(previous.gray, view.gray), points)
        chained = points + self._smooth(steps, sample_image(previous.mask, points) / 255)

        aligned = self._align_with_first(view, chained)
        reset = self._align_with_first(view, self.lattice + view.centroid - self.first.centroid)
        errors = [self._measure_errors(view, each) for each in (chained, aligned, reset)]
        points = self._blend(chained, aligned, errors[1] < errors[0])
        points = self._blend(points, reset, errors[2] < POINT_TRACKING.reset_error_ratio * np.minimum(*errors[:2]))
        self.points = self._fit_outline(view, points)
        self.previous_origin, self.previous_frame, self.previous_contour = origin, frame, contour
        return (self.points + origin) / self.scale, self._compute_visibility_mask(view)

    def _read_view(self, frame: np.ndarray, contour: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, _ObjectCrop]:
        """Returns the view of that `size` which is centred on `contour`, after its origin in the scaled frame."""
        origin = (contour.min(0) + contour.max(0)) / 2 * self.scale - size / 2
        low = np.floor(origin / self.scale).astype(int).clip(min=0)
        high = np.ceil((origin + size) / self.scale).astype(int)
        gray = cv2.cvtColor(frame[low[1] : high[1], low[0] : high[0]], cv2.COLOR_RGB2GRAY)
        if self.scale < 1:
            gray = cv2.GaussianBlur(gray, (0, 0), 0.4 / self.scale)
        gray = sample_image(gray, (build_lattice(*size[::-1]) + origin) / self.scale - low)
        polygon = ((contour * self.scale - origin - 0.5) * 16).round().astype(np.int32)
        mask = cv2.fillPoly(np.zeros_like(gray), [polygon], (255,), cv2.LINE_AA, 4)
        alpha = mask.astype(np.float32) / 255
        gray = (gray * alpha + self.background_level * (1 - alpha)).astype(np.uint8)
        outlines, _ = cv2.findContours(mask // 128, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        outline = np.concatenate([*outlines, polygon[:1, None] // 16])[::2, 0] + 0.5
        moments = cv2.moments(mask)
        return origin, _ObjectCrop(
            gray, mask, outline, np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
        )

    def _warp_to_first(self, view: _ObjectCrop, points: np.ndarray) -> np.ndarray:
        displacements = cv2.resize((points - self.lattice).astype(np.float32), self.size.tolist())
        return sample_image(view.gray, self.pixels + displacements)

    def _align_with_first(self, view: _ObjectCrop, points: np.ndarray) -> np.ndarray:
        """Returns `points`, corrected by the flow that remains after `view` is warped back by them."""
        residual = sample_image(compute_flow(self.first.gray, self._warp_to_first(view, points)), self.lattice)
        targets = self.lattice + self._smooth(residual)
        return targets + sample_image((points - self.lattice).astype(np.float32), targets / POINT_TRACKING.cell_pixels)

    def _measure_errors(self, view: _ObjectCrop, points: np.ndarray) -> np.ndarray:
        return self._measure_contrasts(self._warp_to_first(view, points).astype(np.float32) - self.first.gray)

    def _measure_contrasts(self, image: np.ndarray) -> np.ndarray:
        """Returns the mean magnitude of the float32 `image` around each point, without that of the shading."""
        details = image - cv2.blur(image, (4 * POINT_TRACKING.cell_pixels + 1,) * 2)
        errors = cv2.resize(abs(details), self.lattice.shape[1::-1], interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(errors, (0, 0), POINT_TRACKING.error_sigma)

    def _blend(self, points: np.ndarray, others: np.ndarray, is_better: np.ndarray) -> np.ndarray:
        return points + self._smooth((others - points) * is_better[..., None])

    def _fit_outline(self, view: _ObjectCrop, points: np.ndarray) -> np.ndarray:
        """Pulls the points that are outside the mask in, and the nearest points out to each uncovered outline."""
        own = points[self.is_on_object]
        is_outside = sample_image(view.mask, points)[self.is_on_object] < 128
        pulls, counts = np.zeros_like(own), is_outside.astype(float)
        pulls[is_outside] = view.outline[KDTree(view.outline).query(own[is_outside])[1]] - own[is_outside]
        distances, nearest = KDTree(own).query(view.outline)
        excess = (1 - POINT_TRACKING.cell_pixels / distances.clip(min=1e-6)).clip(min=0)
        np.add.at(pulls, nearest, (view.outline - own[nearest]) * excess[:, None])
        np.add.at(counts, nearest, 1)
        corrections, weights = np.zeros_like(points), np.zeros(points.shape[:2])
        corrections[self.is_on_object] = pulls / counts.clip(min=1)[:, None]
        weights[self.is_on_object] = (counts > 0) + 0.1
        return points + self._smooth(corrections, weights)

    def _compute_visibility_mask(self, view: _ObjectCrop) -> np.ndarray:
        jacobians = np.stack(np.gradient(self.points, POINT_TRACKING.cell_pixels, axis=(1, 0)), -1)
        is_near_mask = sample_image(cv2.dilate(view.mask, np.ones((3, 3), np.uint8)), self.points) > 127
        is_unfolded = np.linalg.det(jacobians) > POINT_TRACKING.min_area_ratio
        max_errors = POINT_TRACKING.max_error_ratio * self.contrasts + POINT_TRACKING.noise_level
        is_matched = self._measure_errors(view, self.points) < max_errors
        return np.asarray(self.is_on_object & is_near_mask & is_unfolded & is_matched)

    def _smooth(self, vectors: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
        return compute_local_mean(vectors, self.is_on_object * weights, POINT_TRACKING.smoothing_sigma)
