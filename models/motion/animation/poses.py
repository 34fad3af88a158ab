"""The result of animation. Positions are (x, y) in pixels of `Scene.image`, and angles are radians clockwise."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Poses:
    """One layer's pose in each frame, relative to the image."""

    origin: np.ndarray
    """[2]: the layer's centroid in the image."""
    offsets: np.ndarray
    """[count, 2]: the centroid's displacement."""
    rotations: np.ndarray
    """[count]: about the centroid."""
    compressions: np.ndarray
    """[count]: the fraction of its height that the layer loses. It is negative for a stretched layer."""

    @property
    def is_static(self) -> bool:
        return not (self.offsets.any() or self.rotations.any() or self.compressions.any())

    def compute_matrices(self) -> np.ndarray:
        """Returns the affine maps [count, 2, 3] from the image to each frame. Compression keeps a spheroid's volume."""
        heights = 1 - self.compressions
        linear = np.stack([heights**-0.5, heights], -1)[..., None] * build_rotation_matrices(self.rotations)
        return np.concatenate([linear, (self.origin + self.offsets - linear @ self.origin)[..., None]], -1)

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Returns the positions [count, points, 2] of the image's `points` [points, 2]."""
        matrices = self.compute_matrices()
        return points @ matrices[..., :2].transpose(0, 2, 1) + matrices[:, None, :, 2]


@dataclass(frozen=True, eq=False)
class Animation:
    subject: Poses
    obstacles: tuple[Poses, ...]
    """One for each of `Scene.obstacle_masks`."""
    notes: tuple[str, ...] = ()
    """Sentences for the user on how the motion was adapted to the scene."""
    start_time: float = 0.0
    """The reference's time at frame 0, in seconds from the start of its motion. An earlier launch is negative."""


def build_rotation_matrices(angles: np.ndarray | float) -> np.ndarray:
    """Returns [..., 2, 2] for `angles` [...]."""
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([np.stack([cos, -sin], -1), np.stack([sin, cos], -1)], -2)
