"""The lines that show a deformation or a fluid on a frame of the clip."""

import cv2
import numpy as np

from ..tracking.point_tracking import PointTracks

MESH_STRIDE = 2
"""Every second row and column of the points is drawn."""


def trace_mesh(points: PointTracks, frame_index: int) -> list[np.ndarray]:
    """Returns the segments [2, 2] between neighbouring visible points."""
    positions, visibility = (
        each[frame_index, ::MESH_STRIDE, ::MESH_STRIDE] for each in (points.positions, points.visibility)
    )
    segments: list[np.ndarray] = []
    for first, second in ((np.s_[:-1], np.s_[1:]), (np.s_[:, :-1], np.s_[:, 1:])):
        segments += list(np.stack([positions[first], positions[second]], 2)[visibility[first] & visibility[second]])
    return segments


def trace_outlines(mask: np.ndarray) -> list[np.ndarray]:
    """Returns the closed outlines [count, 2] of the pieces of the bool `mask`."""
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [np.concatenate([contour, contour[:1]])[:, 0] + 0.5 for contour in contours]
