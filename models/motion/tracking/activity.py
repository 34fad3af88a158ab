"""Finds the segment of a long clip in which something happens."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from ...errors import ViperError
from ...progress import Progress, no_op_progress
from ...sampled_frames import FrameSizeFn, SampledFrames
from ...video.frame_sampling import sample_uniform_indices
from ...video.reader import TimeSpan, VideoReader
from ..config import ACTIVITY
from .frame_difference import count_by_cell, detect_changes, detect_cuts, fit_size


@dataclass(frozen=True)
class ActiveSegment:
    span: TimeSpan
    """The strongest event."""
    extended_span: TimeSpan
    """`span`, with the adjacent time in which any change continues where the event happened, as a decay does."""
    active_fraction: float
    """The fraction of the clip's duration in which anything happens, or the event continues."""


def detect_active_segment(
    reader: VideoReader,
    max_duration: float = math.inf,
    region: np.ndarray | None = None,
    progress: Progress = no_op_progress,
) -> ActiveSegment | None:
    """Returns the strongest event within one shot and `max_duration` seconds, or None if nothing moves.

    `region` is a boolean mask, of any size, of the pixels that count.
    """

    def select_frames(times: np.ndarray, _: float) -> list[int]:
        return sample_uniform_indices(times, max(2, math.ceil(times[-1] / ACTIVITY.sample_interval) + 1))

    size = partial(fit_size, ACTIVITY.thumbnail_pixels)
    times, cell_counts, fractions = reader.stream_frames(select_frames, size, partial(_count_changes, region), progress)
    is_cut = detect_cuts(fractions)
    cell_counts[is_cut] = 0
    baseline = np.quantile(cell_counts, ACTIVITY.baseline_quantile, 0, method="lower").astype(np.float32)
    min_activity = max(ACTIVITY.min_changed_pixels, ACTIVITY.min_activity_ratio * baseline.sum())
    activity = (cell_counts - 2 * baseline).clip(min=0).sum((1, 2))
    is_steady = activity.max() < min_activity
    if is_steady:
        activity = cell_counts.sum((1, 2), np.float32)
    activity = activity.clip(max=max(ACTIVITY.thumbnail_pixels * ACTIVITY.max_activity_fraction, baseline.sum()))
    active = np.flatnonzero(activity >= max(min_activity, ACTIVITY.min_activity_ratio * activity.max()))
    if not len(active):
        return None

    weights, shot_ids = np.sqrt(activity), is_cut.cumsum()

    def split_events(indices: np.ndarray, max_pause: float) -> list[np.ndarray]:
        is_boundary = (np.diff(times[indices]) > max_pause) | (np.diff(shot_ids[indices]) > 0)
        return np.split(indices, 1 + np.flatnonzero(is_boundary))

    def pad_span(first: int, last: int) -> TimeSpan:
        shot: list[int] = np.flatnonzero(shot_ids == shot_ids[first]).tolist()
        return float(times[max(first - 2, shot[0])]), float(times[min(last + 1, shot[-1])])

    event = max(split_events(active, ACTIVITY.max_pause), key=lambda indices: weights[indices].sum())
    stops = times[event].searchsorted(times[event] + max_duration, "right")
    totals = np.concatenate([[0], weights[event].cumsum()])
    first = int((totals[stops] - totals[:-1]).argmax())
    event = event[first : stops[first]]

    is_event_cell = cell_counts[event].max(0) > (0 if is_steady else 2 * baseline)
    continued = np.flatnonzero(cell_counts[:, is_event_cell].sum(1) >= ACTIVITY.min_changed_pixels)
    runs = split_events(np.union1d(continued, event), 2 * ACTIVITY.max_pause)
    extended = next(indices for indices in runs if event[0] in indices)
    active_fraction = 1.0 if is_steady else max(len(active), extended[-1] - extended[0]) / len(times)
    return ActiveSegment(pad_span(event[0], event[-1]), pad_span(extended[0], extended[-1]), active_fraction)


def sample_active_segment(
    reader: VideoReader,
    frames: int,
    size: FrameSizeFn,
    progress: Progress = no_op_progress,
    known_span: TimeSpan | None = None,
) -> SampledFrames:
    """Returns `frames` frames evenly spaced over the clip or, if most of those would be static, over its event.

    `known_span` is the event's span, if it has been found already.
    """
    clip, interval = reader.sample_uniform(frames, size, progress), ACTIVITY.sample_interval
    if known_span and known_span[1] > clip.times[-1] + interval / 2:
        raise ViperError(
            f"The motion ends at {known_span[1]:.2f} s, but the video at {clip.times[-1]:.2f} s. Track the same video."
        )
    if len(clip.times) < frames or round(clip.times[-1] / (frames - 1), 2) <= interval:
        return clip
    if known_span:
        return reader.sample_uniform(frames, size, progress, (known_span[0] - interval, known_span[1] + interval))
    segment = detect_active_segment(reader, progress=progress)
    is_sparse = segment and segment.active_fraction < ACTIVITY.sparse_fraction
    return reader.sample_uniform(frames, size, progress, segment.span) if segment and is_sparse else clip


def _count_changes(
    region: np.ndarray | None, times: np.ndarray, frames: Iterator[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns `times`, each frame's changed pixels of `region` by cell, and their fraction of the whole frame."""
    cell_counts = np.zeros((len(times), ACTIVITY.grid_size, ACTIVITY.grid_size), np.uint16)
    fractions, previous = np.zeros(len(times)), next(frames)
    if region is not None:
        region = cv2.resize(region.astype(np.float32), previous.shape[1::-1], interpolation=cv2.INTER_AREA) > 0
    for index, frame in enumerate(frames, 1):
        changed = detect_changes(frame, previous)
        if np.count_nonzero(changed) >= ACTIVITY.min_changed_pixels:  # otherwise a slow motion accumulates
            previous = frame
        cell_counts[index] = count_by_cell(changed if region is None else changed & region)
        fractions[index] = np.count_nonzero(changed) / changed.size
    return times, cell_counts, fractions
