"""Detects impacts as discontinuities of an object's velocity."""

from dataclasses import dataclass

import numpy as np

from ..config import ANALYSIS
from .samples import Samples

WINDOW_LIMITS = (3, 12)
"""The fewest and the most samples on each side of an impact. Between them, the window covers one diameter."""


@dataclass(frozen=True, eq=False)
class Impact:
    time: float
    position: np.ndarray
    velocity_before: np.ndarray
    velocity_after: np.ndarray
    sharpness: float
    """How many times smaller the squared residual of two straight lines is than that of one smooth arc."""

    @property
    def velocity_change(self) -> np.ndarray:
        return self.velocity_after - self.velocity_before


def fit_impact(samples: Samples, time: float) -> Impact | None:
    """Fits two straight lines that meet within a frame of `time`. Returns None if either has too few samples."""
    middle = int(samples.times.searchsorted(time))
    min_window, max_window = WINDOW_LIMITS
    if not min_window - 1 <= middle <= len(samples) - min_window:
        return None
    distant = np.flatnonzero(np.linalg.norm(samples.positions - samples.positions[middle], axis=1) > 1) - middle
    before, after = (np.clip(side[side > 0].min(initial=max_window), *WINDOW_LIMITS) for side in (-distant, distant))
    window = slice(max(middle - before, 0), middle + after + 1)
    times, positions = samples.times[window], samples.positions[window]

    def fit_basis(origin: float, *basis: np.ndarray) -> tuple[float, float, np.ndarray]:
        design = np.stack([np.ones_like(times), *basis], 1)
        solution = np.linalg.lstsq(design, positions, rcond=None)[0]
        return float(((design @ solution - positions) ** 2).sum()), origin, solution

    origins = (time + np.linspace(-1, 1, 21) * samples.frame_interval).tolist()
    fits = [fit_basis(origin, (times - origin).clip(max=0), (times - origin).clip(min=0)) for origin in origins]
    corner_error, impact_time, (position, velocity_before, velocity_after) = min(fits, key=lambda fit: fit[0])
    smooth_error = fit_basis(time, times - time, (times - time) ** 2)[0]
    noise = len(times) * (ANALYSIS.position_noise / 4) ** 2
    return Impact(
        impact_time, position, velocity_before, velocity_after, (smooth_error + noise) / (corner_error + noise)
    )


def detect_impacts(samples: Samples) -> tuple[float, ...]:
    """Returns the times at which the object rebounds: it moves both before and after a sharp change of direction."""
    steps = np.diff(samples.positions, axis=0)
    before, after = steps[:-2], steps[2:]
    turns = np.linalg.norm(after - before, axis=1) - abs(np.linalg.norm(after, axis=1) - np.linalg.norm(before, axis=1))
    impacts: list[Impact] = []
    for index in np.flatnonzero(turns > 2 * ANALYSIS.position_noise):
        impact = fit_impact(samples, float(samples.times[index + 1 : index + 3].mean()))
        if impact and impact.sharpness > 4:
            impacts.append(impact)
    times: list[float] = []
    for impact in sorted(impacts, key=lambda impact: -impact.sharpness):
        if all(abs(impact.time - time) > WINDOW_LIMITS[0] * samples.frame_interval for time in times):
            times.append(impact.time)
    return tuple(sorted(times))
