"""Estimates the camera's motion during a shot from sparse optical flow."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...progress import Progress, iterate_with_progress, no_op_progress
from ..config import ACTIVITY, TRACKING


@dataclass(frozen=True, eq=False)
class CameraMotion:
    transforms: np.ndarray
    """[frames, 3, 3]: the similarity from world coordinates, which are the first frame's pixels, to each frame's."""

    @property
    def max_shift(self) -> float:
        """The largest translation along an axis, in pixels."""
        return float(abs(self.transforms[:, :2, 2]).max())

    @property
    def roll_angles(self) -> np.ndarray:
        """The clockwise rotation of the world in each frame, in radians."""
        return np.unwrap(np.arctan2(self.transforms[:, 1, 0], self.transforms[:, 0, 0]))

    def rescale(self, factor: float) -> "CameraMotion":
        """Returns the same motion for frames that are `factor` times as large."""
        transforms = self.transforms.copy()
        transforms[:, :2, 2] *= factor
        return CameraMotion(transforms)

    def map_to_frame(self, positions: np.ndarray, frame_index: int) -> np.ndarray:
        return _apply_transform(self.transforms[frame_index], positions)

    def map_to_world(self, positions: np.ndarray, frame_index: int) -> np.ndarray:
        return _apply_transform(np.linalg.inv(self.transforms[frame_index]), positions)

    def warp_frame(self, image: np.ndarray, source_index: int, target_index: int, fill: np.ndarray) -> np.ndarray:
        """Returns `image`, seen in frame `source_index`, as seen in `target_index`, over a copy of `fill`."""
        transform = self.transforms[target_index] @ np.linalg.inv(self.transforms[source_index])
        if np.allclose(transform, np.eye(3)):
            return image
        return cv2.warpAffine(image, transform[:2], image.shape[1::-1], fill.copy(), borderMode=cv2.BORDER_TRANSPARENT)


def estimate_camera_motion(frames: Sequence[np.ndarray], progress: Progress = no_op_progress) -> CameraMotion:
    """Aligns each uint8 [height, width, 3] frame with a keyframe. Features on moving objects are outliers."""
    transforms = np.tile(np.eye(3), (len(frames), 1, 1))
    keyframe, keyframe_index, relative = _Keyframe(frames[0]), 0, np.eye(3)
    for index, frame in enumerate(iterate_with_progress(frames[1:], "Estimating the camera's motion", progress), 1):
        relative, inlier_fraction = keyframe.align_frame(frame, relative)
        transforms[index] = relative @ transforms[keyframe_index]
        centre = np.array(frame.shape[1::-1]) / 2
        drift = np.linalg.norm(_apply_transform(relative, centre) - centre) / min(frame.shape[:2])
        if drift > TRACKING.keyframe_drift or inlier_fraction < 0.5:
            keyframe, keyframe_index, relative = _Keyframe(frame), index, np.eye(3)
    return CameraMotion(transforms)


class _Keyframe:
    def __init__(self, frame: np.ndarray) -> None:
        self.gray = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        self.size = np.array(self.gray.shape[::-1])
        spacing = self.size.max() / (3 * ACTIVITY.grid_size)
        corners = cv2.goodFeaturesToTrack(self.gray, maxCorners=200, qualityLevel=0.002, minDistance=spacing)
        self.features = np.empty((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)
        self.features = self.features[self._track_features(self.gray, np.eye(3))[1]]

    def align_frame(self, frame: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, float]:
        """Returns the [3, 3] similarity from the keyframe to `frame`, and the fraction of features that follow it.

        It is `guess` if too few features, or only those of one compact object, can be tracked.
        """
        gray = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
        gray = cv2.convertScaleAbs(gray, alpha=float((self.gray.mean() + 1) / (gray.mean() + 1)))
        tracked, is_found = self._track_features(gray, guess)
        sources, targets = self.features[is_found], tracked[is_found]
        if len(sources) < ACTIVITY.grid_size:
            return guess, 0.0
        fitted, _ = cv2.estimateAffinePartial2D(sources, targets, ransacReprojThreshold=TRACKING.camera_tolerance)
        moving = guess if fitted is None else np.vstack([fitted, [0, 0, 1]])
        moving_inliers, static_inliers = (
            sources[np.linalg.norm(_apply_transform(transform, sources) - targets, axis=1) < TRACKING.camera_tolerance]
            for transform in (moving, np.eye(3))
        )
        moving_cells, static_cells = self._count_cells(moving_inliers), self._count_cells(static_inliers)
        if static_cells and static_cells >= TRACKING.static_camera_ratio * moving_cells:
            return np.eye(3), len(static_inliers) / len(self.features)
        return (moving, len(moving_inliers) / len(self.features)) if moving_cells else (guess, 0.0)

    def _track_features(self, gray: np.ndarray, guess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the features' positions in `gray`, and whether each was found."""
        if not len(self.features):
            return self.features, np.zeros(0, bool)
        initial = _apply_transform(guess, self.features).astype(np.float32)
        tracked, status, _ = cv2.calcOpticalFlowPyrLK(
            self.gray, gray, self.features, initial, flags=cv2.OPTFLOW_USE_INITIAL_FLOW, minEigThreshold=3e-4
        )
        return tracked.reshape(-1, 2), status.ravel() == 1

    def _count_cells(self, positions: np.ndarray) -> int:
        """Returns the grid cells that hold any of `positions`, or 0 if they could all belong to one object."""
        cell_count = len({*map(tuple, (positions / self.size * ACTIVITY.grid_size).astype(int).tolist())})
        is_spread = (
            cell_count >= ACTIVITY.grid_size and (positions / self.size).std(0).max() > TRACKING.min_feature_spread
        )
        return cell_count if is_spread else 0


def _apply_transform(transform: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return positions @ transform[:2, :2].T + transform[:2, 2]
