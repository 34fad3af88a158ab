"""The training window of each clip: which frames are its target, and at what size."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from ...models.motion.config import ACTIVITY
from ...models.motion.tracking.activity import detect_active_segment
from ...models.motion.tracking.frame_difference import fit_size, split_shots
from ...models.video.frame_conversion import get_original_size
from ...models.video.frame_sampling import TIMESTAMP_TOLERANCE, resample_indices
from ...models.video.reader import FULL_SPAN, FileVideoReader, TimeSpan
from ..config import Config
from .clip_metadata import ClipMetadata

CUT_SEARCH_FRAMES = 240


@dataclass(frozen=True)
class TrainingWindow:
    frame_indices: tuple[int, ...]
    """Indices into the clip's frames, resampled to the model's frame rate."""
    size: tuple[int, int]
    """Height and width in pixels."""
    span: TimeSpan
    cache_key: tuple[object, ...]
    """Distinguishes this window from any other of the same clip."""

    def read_frames(self, clip: Path) -> Tensor:
        return FileVideoReader(clip).read_frames(lambda *_: list(self.frame_indices), lambda *_: self.size).frames

    def read_first_frame(self, clip: Path) -> Tensor:
        """Returns the window's first frame at the clip's original resolution."""
        return FileVideoReader(clip).read_frames(lambda *_: [self.frame_indices[0]], get_original_size).frames[0]


def get_target_durations(config: Config) -> tuple[float, float]:
    """Returns the durations in seconds of a small and of a full-size target."""
    data, fps = config.data, config.model.wan_config.fps
    return (data.frames if data.large_share == 1 else min(data.frames, data.small_frames)) / fps, data.frames / fps


def find_action_shot(clip: Path, metadata: ClipMetadata, min_seconds: float, max_seconds: float) -> TimeSpan:
    """Returns the span from just before the action to the next cut, or to infinity with no cut in `max_seconds`.

    The static frames after the action are kept. Otherwise a target's length would leak when its object comes to rest.
    """
    reader = FileVideoReader(clip)
    action = detect_active_segment(reader, max(min_seconds - 2 * ACTIVITY.sample_interval, min_seconds / 2))
    action_start, action_end = action.span if action else (0.0, ACTIVITY.sample_interval)
    # Start earlier if that includes the object's release, or if the target would be under `min_seconds`.
    release_time = metadata.first_motion_time - ACTIVITY.sample_interval
    earlier_start = (
        release_time if action_start - release_time < min_seconds / 2 else max(release_time, metadata.end - min_seconds)
    )
    start = max(0.0, min(action_start, earlier_start))
    span = start, max(action_end, action_start + max_seconds) + 1
    thumbnails = reader.sample_uniform(CUT_SEARCH_FRAMES, partial(fit_size, ACTIVITY.thumbnail_pixels), span=span)
    times, shots = thumbnails.start + np.array(thumbnails.times), split_shots(thumbnails.frames.numpy())
    shot = max(shots, key=lambda indices: min(times[indices[-1]], action_end) - max(times[indices[0]], action_start))
    return float(times[shot[0]]), math.inf if shot is shots[-1] else float(times[shot[-1]])


def select_frame_indices(metadata: ClipMetadata, span: TimeSpan, fps: float, max_frames: int) -> list[int]:
    """Returns the frame indices that resample `span`, through the end of its last frame, to `fps`."""
    first, stop = map(int, metadata.times.searchsorted([span[0] - TIMESTAMP_TOLERANCE, span[1] + TIMESTAMP_TOLERANCE]))
    end = metadata.times[stop] if stop < len(metadata.times) else metadata.end
    return [first + index for index in resample_indices(metadata.times[first:stop], end, fps, max_frames)]


def plan_windows(
    targets: Iterable[Path],
    clip_metadata: Mapping[Path, ClipMetadata],
    shots: Mapping[Path, TimeSpan],
    content_hashes: Mapping[Path, str],
    config: Config,
) -> dict[Path, TrainingWindow]:
    """Returns each target's window. The fraction `data.large_share` keeps the full frame and pixel limits.

    Clips over `data.small_pixels` are chosen first, in order of content hash.
    """
    data, wan_config = config.data, config.model.wan_config
    clips = sorted(
        (clip for clip in targets if clip in clip_metadata),
        key=lambda clip: (math.prod(clip_metadata[clip].size) <= data.small_pixels, content_hashes[clip]),
    )
    small_limits, windows = (min(data.frames, data.small_frames), min(data.max_pixels, data.small_pixels)), {}
    for rank, clip in enumerate(clips):
        is_large = rank < data.large_share * len(clips)
        max_frames, max_pixels = (data.frames, data.max_pixels) if is_large else small_limits
        metadata = clip_metadata[clip]
        indices = select_frame_indices(metadata, shots.get(clip, FULL_SPAN), wan_config.fps, max_frames)
        full_span_indices = select_frame_indices(metadata, FULL_SPAN, wan_config.fps, max_frames)
        cache_key = (
            (max_frames, max_pixels)
            if indices == full_span_indices
            else (max_frames, max_pixels, indices[0], len(indices))
        )
        indices = indices[: wan_config.floor_frame_count(len(indices))]
        span = float(metadata.times[indices[0]]), float(metadata.times[indices[-1]])
        windows[clip] = TrainingWindow(
            tuple(indices), wan_config.compute_frame_size(*metadata.size, max_pixels), span, cache_key
        )
    return windows
