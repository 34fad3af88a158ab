"""Finds the period and damping of a signal that may have as few as three samples in a cycle."""

import numpy as np
from scipy.optimize import least_squares

from ..config.nonrigid import DEFORMATION


def fit_period(times: np.ndarray, signal: np.ndarray) -> tuple[float, float] | None:
    """Returns the period in seconds and the damping in 1/s, or None unless a damped sinusoid explains `signal`."""
    deviations = abs(signal - np.median(signal))
    first = int(np.argmax(deviations >= deviations.max() / 2))  # skips the time before the release
    times, signal = times[first:] - times[first], signal[first:]
    if len(times) < DEFORMATION.min_periodic_samples:
        return None
    duration, max_frequency = times[-1], 1 / (2.5 * np.median(np.diff(times)))

    def compute_residuals(parameters: np.ndarray, has_wave: bool = True) -> np.ndarray:
        frequency, damping = parameters
        wave = np.exp((2j * np.pi * frequency - damping) * times) * has_wave
        design = np.stack([np.ones_like(times), times, wave.real, wave.imag], 1)
        return np.asarray(design @ np.linalg.lstsq(design, signal, rcond=None)[0] - signal)

    frequencies = np.arange(1 / duration, max_frequency, 1 / (4 * duration))
    initial = min(
        (np.array([frequency, 1 / duration]) for frequency in frequencies),
        key=lambda parameters: np.linalg.norm(compute_residuals(parameters)),
    )
    solution = least_squares(compute_residuals, initial, bounds=([0, -1 / duration], [max_frequency, max_frequency]))
    frequency, damping = solution.x.tolist()
    unexplained = np.sum(solution.fun**2) / (np.sum(compute_residuals(solution.x, has_wave=False) ** 2) + 1e-12)
    is_periodic = frequency * duration >= DEFORMATION.min_cycles and damping < DEFORMATION.max_decrement * frequency
    return (1 / frequency, max(damping, 0.0)) if is_periodic and unexplained < DEFORMATION.max_period_error else None
