"""Collision shapes from masks, and the free space around the subject. Lengths are in pixels."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ..config import ANIMATION
from ..scene.layout import Scene
from .poses import build_rotation_matrices

PIXEL_CORNERS = np.array([(0, 0), (1, 0), (0, 1), (1, 1)], np.int32)
EPSILON = 1e-9
ROTATION_SAMPLE_COUNT = 90


@dataclass(frozen=True, eq=False)
class Shape:
    """A mask's convex outline."""

    centroid: np.ndarray
    """[2], in the image."""
    hull: np.ndarray
    """[vertices, 2], relative to `centroid`."""
    area: float
    is_round: bool
    base: tuple[float, float]
    """The x range on which it stands, relative to `centroid`. It always includes 0."""

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> "Shape":
        pixels = mask.astype(np.uint8)
        moments = cv2.moments(pixels, binaryImage=True)
        centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
        contours, _ = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        boundary = np.concatenate(contours).reshape(-1, 1, 2)
        hull = compute_convex_hull((boundary + PIXEL_CORNERS).reshape(-1, 2)) - centroid
        radius = cv2.minEnclosingCircle(boundary)[1] + 0.5
        is_round = moments["m00"] >= ANIMATION.min_roundness * np.pi * radius**2

        columns, rows = (boundary[:, 0] + 0.5 - centroid).T
        base_columns = columns[rows >= rows.max() - ANIMATION.base_height * np.ptp(rows)]
        min_half_width = ANIMATION.base_height * np.ptp(hull[:, 0])
        left, right = (0, 0) if is_round else (base_columns.min(), base_columns.max())
        base = min(left, -min_half_width), max(right, min_half_width)
        return cls(centroid, hull, moments["m00"], bool(is_round), base)

    @property
    def diameter(self) -> float:
        return float(2 * np.sqrt(self.area / np.pi))

    @property
    def bottom(self) -> float:
        """The row of the underside in the image."""
        return float(self.centroid[1] + self.hull[:, 1].max())

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The top left and bottom right corners in the image."""
        return self.centroid + self.hull.min(0), self.centroid + self.hull.max(0)

    def flatten_base(self) -> "Shape":
        """Returns the shape with a level underside. Perspective gives most standing objects a curved or pointed one."""
        if self.is_round:
            return self
        corners = [(x, self.hull[:, 1].max()) for x in self.base]
        hull = compute_convex_hull(np.concatenate([self.hull, corners]))
        return Shape(self.centroid, hull, self.area, self.is_round, self.base)

    def compute_depths(self, rotations: np.ndarray | float) -> np.ndarray:
        """Returns how far the underside lies below the centroid at each of `rotations`."""
        return (build_rotation_matrices(rotations)[..., 1, :] @ self.hull.T).max(-1)

    def compute_extents(self, rotations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the bounding box's corners, [count, 2] each, relative to the centroid."""
        vertices = build_rotation_matrices(rotations) @ self.hull.T
        return vertices.min(-1), vertices.max(-1)

    def find_stable_rotation(self, rotation: float) -> float:
        """Returns the rotation nearest to `rotation` at which the shape rests on an edge under its centroid."""
        edges = np.roll(self.hull, -1, 0) - self.hull
        fractions = -(self.hull * edges).sum(1) / (edges**2).sum(1)
        feet = (self.hull + fractions[:, None] * edges)[(fractions >= 0) & (fractions <= 1)]
        differences = (np.arctan2(*feet.T) - rotation + np.pi) % (2 * np.pi) - np.pi
        return float(rotation + differences[abs(differences).argmin()])


@dataclass(frozen=True, eq=False)
class Placement:
    """The subject's shape, and how far it can move each way without leaving the frame or its surface."""

    scene: Scene

    @cached_property
    def shape(self) -> Shape:
        shape = Shape.from_mask(self.scene.subject_mask)
        return shape.flatten_base() if self.scene.support.kind == "resting" else shape

    @cached_property
    def obstacles(self) -> tuple[Shape, ...]:
        return tuple(Shape.from_mask(mask).flatten_base() for mask in self.scene.obstacle_masks)

    @property
    def frame_size(self) -> np.ndarray:
        """The width and height."""
        return np.array(self.scene.subject_mask.shape[::-1], float)

    @property
    def pivot(self) -> np.ndarray | None:
        """None unless the subject hangs."""
        support = self.scene.support
        return np.array(support.pivot) if support.kind == "hanging" and support.pivot else None

    @property
    def above(self) -> float:
        """The headroom. A hanging subject keeps half of its tether, unless that leaves it no visible motion."""
        top = max(0.0, float(self.shape.bounds[0][1]))
        if self.pivot is None:
            return top
        return min(top, max(float(top - self.pivot[1]) / 2, ANIMATION.max_deflection * self.shape.diameter))

    @property
    def below(self) -> float:
        """The drop to the surface, which is 0 unless the subject is airborne."""
        if self.scene.support.kind != "airborne":
            return 0.0
        return max(0.0, min(self.scene.support.surface_y, self.frame_size[1]) - self.shape.bottom)

    @cached_property
    def x_limits(self) -> tuple[float, float]:
        """The smallest and largest horizontal offset."""
        return self.compute_x_limits(self.shape)

    def compute_x_limits(self, shape: Shape) -> tuple[float, float]:
        """Returns the range of offsets that keeps `shape` in the frame and its base on the surface."""
        (left, _), (right, _) = shape.bounds
        low, high = -left, self.frame_size[0] - right
        if self.pivot is None:
            span = np.array(self.scene.support.surface_span) - shape.centroid[0] - shape.base
            low, high = max(low, span[0]), min(high, span[1])
        return min(0.0, float(low)), max(0.0, float(high))

    def fit_rotation_scale(self, max_rotation: float) -> float:
        """Returns the factor up to 1 for `max_rotation` at which the turning subject fits between surface and top."""
        rotations = np.linspace(0, min(abs(max_rotation), np.pi), ROTATION_SAMPLE_COUNT)
        heights = [np.subtract(*self.shape.compute_extents(sign * rotations)[::-1])[:, 1] for sign in (1, -1)]
        fits = np.maximum(*heights) <= heights[0][0] + self.above + self.below + 1
        return 1.0 if fits.all() else float(rotations[fits.argmin() - 1] / abs(max_rotation))

    def fit_horizontal_scale(self, x: np.ndarray, max_scale: float) -> float:
        """Returns the factor up to `max_scale` that fits the path `x` in `x_limits`. A negative one mirrors it.

        The path's largest excursion goes towards `Scene.direction`, if that is set.
        """
        left, right = -self.x_limits[0], self.x_limits[1]
        direct, mirrored = (
            min(fit_scale(x.max(), ahead, max_scale), fit_scale(-x.min(), behind, max_scale))
            for ahead, behind in ((right, left), (left, right))
        )
        if self.scene.direction:
            return direct if self.scene.direction * x[abs(x).argmax()] >= 0 else -mirrored
        return -mirrored if direct < ANIMATION.min_scale_ratio * mirrored else direct


def fit_scale(extent: float, free_space: float, max_scale: float) -> float:
    """Returns the largest scale up to `max_scale` at which `extent` fits in `free_space`."""
    return float(min(max_scale, free_space / extent) if extent > EPSILON else max_scale)


def compute_convex_hull(points: np.ndarray) -> np.ndarray:
    """Returns the vertices [vertices, 2] in order."""
    return points[cv2.convexHull(points.astype(np.float32), returnPoints=False).ravel().astype(int)].astype(float)
