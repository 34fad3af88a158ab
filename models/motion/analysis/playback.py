"""Undoes slow motion that covers only a part of a bounce, as in the clips that phones export."""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.signal import find_peaks

from ..config import ANALYSIS
from .samples import Samples


def undo_slow_motion(samples: Samples) -> Samples | None:
    """Returns `samples` at the clip's fastest playback rate, or None if the rate seems constant.

    In free flight, the square root of the distance below the apex changes at a constant rate, so the heights alone
    are a clock. Slow motion is a run of steps, across a contact, in which that clock is slow by a constant factor.
    """
    y, intervals = samples.positions[:, 1], np.diff(samples.times)
    lows = find_peaks(y, prominence=4 * ANALYSIS.position_noise)[0]
    if not len(lows):
        return None
    rates, is_reliable = np.full(len(intervals), np.nan), np.zeros(len(intervals), bool)
    for first, stop in zip([0, *(lows[:-1] + 1)], lows, strict=True):  # the steps next to a contact are left out
        depths = y[first:stop] - y[first:stop].min()
        clock = np.maximum.accumulate(np.sqrt(depths) * np.sign(np.arange(len(depths)) - depths.argmin()))
        rates[first : stop - 1] = np.diff(clock) / intervals[first : stop - 1]
        is_reliable[first : stop - 1] = np.minimum(depths[1:], depths[:-1]) > 1
    reliable = np.flatnonzero(is_reliable)
    if not len(reliable):
        return None
    smoothed = ndimage.median_filter(rates[reliable], 3, mode="mirror")
    fast_rate = np.median(smoothed[smoothed >= smoothed.max() * (1 - ANALYSIS.min_velocity_jump)])
    labels, count = ndimage.label(smoothed < fast_rate * (1 - ANALYSIS.gravity_spread))
    if not count:
        return None
    run = np.flatnonzero(labels == 1 + np.bincount(labels)[1:].argmax())
    slow_rate = np.median(smoothed[run])
    is_constant = np.median(abs(smoothed[run] - slow_rate)) < ANALYSIS.min_velocity_jump * slow_rate
    has_contact = ((lows > reliable[run[0]]) & (lows < reliable[run[-1]])).any()
    if not (is_constant and has_contact and slow_rate * ANALYSIS.min_slow_motion_factor < fast_rate):
        return None

    steps, known = np.arange(len(rates)), np.flatnonzero(np.isfinite(rates))
    factors = (np.interp(steps, known, rates[known]) / fast_rate).clip(min=1e-3)
    factors[: reliable[run[0] - 1] + 1 if run[0] else 0] = 1
    if run[-1] + 1 < len(reliable):
        factors[reliable[run[-1] + 1] :] = 1
    else:
        factors[known[-1] :] = np.median(factors[known[-5:]])
    times = samples.times[0] + np.append(0, (intervals * factors).cumsum())
    # One sample for each frame interval keeps the spacing even.
    _, kept = np.unique(np.floor((times - times[0]) / samples.frame_interval + 0.5), return_index=True)
    return replace(samples, times=times).select(kept)
