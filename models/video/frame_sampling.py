"""Selects frame indices from presentation times."""

import math

import numpy as np

TIMESTAMP_TOLERANCE = 0.001
"""In seconds. Matroska and FLV store timestamps in milliseconds."""


def sample_uniform_indices(times: np.ndarray, count: int) -> list[int]:
    """Returns up to `count` distinct indices: the frames nearest to uniform times from `times[0]` to `times[-1]`."""
    total = len(times)
    if total <= count:
        return list(range(total))
    steps = np.arange(count)
    if np.abs(times - np.linspace(times[0], times[-1], total)).max() <= TIMESTAMP_TOLERANCE:
        # Integer arithmetic, so that a constant-rate clip's indices do not depend on timestamp rounding.
        nearest = (2 * steps * (total - 1) + count - 1) // (2 * (count - 1))
    else:
        midpoints = (times[1:] + times[:-1]) / 2 - 1e-9  # a tie goes to the later frame, as above
        nearest = np.searchsorted(midpoints, np.linspace(times[0], times[-1], count))
    # Where frames are sparser than the sample times, neighboring frames replace duplicates.
    return (steps + np.minimum(np.maximum.accumulate(nearest - steps), total - count)).tolist()


def resample_indices(times: np.ndarray, end: float, fps: float, max_frames: int) -> list[int]:
    """Returns the index of the frame displayed at 0, 1/fps, 2/fps... from `times[0]`, up to `end` or `max_frames`."""
    count = min(max_frames, max(1, math.ceil((end - times[0] - 2 * TIMESTAMP_TOLERANCE) * fps)))
    return (np.searchsorted(times, times[0] + np.arange(count) / fps + TIMESTAMP_TOLERANCE) - 1).tolist()
