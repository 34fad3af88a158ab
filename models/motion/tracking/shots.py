"""Reads the frames that are tracked: one sequence for each shot, without duplicates."""

import math
from dataclasses import dataclass

import numpy as np

from ...progress import Progress
from ...video.reader import TimeSpan, VideoReader
from ..config import ACTIVITY, TRACKING
from .camera import CameraMotion, estimate_camera_motion
from .frame_difference import downscale_frame, fit_size, split_shots


@dataclass(frozen=True, eq=False)
class Shot:
    frames: list[np.ndarray]
    """uint8 [height, width, 3] each."""
    small_frames: list[np.ndarray]
    """`frames` at `TRACKING.detection_pixels`."""
    times: np.ndarray
    """When each frame is shown, in seconds from the clip's first frame."""
    capture_times: np.ndarray
    """When each was captured, which differs where duplicates were inserted to change the frame rate."""
    camera: CameraMotion
    """In the pixels of `frames`."""

    @property
    def size(self) -> np.ndarray:
        """The width and height of `frames`."""
        return np.array(self.frames[0].shape[1::-1])


def read_shots(reader: VideoReader, span: TimeSpan, progress: Progress) -> list[Shot]:
    """Returns the shots within `span` that have at least `TRACKING.min_frames` unique frames."""
    frame_count = len(_select_frames(reader.metadata.times, span))
    max_pixels = TRACKING.frame_pixels * TRACKING.frame_budget // max(frame_count, TRACKING.frame_budget)
    clip = reader.read_frames(
        lambda times, _: _select_frames(times, span), lambda *size: fit_size(max_pixels, *size), progress
    )
    frames, times = clip.frames.numpy(), clip.start + np.array(clip.times)
    small_frames = [downscale_frame(frame, min(TRACKING.detection_pixels, max_pixels // 4)) for frame in frames]
    shots = []
    for indices in split_shots(np.stack([downscale_frame(frame, ACTIVITY.thumbnail_pixels) for frame in small_frames])):
        if len(indices) >= TRACKING.min_frames:
            small = [small_frames[index] for index in indices]
            camera = estimate_camera_motion(small, progress).rescale(frames.shape[2] / small[0].shape[1])
            capture_times = _estimate_capture_times(times, indices)
            shots.append(Shot([frames[index] for index in indices], small, times[indices], capture_times, camera))
    return shots


def _select_frames(times: np.ndarray, span: TimeSpan) -> list[int]:
    """Returns the index of every n-th frame within `span`, for the least n that the budget and the rates allow."""
    first, stop = times.searchsorted([span[0] - 1e-6, span[1] + 1e-6]).tolist()
    duration, intervals = times[stop - 1] - times[first], stop - 1 - first
    min_rate, max_rate = TRACKING.frame_rates
    if intervals < TRACKING.min_frames:
        return list(range(first, stop))
    rate = intervals / duration
    stride = min(math.ceil(intervals / TRACKING.frame_budget), int(rate / min_rate))
    return list(range(first, stop, max(stride, round(rate / max_rate), 1)))


def _estimate_capture_times(times: np.ndarray, unique_indices: np.ndarray) -> np.ndarray:
    """If duplicates recur regularly, the unique frames were captured evenly and are shown up to a frame off."""
    shown_times, periods = times[unique_indices], np.diff(np.flatnonzero(np.diff(unique_indices) > 1))
    if len(periods) < 2 or np.quantile(abs(periods - np.median(periods)), 0.7) > 1 or np.median(periods) > 8:
        return shown_times
    period = int(np.median(periods))
    padded = np.pad(shown_times, period, "reflect", reflect_type="odd")
    return np.convolve(padded, np.bartlett(2 * period + 1) / period, "valid")
