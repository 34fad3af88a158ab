"""The `surface` kind: sliding or rolling along a straight line."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ..animation.poses import Animation
from ..animation.surface import simulate_surface_motion
from ..config import ANALYSIS
from ..parameters import SurfaceParameters
from ..scene.layout import Scene
from .arcs import Arc, find_arcs, fit_arc
from .dynamics import Dynamics, project_on_principal_axis
from .samples import Samples


@dataclass(frozen=True, eq=False, kw_only=True)
class Surface(Dynamics[SurfaceParameters]):
    kind: ClassVar[str] = "surface"

    @classmethod
    def fit(cls, objects: Sequence[Samples]) -> Self | None:
        samples = objects[0]
        arcs = find_arcs(samples)
        arc = _trim_stationary_samples(samples, arcs[0]) if arcs else None
        if not arc:
            return None
        times, positions = samples.times[arc.indices], samples.positions[arc.indices]
        start, end, centre = float(times[0]), float(times[-1]), positions.mean(0)
        direction = np.linalg.svd(positions - centre, full_matrices=False)[2][0]
        direction *= np.sign((positions[len(positions) // 2] - positions[0]) @ direction)
        speed, acceleration = float(arc.compute_velocity(start) @ direction), float(arc.acceleration @ direction)
        distances = (arc.compute_position(times) - centre) @ direction
        is_accelerated = abs(acceleration) * (end - start) ** 2 / 8 > ANALYSIS.max_relative_error * np.ptp(distances)
        is_falling = is_accelerated and abs(math.atan2(*(direction * acceleration))) < ANALYSIS.max_gravity_tilt
        reverses = distances.max() - distances[-1] > ANALYSIS.max_relative_error * np.ptp(distances)
        deviation = abs((positions - centre) @ [direction[1], -direction[0]]).mean()
        is_bent = deviation > 2 * ANALYSIS.perspective_error * np.ptp(distances) + ANALYSIS.position_noise / 2
        if is_falling or reverses or is_bent:
            return None
        fitted = np.full((len(samples), 2), np.nan)
        fitted[arc.indices] = centre + np.outer(distances, direction)
        spin = samples.measure_spin(start, end)
        if spin is None:  # a round object that runs down a slope rolls, even if no texture shows it
            rolls = samples.is_round and acceleration > 0 and direction[1] > ANALYSIS.max_relative_error
        else:
            rolls = abs(spin) / 2 * (end - start) > ANALYSIS.min_rolling_ratio * np.ptp(distances)
        parameters = SurfaceParameters(
            duration=end - start,
            direction=(float(direction[0]), float(direction[1])),
            speed=max(speed, 0.0),
            acceleration=acceleration,
            spin=spin,
            rolls=bool(rolls),
        )
        return cls(parameters=parameters, start=start, end=end, fitted_positions={0: fitted})

    def animate(self, scene: Scene, times: np.ndarray) -> Animation:
        return simulate_surface_motion(self.parameters, scene, times)

    def extract_signal(self, paths: Sequence[np.ndarray]) -> np.ndarray:
        return project_on_principal_axis(paths[0])

    def format_parameters(self) -> list[str]:
        parameters = self.parameters
        return [
            f"Speed: {parameters.speed:.1f} diameters/s at the start",
            f"Acceleration: {parameters.acceleration:z.1f} diameters/s²",
            *(["It rolls."] if parameters.rolls else []),
        ]

    def format_facts(self) -> list[str]:
        parameters = self.parameters
        change = parameters.acceleration * parameters.duration
        pace = "speeds up" if change > 0 else "slows down"
        if abs(change) < ANALYSIS.min_velocity_jump * parameters.speed:
            pace = "keeps its speed"
        return [f"It {'rolls' if parameters.rolls else 'moves'} along a surface in a straight line, and {pace}."]


def _trim_stationary_samples(samples: Samples, arc: Arc) -> Arc | None:
    """Returns `arc` fitted again without the samples in which the object has not started or has stopped."""
    span = samples.select(arc.indices).find_moving_span()
    first, last = samples.times.searchsorted(span).tolist()
    return max(filter(None, (fit_arc(samples, first, last), fit_arc(samples, last, first))), key=len, default=None)
