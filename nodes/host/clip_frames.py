"""A clip's frames as JPEG files in the temp directory, for TrackMotion's editor and RetargetMotion's reference."""

from collections.abc import Iterator
from pathlib import Path

import folder_paths
import numpy as np
from PIL import Image

from ...models.files import atomic_path
from ...models.progress import Progress
from ...models.video import VideoReader
from .previews import compute_thumbnail_size

MAX_FRAME_SIZE = 768
"""The longer side, in pixels."""
MAX_CLIP_FRAME_COUNT, MAX_TRACKED_FRAME_COUNT = 120, 240
"""Saved of the whole clip, and in addition of its tracked part."""
JPEG_QUALITY = 80


class ClipFrames:
    """The files are named by their time in microseconds, in a directory that is named by the clip's hash."""

    def __init__(self, clip_hash: str) -> None:
        self.directory = Path(folder_paths.get_temp_directory(), f"viper_{clip_hash}")

    def get_path(self, time: float) -> Path:
        return self.directory / f"{round(time * 1e6)}.jpg"

    def save_frames(self, reader: VideoReader, tracked_times: np.ndarray, progress: Progress) -> np.ndarray:
        """Saves evenly spaced frames of the clip and of `tracked_times`, unless they exist. Returns their times."""
        clip_times = reader.metadata.times
        tracked_indices = find_nearest_indices(clip_times, _subsample(tracked_times, MAX_TRACKED_FRAME_COUNT))
        indices = _subsample(np.arange(len(clip_times)), MAX_CLIP_FRAME_COUNT)
        if len(tracked_indices):  # within the tracked part, only tracked frames have outlines
            indices = indices[(indices < tracked_indices[0]) | (indices > tracked_indices[-1])]
        times = clip_times[np.union1d(indices, tracked_indices)]
        missing_times = np.array([time for time in times if not self.get_path(time).exists()])

        def select_indices(all_times: np.ndarray, _: float) -> list[int]:
            return find_nearest_indices(all_times, missing_times).tolist()

        def compute_size(height: int, width: int) -> tuple[int, int]:
            return compute_thumbnail_size(height, width, MAX_FRAME_SIZE)

        def write_frames(_: np.ndarray, frames: Iterator[np.ndarray]) -> None:
            for time, frame in zip(missing_times, frames, strict=True):
                with atomic_path(self.get_path(time)) as path:
                    Image.fromarray(frame).save(path, "JPEG", quality=JPEG_QUALITY)

        if len(missing_times):
            reader.stream_frames(select_indices, compute_size, write_frames, progress)
        return times

    def find_paths(self, times: np.ndarray) -> list[Path]:
        """Returns the saved frame that is nearest to each of `times`, or nothing if the clip has no saved frames."""
        saved_times = np.sort([int(path.stem) / 1e6 for path in self.directory.glob("[0-9]*.jpg")])
        if not len(saved_times):
            return []
        return [self.get_path(time) for time in saved_times[find_nearest_indices(saved_times, times)]]


def find_nearest_indices(ascending_times: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.searchsorted((ascending_times[:-1] + ascending_times[1:]) / 2, times)


def _subsample(values: np.ndarray, max_count: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(len(values), max_count)).round().astype(int)]
