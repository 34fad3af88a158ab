"""Reads a clip's action at Wan's frame rate, with a mask of the region in which it moves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from scipy import ndimage

from ...models.errors import ViperError
from ...models.motion.config import ACTIVITY
from ...models.motion.tracking.activity import detect_active_segment
from ...models.motion.tracking.frame_difference import detect_changes, detect_cuts, downscale_frame, fit_size
from ...models.progress import Progress, no_op_progress
from ...models.sampled_frames import SampledFrames
from ...models.video import VideoReader
from ...models.video.frame_sampling import resample_indices
from ...models.video.reader import TimeSpan
from ...models.wan.config import FRAME_COUNT_LIMITS, WanConfig
from .settings import FitSettings

MAX_DECODE_PIXELS = 1280 * 720
MAX_ZOOM = 2
LEAD_IN_SECONDS = 0.15
"""Kept before the motion's onset, to include the frames in which an object is still accelerating from rest."""
ONSET_FRACTION, ONSET_QUANTILE = 0.1, 0.9
"""The onset is the first frame whose changed-pixel count exceeds this fraction of this quantile of the counts."""


@dataclass(frozen=True, eq=False)
class FitClip:
    name: str
    sampled: SampledFrames
    """Frames larger than `size`, so that augmentations can crop them."""
    motion_mask: torch.Tensor
    """[height, width] at thumbnail size, over the whole frame: 1 where anything moves at any time, else 0."""
    size: tuple[int, int]
    """The height and width in pixels at which the clip is fitted."""

    def format_summary(self) -> str:
        start, count, (height, width) = self.sampled.start, len(self.sampled.frames), self.size
        span = f"{start:.2f} to {start + self.sampled.times[-1]:.2f} s"
        return f"Fitted to {span} of {self.name}, as {count} frames of {width} x {height}."


def read_fit_clips(
    readers: Sequence[VideoReader], wan_config: WanConfig, settings: FitSettings, progress: Progress = no_op_progress
) -> list[FitClip]:
    names = [f"clip {number}" for number in range(1, len(readers) + 1)] if len(readers) > 1 else ["the clip"]
    names = [
        f"{name} ({reader.file_name})" if reader.file_name else name
        for name, reader in zip(names, readers, strict=True)
    ]
    return [_read_fit_clip(*pair, wan_config, settings, progress) for pair in zip(readers, names, strict=True)]


def _read_fit_clip(
    reader: VideoReader, name: str, wan_config: WanConfig, settings: FitSettings, progress: Progress
) -> FitClip:
    action = detect_active_segment(reader, (settings.frames - 1) / wan_config.fps, progress=progress)
    if not action:
        raise _build_no_motion_error(name)
    clip = _read_action_frames(reader, action.span, wan_config.fps, settings, progress)
    if len(clip.frames) < FRAME_COUNT_LIMITS[0]:
        raise _build_too_short_error(name, wan_config)
    changes = _compute_change_masks(clip.frames)
    shot = _find_action_shot(clip, changes, action.span[1])
    change_counts = changes[shot[:-1]].sum((1, 2))
    if change_counts.max(initial=0) < ACTIVITY.min_changed_pixels:
        raise _build_no_motion_error(name)

    onset = int((change_counts > ONSET_FRACTION * np.quantile(change_counts, ONSET_QUANTILE)).argmax())
    lead_in_frames = min(round(LEAD_IN_SECONDS * wan_config.fps), settings.frames // 4)
    first = int(shot[max(0, onset - lead_in_frames)])
    frame_count = wan_config.floor_frame_count(min(int(shot[-1]) + 1 - first, settings.frames))
    if frame_count < FRAME_COUNT_LIMITS[0]:
        raise _build_too_short_error(name, wan_config)
    times = tuple(index / wan_config.fps for index in range(frame_count))
    start_time = reader.offset + clip.start + clip.times[first]
    motion_mask = ndimage.maximum_filter(changes[first : first + frame_count - 1].any(0), 3)
    return FitClip(
        name=name,
        sampled=SampledFrames(clip.frames[first : first + frame_count], times, start_time),
        motion_mask=torch.from_numpy(motion_mask).float(),
        size=wan_config.compute_video_size(clip.frames.shape[1], clip.frames.shape[2], settings.max_pixels),
    )


def _read_action_frames(
    reader: VideoReader, span: TimeSpan, fps: int, settings: FitSettings, progress: Progress
) -> SampledFrames:
    """Reads `span` at `fps`, with spare frames, because its start is accurate only to two sample intervals."""
    max_frames = settings.frames + math.ceil(2 * ACTIVITY.sample_interval * fps)

    def select_indices(times: np.ndarray, end: float) -> list[int]:
        first, end = int(times.searchsorted(span[0] - 1e-6)), min(end, span[1] + ACTIVITY.max_pause)
        return [first + index for index in resample_indices(times[first:], end, fps, max_frames)]

    pixels = max(settings.max_pixels, min(MAX_DECODE_PIXELS, MAX_ZOOM**2 * settings.max_pixels))
    return reader.read_frames(select_indices, partial(fit_size, max(pixels, ACTIVITY.thumbnail_pixels)), progress)


def _compute_change_masks(frames: torch.Tensor) -> np.ndarray:
    """Returns the pixels that change between consecutive frames, [frames - 1, height, width] at thumbnail size."""
    thumbnails = [downscale_frame(frame.numpy(), ACTIVITY.thumbnail_pixels) for frame in frames]
    return np.stack(
        [detect_changes(after, before) | detect_changes(before, after) for before, after in pairwise(thumbnails)]
    )


def _find_action_shot(clip: SampledFrames, changes: np.ndarray, action_end: float) -> np.ndarray:
    """Returns the frame indices of the shot with the most frames before `action_end`. A cut may follow the action."""
    shot_ids = np.append(0, detect_cuts(changes.mean((1, 2))).cumsum())
    is_in_action = clip.start + np.array(clip.times) <= action_end
    return np.flatnonzero(shot_ids == np.bincount(shot_ids[is_in_action]).argmax())


def _build_no_motion_error(name: str) -> ViperError:
    return ViperError(f"Nothing moves in {name}, so it has no physics to fit. Choose another clip, or another part.")


def _build_too_short_error(name: str, wan_config: WanConfig) -> ViperError:
    return ViperError(
        f"The action in {name} is under {FRAME_COUNT_LIMITS[0]} frames at Wan's {wan_config.fps} fps before "
        "the clip or its shot ends. Choose a longer clip, or widen the trim."
    )
