"""Finds where a shot changes, and which of those changes optical flow explains.

A solid keeps its appearance as it moves, so flow explains most of its changes. A fluid appears, mixes and vanishes.
"""

from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np

from ...progress import Progress, iterate_with_progress
from ..config import ACTIVITY
from ..config.nonrigid import FLOW
from ..lattice import build_lattice, sample_image
from .camera import CameraMotion
from .frame_difference import compute_tolerant_difference, downscale_frame, match_exposure
from .point_tracking import compute_flow
from .shots import Shot


@dataclass(frozen=True, eq=False)
class FlowStatistics:
    """Every image has the size of `frames`, and the view of the first."""

    shot: Shot
    frame_indices: np.ndarray
    """[count], in `shot`."""
    camera: CameraMotion
    """`shot.camera`, or a static one if that estimate follows the object."""
    frames: np.ndarray
    """uint8 [count, height, width, 3]."""
    changed: np.ndarray
    """bool [count, height, width]: the pixels that differ `FLOW.chain_length` frames later, other than by exposure."""
    unexplained: np.ndarray
    """bool [count, height, width]: those of `changed` that also differ from where the flow takes them."""
    speeds: np.ndarray
    """float32 [height, width]: the mean length of the flow near changes, in pixels."""

    @property
    def times(self) -> np.ndarray:
        return self.shot.times[self.frame_indices]

    @property
    def size(self) -> np.ndarray:
        """The width and height of `frames`."""
        return np.array(self.speeds.shape[::-1])

    @property
    def fills_frame(self) -> bool:
        """Whether nearly every pixel changes at some time."""
        return bool(self.changed.any(0).mean() > FLOW.min_full_frame_fraction)

    @property
    def unexplained_fraction(self) -> float:
        return int(np.count_nonzero(self.unexplained)) / max(int(np.count_nonzero(self.changed)), 1)


def select_frame_indices(times: np.ndarray) -> np.ndarray:
    """Returns the indices of at most `FLOW.max_frames` frames from the start, at about `FLOW.frame_rate`."""
    stride = max(1, round(1 / np.median(np.diff(times)) / FLOW.frame_rate))
    return np.arange(0, len(times), stride)[: FLOW.max_frames]


def compute_flow_statistics(shot: Shot, frame_indices: np.ndarray, progress: Progress) -> FlowStatistics:
    """`frame_indices` are ascending, and more than `FLOW.chain_length`."""
    frames, camera = _stabilize_frames(shot, frame_indices)
    changed, unexplained = np.zeros((2, *frames.shape[:3]), bool)
    pixels, speeds = build_lattice(*frames.shape[1:3]), np.zeros(frames.shape[1:3], np.float32)
    flows: deque[np.ndarray] = deque(maxlen=FLOW.chain_length)
    for last in iterate_with_progress(range(1, len(frames)), "Measuring optical flow", progress):
        previous_gray, gray = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames[last - 1 : last + 1])
        flows.append(compute_flow(previous_gray, gray))
        if (first := last - FLOW.chain_length) < 0:
            continue
        positions = pixels
        for flow in flows:
            positions = positions + sample_image(flow, positions)
        later = match_exposure(frames[last], frames[first])
        changed[first] = detect_differences(frames[first], later)
        unexplained[first] = changed[first] & detect_differences(frames[first], sample_image(later, positions))
        is_change = cv2.absdiff(frames[first], later).max(2) > ACTIVITY.noise_level
        is_near_change = cv2.dilate(is_change.view(np.uint8), np.ones((FLOW.patch_size,) * 2, np.uint8))
        speeds += np.linalg.norm(positions - pixels, axis=2) * is_near_change / len(frames)
    return FlowStatistics(shot, frame_indices, camera, frames, changed, unexplained, speeds)


def detect_differences(frame: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Returns bool [height, width]: where either frame has a colour that the other lacks within a pixel."""
    differences = compute_tolerant_difference(frame, other), compute_tolerant_difference(other, frame)
    return cv2.max(*differences) > ACTIVITY.noise_level


def _stabilize_frames(shot: Shot, frame_indices: np.ndarray) -> tuple[np.ndarray, CameraMotion]:
    """Uses the camera's estimated motion only if that makes the frames more like the first."""
    frames = [downscale_frame(shot.small_frames[index], FLOW.frame_pixels) for index in frame_indices]
    camera, first = shot.camera.rescale(frames[0].shape[1] / shot.size[0]), frames[0]
    warped = [
        camera.warp_frame(frame, index, frame_indices[0], frame)
        for index, frame in zip(frame_indices, frames, strict=True)
    ]
    raw_count, warped_count = (
        sum(np.count_nonzero(detect_differences(first, frame)) for frame in each[:: FLOW.chain_length])
        for each in (frames, warped)
    )
    if warped_count < FLOW.stabilized_change_ratio * raw_count:
        return np.stack(warped), shot.camera
    return np.stack(frames), CameraMotion(np.tile(np.eye(3), (len(shot.frames), 1, 1)))
