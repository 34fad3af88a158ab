"""Separates the motion of an object's points into a rigid part and a deformation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..animation.poses import build_rotation_matrices
from ..config.nonrigid import DEFORMATION


@dataclass(frozen=True, eq=False)
class PointMotion:
    """Lengths are in diameters, without the camera's motion."""

    times: np.ndarray
    positions: np.ndarray
    """[count, rows, columns, 2]. The first frame's are a regular lattice."""
    is_on_object: np.ndarray
    is_interior: np.ndarray
    """bool [rows, columns] each, as in `PointTracks`."""

    @cached_property
    def points(self) -> np.ndarray:
        """[count, points, 2]: the positions on the object."""
        return self.positions[:, self.is_on_object]

    @cached_property
    def centroids(self) -> np.ndarray:
        return np.asarray(self.points.mean(1))

    @cached_property
    def rotations(self) -> np.ndarray:
        """[count]: the least-squares rotation since the first frame, in radians clockwise."""
        offsets = self.points - self.centroids[:, None]
        products = np.einsum("pi,tpj->tij", offsets[0], offsets)
        return np.unwrap(np.arctan2(products[:, 0, 1] - products[:, 1, 0], products[:, 0, 0] + products[:, 1, 1]))

    @cached_property
    def deformations(self) -> np.ndarray:
        """[count, rows, columns, 2]: the displacements that the rigid motion leaves, along the first frame's axes."""
        offsets = self.positions - self.centroids[:, None, None]
        return np.asarray(offsets @ build_rotation_matrices(self.rotations)[:, None] - offsets[0])

    @cached_property
    def strains(self) -> np.ndarray:
        """[count]: the RMS of `deformations` without a uniform scaling, which travel in depth also causes."""
        offsets, deformations = self.points[0] - self.centroids[0], self.deformations[:, self.is_on_object]
        scalings = (deformations * offsets).sum((1, 2)) / (offsets**2).sum()
        return np.asarray(np.sqrt(((deformations - scalings[:, None, None] * offsets) ** 2).sum(2).mean(1)))

    def find_fixed_part(self) -> np.ndarray | None:
        """Returns the centre of the points that hardly move, relative to the first centroid, or None if all move."""
        mobilities = np.linalg.norm(self.points - self.points[0], axis=2).mean(0)
        is_fixed = mobilities < DEFORMATION.fixed_mobility_ratio * np.quantile(mobilities, 0.9)
        if is_fixed.mean() < DEFORMATION.min_fixed_fraction:
            return None
        return np.asarray(self.points[0, is_fixed].mean(0) - self.centroids[0])

    def find_pivot(self) -> np.ndarray | None:
        """Returns the point about which the object turns, relative to the first centroid, or None if there is none."""
        translations = self.centroids - self.centroids.mean(0)
        matrices = build_rotation_matrices(self.rotations)
        design = (matrices.mean(0) - matrices).reshape(-1, 2)
        pivot = np.linalg.lstsq(design, translations.ravel(), rcond=None)[0]
        error = np.sum((design @ pivot - translations.ravel()) ** 2)
        return pivot if error < DEFORMATION.max_pivot_error * np.sum(translations**2) else None


def extract_main_mode(displacements: np.ndarray) -> np.ndarray:
    """Returns [count]: the first principal component of `displacements` [count, ...], of arbitrary sign."""
    flat = displacements.reshape(len(displacements), -1)
    vectors, values, _ = np.linalg.svd(flat - flat.mean(0), full_matrices=False)
    return np.asarray(vectors[:, 0] * values[0])


def measure_amplitudes(displacements: np.ndarray) -> np.ndarray:
    """Returns [count]: the length of nearly the largest of each frame's `displacements` [count, ..., 2]."""
    return np.asarray(np.quantile(np.linalg.norm(displacements, axis=-1).reshape(len(displacements), -1), 0.95, 1))
