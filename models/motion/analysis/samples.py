"""An object's measured poses, which the kinds of motion are fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..config import ANALYSIS, TRACKING


@dataclass(frozen=True, eq=False)
class Samples:
    """Lengths are in diameters of the main object, without the camera's motion. y points down."""

    frame_indices: np.ndarray
    """In the shot."""
    times: np.ndarray
    positions: np.ndarray
    """[count, 2]."""
    covariances: np.ndarray
    """[count, 2, 2], of the mask's pixels."""
    rotations: np.ndarray | None = None
    """[count], in radians clockwise, if the shape or texture shows them."""
    timing_noise: float = ANALYSIS.timing_noises[-1]
    """The assumed standard error of a time, in frames."""

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def frame_interval(self) -> float:
        return float(np.median(np.diff(self.times)))

    @cached_property
    def speeds(self) -> np.ndarray:
        """[count]: the lower of the speeds before and after each sample, which one outlier does not raise far."""
        speeds = np.linalg.norm(np.diff(self.positions, axis=0), axis=1) / np.diff(self.times)
        return np.minimum(np.append(speeds[0], speeds), np.append(speeds, speeds[-1]))

    @cached_property
    def energies(self) -> np.ndarray:
        """[count]: each sample's fraction of the squared speed integrated over time, without the noise's part."""
        energies = (self.speeds - ANALYSIS.position_noise / self.frame_interval / 2).clip(min=0) ** 2
        energies = energies + 1e-2 * self.speeds**2 + 1e-12
        return energies / energies.sum()

    @cached_property
    def errors(self) -> np.ndarray:
        """[count]: the standard error of each position."""
        return np.hypot(ANALYSIS.position_noise, self.timing_noise * self.speeds * self.frame_interval)

    @cached_property
    def extent(self) -> float:
        return float(np.hypot(*np.ptp(self.positions, axis=0)))

    @cached_property
    def semi_axes(self) -> np.ndarray:
        """[count, 2]: the short and the long semi-axis of the uniform ellipse that has each covariance."""
        return 2 * np.sqrt(np.linalg.eigvalsh(self.covariances))

    @property
    def is_round(self) -> bool:
        return bool(np.quantile(self.semi_axes[:, 1] / self.semi_axes[:, 0], 0.25) < TRACKING.min_elongation)

    def select(self, index: np.ndarray | slice) -> "Samples":
        rotations = None if self.rotations is None else self.rotations[index]
        names = "frame_indices", "times", "positions", "covariances"
        return replace(self, rotations=rotations, **{name: getattr(self, name)[index] for name in names})

    def rotate(self, matrix: np.ndarray) -> "Samples":
        return replace(self, positions=self.positions @ matrix.T, covariances=matrix @ self.covariances @ matrix.T)

    def interpolate_positions(self, times: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(times, self.times, values) for values in self.positions.T], 1)

    def measure_spin(self, start: float, end: float) -> float | None:
        """Returns the mean angular velocity between those times in radians per second, if rotations are known."""
        if self.rotations is None or end <= start:
            return None
        first, last = np.interp([start, end], self.times, self.rotations)
        return float((last - first) / (end - start))

    def find_moving_span(self) -> tuple[float, float]:
        """Returns when the object leaves its first position and when it reaches its last."""
        threshold = 2 * ANALYSIS.position_noise
        has_left, has_not_arrived = (
            np.flatnonzero(np.linalg.norm(self.positions - self.positions[index], axis=1) > threshold)
            for index in (0, -1)
        )
        if not len(has_left) or not len(has_not_arrived):
            return float(self.times[0]), float(self.times[-1])
        return float(self.times[max(int(has_left[0]) - 2, 0)]), float(self.times[has_not_arrived[-1] + 1])


def remove_duplicate_samples(samples: Samples) -> Samples:
    """Removes recurring samples in which the object stops for one frame: duplicates that were encoded anew."""
    steps = np.linalg.norm(np.diff(samples.positions, axis=0), axis=1)
    neighbours = np.minimum(steps[:-2], steps[2:])
    is_moving = neighbours > 2 * ANALYSIS.position_noise
    stalls = 2 + np.flatnonzero(is_moving & (steps[1:-1] < ANALYSIS.timing_noises[-1] * neighbours))
    # A few such pairs are the two sides of a contact or of a peak.
    return samples if 8 * len(stalls) <= is_moving.sum() else samples.select(np.delete(np.arange(len(samples)), stalls))
