"""Point tracks for WanMoveTrackToVideo."""

import math

import cv2
import numpy as np

from ..config.nonrigid import TRACKS


def sample_track_points(mask: np.ndarray, max_count: int) -> np.ndarray:
    """Returns up to `max_count` positions [count, 2] on a grid inside `mask`, the nearest to its centroid first."""
    depths = cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)[1:-1, 1:-1]
    pixels = np.argwhere(mask)[:, ::-1]
    centre = pixels[np.linalg.norm(pixels - pixels.mean(0), axis=1).argmin()]
    interior = pixels[depths[mask] >= min(np.median(depths[mask]), TRACKS.spacing / 2)]
    spacing = max(TRACKS.spacing, math.ceil(math.sqrt(len(interior) / max_count)))
    others = interior[((interior - centre) % spacing == 0).all(1) & (interior != centre).any(1)]
    others = others[np.linspace(0, len(others), min(len(others), max_count - 1), endpoint=False).astype(int)]
    return np.concatenate([centre[None], others]) + 0.5


def sample_background_points(mask: np.ndarray) -> np.ndarray:
    """Returns positions [count, 2] on a grid, clear of the moving objects' `mask`. They hold Wan's camera still."""
    spacing = max(TRACKS.spacing, math.sqrt(mask.size / TRACKS.background_count))
    counts = [max(1, int(side / spacing)) for side in mask.shape[::-1]]
    steps = [(np.arange(count) + 0.5) / count * side for count, side in zip(counts, mask.shape[::-1], strict=True)]
    points = np.stack(np.meshgrid(*steps), -1).reshape(-1, 2)
    is_near = cv2.dilate(mask.astype(np.uint8), np.ones((2 * TRACKS.spacing + 1,) * 2, np.uint8))
    columns, rows = points.astype(int).T
    return points[is_near[rows, columns] == 0]


def find_visible_points(points: np.ndarray, occluders: np.ndarray) -> np.ndarray:
    """Returns whether each of `points` [count, 2] is in the frame, and not under the alpha `occluders`."""
    size = np.array(occluders.shape[::-1])
    columns, rows = points.clip(0, size - 1).astype(int).T
    return np.asarray(((points >= 0) & (points < size)).all(1) & (occluders[rows, columns] < 0.5))
