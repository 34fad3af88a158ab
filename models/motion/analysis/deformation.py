"""The `deformation` kind: a wobble, a sway, a crumple or cloth."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ..animation.poses import Animation
from ..animation.static import create_static_animation
from ..config.nonrigid import DEFORMATION, POINT_TRACKING
from ..lattice import compute_local_mean, sample_image
from ..parameters import SIDE_DIRECTIONS, DeformationParameters, DisplacementField, Side
from ..scene.layout import Scene
from .dynamics import Dynamics
from .periodicity import fit_period
from .point_motion import PointMotion, extract_main_mode, measure_amplitudes


@dataclass(frozen=True, eq=False, kw_only=True)
class Deformation(Dynamics[DeformationParameters]):
    kind: ClassVar[str] = "deformation"
    field: DisplacementField

    @classmethod
    def fit(cls, motion: PointMotion, is_free: bool = False) -> Self:
        """With `is_free`, another model explains the rigid motion, so only what that leaves is kept."""
        displacements, fixed_side = (motion.deformations, None) if is_free else _separate_motion(motion)
        amplitudes = measure_amplitudes(displacements[:, motion.is_on_object])
        amplitude = max(float(amplitudes.max()), 1e-6)
        first = 0 if is_free else max(int(np.argmax(amplitudes > DEFORMATION.onset_ratio * amplitude)) - 1, 0)
        times, displacements = motion.times[first:], displacements[first:] - displacements[first]
        period, damping = fit_period(times, extract_main_mode(displacements[:, motion.is_interior])) or (None, None)
        return cls(
            parameters=DeformationParameters(float(times[-1] - times[0]), amplitude, period, damping, fixed_side),
            field=_resample_field(motion, times - times[0], displacements / amplitude),
            start=float(times[0]),
            end=float(times[-1]),
            fitted_positions={},
        )

    def animate(self, scene: Scene, times: np.ndarray) -> Animation:
        return create_static_animation(scene, times)

    @property
    def period(self) -> float | None:
        return self.parameters.period

    def extract_time_series(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns times from `start`, and the main mode of the shape at each."""
        return self.field.times, extract_main_mode(self.field.displacements)

    def format_parameters(self) -> list[str]:
        parameters = self.parameters
        lines = [f"Deformation: up to {parameters.amplitude:.2f} diameters"]
        if parameters.fixed_side:
            lines.append(f"Fixed side: {parameters.fixed_side}")
        if parameters.period is not None:
            lines += [f"Period: {parameters.period:.3f} s", f"Damping: {parameters.damping:.2f}/s"]
        return lines

    def format_facts(self) -> list[str]:
        parameters = self.parameters
        facts = [f"The object is flexible: parts of it move by up to {parameters.amplitude:.0%} of its own size."]
        if parameters.fixed_side:
            facts.append(f"Its {parameters.fixed_side} side is held in place.")
        if parameters.period is not None and parameters.damping is not None:
            retained = math.exp(-parameters.damping * parameters.period)
            facts.append(
                f"Its shape repeats every {parameters.period:.2f} seconds, with {retained:.0%} of the amplitude."
            )
        return facts


def _separate_motion(motion: PointMotion) -> tuple[np.ndarray, Side | None]:
    """Returns the displacements that count as deformation, and the fixed side.

    An object with a fixed part bends as a whole, so its rigid motion counts too. So does that of a flower's head,
    whose stem is too thin to track: it is spread as the bending of a beam. A free object's rigid motion is dropped.
    """
    displacements = motion.positions - motion.positions[0]
    if (fixed_part := motion.find_fixed_part()) is not None:
        is_central = np.linalg.norm(fixed_part) < DEFORMATION.min_fixed_offset
        return displacements, None if is_central else _find_nearest_side(fixed_part)
    pivot = motion.find_pivot()
    if pivot is None or fit_period(motion.times, extract_main_mode(motion.centroids)) is None:
        return motion.deformations, None
    side = _find_nearest_side(pivot)
    distances = -motion.positions[0] @ SIDE_DIRECTIONS[side]
    own = distances[motion.is_on_object]
    return displacements * ((distances - own.min()) / np.ptp(own)).clip(min=0)[..., None] ** 2, side


def _find_nearest_side(offset: np.ndarray) -> Side:
    return max(SIDE_DIRECTIONS, key=lambda side: float(offset @ SIDE_DIRECTIONS[side]))


def _resample_field(motion: PointMotion, times: np.ndarray, displacements: np.ndarray) -> DisplacementField:
    """Points off the object take their neighbours' displacement, so that a subject of any shape is covered."""
    cells = np.argwhere(motion.is_on_object)[:, ::-1] + 0.5
    steps = np.linspace(cells.min(0), cells.max(0), DEFORMATION.field_side)
    nodes = np.stack(np.meshgrid(*steps.T), -1)
    filled = (compute_local_mean(each, motion.is_on_object, POINT_TRACKING.smoothing_sigma) for each in displacements)
    cell_size = np.linalg.norm(motion.positions[0, 0, 1] - motion.positions[0, 0, 0])
    width, height = ((np.ptp(cells, axis=0) + 1) * cell_size).tolist()
    return DisplacementField(times, np.stack([sample_image(each, nodes) for each in filled]), (width, height))
