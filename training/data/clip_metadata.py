"""A clip's timestamps, size and first motion, from one decoding pass over every frame."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...models.motion.config import ACTIVITY
from ...models.motion.tracking.frame_difference import compute_tolerant_difference, fit_size
from ...models.sampled_frames import FrameSizeFn, SampledFrames
from ...models.video import FileVideoReader
from ...models.video.frame_sampling import sample_uniform_indices

MOTION_DETECTION_PIXELS = 4 * ACTIVITY.thumbnail_pixels


@dataclass(frozen=True, eq=False)
class ClipMetadata:
    times: np.ndarray
    """Each frame's timestamp in seconds."""
    end: float
    """When the last frame ends, in seconds."""
    size: tuple[int, int]
    """Height and width in pixels."""
    first_motion_time: float
    """The timestamp of the first frame that differs from frame 0, or infinity if none does."""

    @classmethod
    def from_file(cls, clip: Path) -> "ClipMetadata":
        """Decodes every frame of `clip`, and raises if one is damaged."""
        reader = FileVideoReader(clip)
        metadata = reader.metadata
        motion_time = reader.stream_frames(
            lambda times, _: list(range(len(times))),
            partial(fit_size, MOTION_DETECTION_PIXELS),
            _find_first_motion_time,
        )
        return cls(metadata.times, metadata.duration, (metadata.height, metadata.width), motion_time)

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "ClipMetadata":
        end, height, width, motion_time = tensors["facts"].tolist()
        return cls(tensors["times"].numpy(), end, (int(height), int(width)), motion_time)

    def to_tensors(self) -> dict[str, Tensor]:
        scalars = torch.tensor([self.end, *self.size, self.first_motion_time], dtype=torch.float64)
        return {"times": torch.from_numpy(self.times), "facts": scalars}

    def truncate_to(self, seconds: float) -> "ClipMetadata":
        return replace(self, times=self.times[self.times < seconds], end=min(self.end, seconds))

    def create_meta_frames(self, frame_count: int, size: FrameSizeFn) -> SampledFrames:
        """Returns a meta tensor with the shape and timestamps of `frame_count` frames sampled from the clip."""
        times = self.times[sample_uniform_indices(self.times, frame_count)]
        shape = (len(times), *size(*self.size), 3)
        return SampledFrames(torch.empty(shape, dtype=torch.uint8, device="meta"), tuple(times.tolist()))


def _find_first_motion_time(times: np.ndarray, frames: Iterator[np.ndarray]) -> float:
    """Compares each frame with frame 0 rather than its predecessor, so that very slow motion is detected."""
    first_frame, motion_time = next(frames), math.inf
    for time, frame in zip(times[1:].tolist(), frames, strict=True):
        if time < motion_time:
            difference = np.maximum(
                compute_tolerant_difference(frame, first_frame), compute_tolerant_difference(first_frame, frame)
            )
            if np.count_nonzero(difference > ACTIVITY.noise_level) >= ACTIVITY.min_changed_pixels:
                motion_time = time
    return motion_time
