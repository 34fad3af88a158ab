"""The `oscillation` kind: a pendulum or a spring."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import find_peaks

from ..animation.oscillation import simulate_oscillation
from ..animation.poses import Animation
from ..config import ANALYSIS
from ..parameters import OscillationParameters
from ..scene.layout import Scene
from .dynamics import Dynamics, project_on_principal_axis
from .samples import Samples

MIN_PERIODS = 0.75
"""The shortest motion that shows a period."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Oscillation(Dynamics[OscillationParameters]):
    kind: ClassVar[str] = "oscillation"

    @classmethod
    def fit(cls, objects: Sequence[Samples]) -> Self | None:
        samples = objects[0]
        path = _OscillationCurve.fit(samples)
        displacements = path.compute_displacements(samples.positions)
        sinusoid = _DampedSinusoid.fit(samples, displacements)
        if not sinusoid:
            return None
        first, last = _find_inlier_span(samples, displacements, sinusoid)
        sinusoid = sinusoid.refine(samples.times[first : last + 1], displacements[first : last + 1])
        first, last = _find_inlier_span(samples, displacements, sinusoid)
        start, end = float(samples.times[first]), float(samples.times[last])
        period = 2 * math.pi / sinusoid.frequency
        if min(sinusoid.amplitude, period) <= 0 or end - start < MIN_PERIODS * period:
            return None
        start = _find_release_time(samples, sinusoid, start, period)
        fitted = path.compute_positions(sinusoid.evaluate(samples.times))
        fitted[(samples.times < start) | (samples.times > end)] = np.nan
        amplitude = sinusoid.amplitude * math.exp(-sinusoid.damping * (start - sinusoid.origin))
        parameters = OscillationParameters(
            duration=end - start,
            period=period,
            amplitude=amplitude,
            damping=max(sinusoid.damping, 0.0),
            phase=math.remainder(float(sinusoid.compute_phase(np.array(start))), math.tau),
            axis=(float(path.axis[0]), float(path.axis[1])),
            angular_amplitude=amplitude / path.radius if path.radius else None,
        )
        return cls(parameters=parameters, start=start, end=end, fitted_positions={0: fitted})

    def animate(self, scene: Scene, times: np.ndarray) -> Animation:
        return simulate_oscillation(self.parameters, scene, times)

    @property
    def period(self) -> float:
        return self.parameters.period

    def extract_signal(self, paths: Sequence[np.ndarray]) -> np.ndarray:
        return project_on_principal_axis(paths[0])

    def format_parameters(self) -> list[str]:
        angle = self.parameters.angular_amplitude
        amplitude = f"{self.parameters.amplitude:.1f} diameters" if angle is None else f"{math.degrees(angle):.0f}°"
        return [f"Period: {self.period:.3f} s", f"Amplitude: {amplitude}", f"Damping: {self.parameters.damping:.2f}/s"]

    def format_facts(self) -> list[str]:
        parameters = self.parameters
        manner = "bobs up and down" if abs(parameters.axis[1]) > abs(parameters.axis[0]) else "moves from side to side"
        if parameters.angular_amplitude is not None:
            manner = f"swings like a pendulum by {math.degrees(parameters.angular_amplitude):.0f} degrees to each side"
        retained = math.exp(-parameters.damping * self.period)
        return [
            f"It {manner}, once every {self.period:.2f} seconds.",
            f"Each cycle keeps {retained:.0%} of its amplitude.",
        ]


@dataclass(frozen=True, eq=False)
class _OscillationCurve:
    """A line through `origin` along `axis` or, with a `radius`, the circle about `origin` on which a pendulum hangs."""

    origin: np.ndarray
    axis: np.ndarray
    radius: float | None = None

    @classmethod
    def fit(cls, samples: Samples) -> "_OscillationCurve":
        weights = np.sqrt(samples.energies)
        centre = np.average(samples.positions, 0, weights)
        offsets = samples.positions - centre
        normal, axis = np.linalg.eigh((offsets.T * weights) @ offsets)[1].T
        axis = axis * np.sign(axis[abs(axis).argmax()])
        # x² + y² is linear in x and y on a circle.
        design = np.column_stack([2 * offsets, np.ones(len(samples))]) * np.sqrt(weights)[:, None]
        *pivot, constant = np.linalg.lstsq(design, (offsets**2).sum(1) * np.sqrt(weights), rcond=None)[0]
        radius = math.sqrt(max(constant + np.dot(pivot, pivot), 0))
        circle_error = np.average((np.linalg.norm(offsets - pivot, axis=1) - radius) ** 2, weights=weights)
        line_error = np.average((offsets @ normal) ** 2, weights=weights)
        if -pivot[1] > abs(pivot[0]) and 2 * circle_error < line_error:
            return cls(centre + pivot, np.array([1.0, 0.0]), radius)
        return cls(centre, axis)

    def compute_displacements(self, positions: np.ndarray) -> np.ndarray:
        offsets = positions - self.origin
        return self.radius * np.arctan2(*offsets.T) if self.radius else offsets @ self.axis

    def compute_positions(self, displacements: np.ndarray) -> np.ndarray:
        if not self.radius:
            return self.origin + np.outer(displacements, self.axis)
        angles = displacements / self.radius
        return self.origin + self.radius * np.stack([np.sin(angles), np.cos(angles)], 1)


@dataclass(frozen=True)
class _DampedSinusoid:
    """`chirp` is the drift of the angular `frequency`, which rises as a wide pendulum's amplitude decays."""

    origin: float
    offset: float
    amplitude: float
    damping: float
    frequency: float
    phase: float
    chirp: float

    @classmethod
    def fit(cls, samples: Samples, values: np.ndarray) -> "_DampedSinusoid | None":
        """Fits the longest run of evenly spaced extrema. Returns None if there is none."""
        prominence = max(ANALYSIS.max_relative_error * np.ptp(values), 3 * ANALYSIS.position_noise)
        extrema = np.sort(np.concatenate([find_peaks(sign * values, prominence=prominence)[0] for sign in (1, -1)]))
        if len(extrema) == 1:  # the release is the other extremum
            extrema = np.union1d(extrema, samples.times.searchsorted(samples.find_moving_span()[0]))
        if len(extrema) < 2:
            return None
        intervals = np.diff(samples.times[extrema])
        is_regular = abs(np.log(intervals / np.quantile(intervals, 0.5, method="lower"))) < 0.3
        runs = np.split(extrema, 1 + np.flatnonzero(~is_regular))
        run = max(runs, key=lambda indices: samples.energies[indices[0] : indices[-1]].sum())
        times, targets = samples.times[run[0] : run[-1] + 1], values[run[0] : run[-1] + 1]
        if len(times) < 6:
            return None
        origin, frequency = float(times.mean()), math.pi * (len(run) - 1) / np.ptp(times)
        design = np.stack([np.ones_like(times), *(wave(frequency * (times - origin)) for wave in (np.cos, np.sin))], 1)
        offset, cosine, sine = np.linalg.lstsq(design, targets, rcond=None)[0]
        initial = cls(origin, offset, math.hypot(cosine, sine), 0.0, frequency, math.atan2(-sine, cosine), 0.0)
        return initial.refine(times, targets)

    def refine(self, times: np.ndarray, values: np.ndarray) -> "_DampedSinusoid":
        """Returns the robust least-squares fit that starts from this one. The chirp is regularised towards 0."""
        scale = ANALYSIS.position_noise + ANALYSIS.perspective_error * np.ptp(values)

        def compute_residuals(vector: np.ndarray) -> np.ndarray:
            model = _DampedSinusoid(self.origin, *vector)
            drift = model.chirp * np.ptp(times) / self.frequency
            return np.append((model.evaluate(times) - values) / scale, drift / ANALYSIS.perspective_error)

        solution = least_squares(compute_residuals, astuple(self)[1:], loss="soft_l1", x_scale="jac", max_nfev=50)
        return _DampedSinusoid(self.origin, *solution.x.tolist())

    def compute_phase(self, times: np.ndarray) -> np.ndarray:
        elapsed = times - self.origin
        return self.phase + (self.frequency + self.chirp / 2 * elapsed) * elapsed

    def evaluate(self, times: np.ndarray) -> np.ndarray:
        decay = np.exp((-self.damping * (times - self.origin)).clip(max=10))
        return self.offset + self.amplitude * decay * np.cos(self.compute_phase(times))


def _find_inlier_span(samples: Samples, displacements: np.ndarray, sinusoid: _DampedSinusoid) -> tuple[int, int]:
    """Returns the first and the last index of the run about the fit's origin that is neither held nor caught."""
    tolerance = 3 * np.hypot(samples.errors, ANALYSIS.max_relative_error * sinusoid.amplitude)
    is_outlier = abs(sinusoid.evaluate(samples.times) - displacements) > tolerance
    outliers = np.flatnonzero(np.convolve(is_outlier, np.ones(3), "same") > 1)
    middle = samples.times.searchsorted(sinusoid.origin)
    first, stop = outliers[outliers < middle].max(initial=-1) + 1, outliers[outliers > middle].min(initial=len(samples))
    return int(first), int(stop - 1)


def _find_release_time(samples: Samples, sinusoid: _DampedSinusoid, start: float, period: float) -> float:
    """Returns the release: the extremum just after `start`, if the clip shows the object held before it."""
    delay = -float(sinusoid.compute_phase(np.array(start))) % math.pi / sinusoid.frequency
    return start + delay if start > samples.times[0] and delay < period / 4 else start
