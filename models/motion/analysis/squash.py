"""Measures how much an object flattens where it is lowest."""

import numpy as np
from scipy.signal import find_peaks

from ..config import ANALYSIS
from .samples import Samples


def measure_squash(samples: Samples) -> np.ndarray:
    """Returns [count]: the fraction of its thickness that the object has lost, or 0 where that is not clear.

    Motion blur only lengthens a mask, a rotation keeps its short axis, and an occlusion does not widen it.
    """
    y, squash = samples.positions[:, 1], np.zeros(len(samples))
    half_width, half_height = 2 * np.sqrt(samples.covariances[:, [0, 1], [0, 1]].T)
    for low in find_peaks(y, prominence=2 * ANALYSIS.position_noise)[0]:
        airborne = np.flatnonzero(y < y[low] - 1)
        nearest = airborne[np.argsort(abs(airborne - low))[:12]]
        if len(nearest) < 4:
            continue
        thickness = np.median(samples.semi_axes[nearest, 0])
        scatter = np.median(abs(samples.semi_axes[nearest, 0] / thickness - 1))
        lost = 1 - half_height / thickness
        is_wider = half_width > np.median(half_width[nearest]) * (1 + lost / 4)
        is_flat = (lost > max(ANALYSIS.min_squash, 4 * scatter)) & is_wider
        is_near = (abs(np.arange(len(y)) - low) <= abs(nearest - low).min()) & (y > y[low] - 1)
        squash = np.where(is_flat & is_near, lost, squash)
    return squash
