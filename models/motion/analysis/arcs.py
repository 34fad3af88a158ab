"""Fits arcs of constant acceleration that stay within the samples' errors."""

from dataclasses import dataclass, replace

import numpy as np

from ..config import ANALYSIS
from .samples import Samples

MAX_END_ERROR = 2.0
"""The largest residual of an arc's first and last sample, in standard errors."""


@dataclass(frozen=True, eq=False)
class Arc:
    """`position`, `velocity` and `acceleration` are [2], and hold at `time`."""

    first: int
    last: int
    """The indices of its samples, both inclusive."""
    time: float
    position: np.ndarray
    velocity: np.ndarray
    acceleration: np.ndarray

    def __len__(self) -> int:
        return self.last - self.first + 1

    @property
    def indices(self) -> slice:
        return slice(self.first, self.last + 1)

    def compute_position(self, times: np.ndarray | float) -> np.ndarray:
        elapsed = np.asarray(times)[..., None] - self.time
        return self.position + self.velocity * elapsed + self.acceleration / 2 * elapsed**2

    def compute_velocity(self, time: float) -> np.ndarray:
        return self.velocity + self.acceleration * (time - self.time)


def fit_arc(
    samples: Samples, anchor: int, limit: int, acceleration: np.ndarray | None = None, spread: np.ndarray | float = 0.0
) -> Arc | None:
    """Returns the longest arc from sample `anchor` towards sample `limit`, which may be before or after it.

    `acceleration` [2] is a prior with the standard deviation `spread`. With it two samples suffice, otherwise four.
    """
    direction = 1 if limit >= anchor else -1
    indices = np.arange(anchor, limit + direction, direction)
    min_count = 4 if acceleration is None else 2
    if len(indices) < min_count:
        return None
    interval, errors = samples.frame_interval, samples.errors[indices]
    frames = (samples.times[indices] - samples.times[anchor]) / interval
    offsets = samples.positions[indices] - samples.positions[anchor]
    design = np.stack([np.ones_like(frames), frames, frames**2 / 2], 1) / errors[:, None]
    targets = (offsets / errors[:, None]).T

    # The normal equations of every prefix at once: [2 axes, prefixes, 3, 3] and [2 axes, prefixes, 3].
    gram = (design[:, :, None] * design[:, None]).cumsum(0)[min_count - 1 :]
    moments = (targets[..., None] * design).cumsum(1)[:, min_count - 1 :]
    prior_gram, prior_moments = np.zeros((2, 1, 3, 3)), np.zeros((2, 1, 3))
    if acceleration is not None:
        prior_gram[:, 0, 2, 2] = (spread * interval**2) ** -2.0
        prior_moments[:, 0, 2] = prior_gram[:, 0, 2, 2] * acceleration * interval**2
    solutions = np.linalg.solve(gram + prior_gram, (moments + prior_moments)[..., None])[..., 0]
    squared_errors = (targets**2).cumsum(1)[:, min_count - 1 :] - 2 * (solutions * moments).sum(2)
    squared_errors += np.einsum("api,pij,apj->ap", solutions, gram, solutions)

    counts = np.arange(min_count, len(indices) + 1)
    extents = np.linalg.norm(np.maximum.accumulate(offsets) - np.minimum.accumulate(offsets), axis=1)[min_count - 1 :]
    bends = ANALYSIS.perspective_error * extents
    is_valid = squared_errors.sum(0) <= counts + bends**2 * gram[:, 0, 0]
    for end in (np.zeros_like(counts), counts - 1):
        residuals = np.linalg.norm((solutions * design[end]).sum(2) - targets[:, end], axis=0)
        is_valid &= residuals <= MAX_END_ERROR * np.hypot(1, bends / errors[end])
    if acceleration is not None:
        is_valid &= (abs(solutions[..., 2].T / interval**2 - acceleration) <= 3 * spread).all(1)
    if not is_valid.any():
        return None
    best = np.flatnonzero(is_valid)[-1]
    position, velocity, fitted_acceleration = solutions[:, best].T / [[1], [interval], [interval**2]]
    first, last = sorted((anchor, int(indices[counts[best] - 1])))
    arc = Arc(first, last, float(samples.times[anchor]), position, velocity, fitted_acceleration)
    return replace(arc, position=position + samples.positions[anchor])


def find_arcs(samples: Samples, max_count: int = 64) -> list[Arc]:
    """Returns the longest arcs from up to `max_count` moving samples, by descending kinetic energy."""
    energies = samples.energies
    moving = np.flatnonzero(energies > 1e-3 * energies.max())
    anchors = np.union1d(moving, moving - 1).clip(min=0)
    if len(anchors) > max_count:
        anchors = np.unique(energies.cumsum().searchsorted((np.arange(max_count) + 0.5) / max_count))
    ends = {arc.last for anchor in anchors.tolist() if (arc := fit_arc(samples, anchor, len(samples) - 1))}
    arcs = [arc for last in ends if (arc := fit_arc(samples, last, 0))]
    return sorted(arcs, key=lambda arc: -energies[arc.indices].sum())


def evaluate_arcs(samples: Samples, arcs: list[Arc]) -> np.ndarray:
    """Returns [count, 2]: the position on an arc at each of `samples`, or NaN for a sample on none."""
    positions = np.full((len(samples), 2), np.nan)
    for arc in arcs:
        positions[arc.indices] = arc.compute_position(samples.times[arc.indices])
    return positions
