"""Fits every kind of motion, and selects the one with the smallest residual."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..config import ANALYSIS
from .ballistic import Ballistic
from .collision import Collision
from .dynamics import Dynamics
from .oscillation import Oscillation
from .playback import undo_slow_motion
from .samples import Samples
from .surface import Surface
from .trajectory import Replay

RIGID_FITS: tuple[Callable[[Sequence[Samples]], Dynamics[Any] | None], ...] = (
    Collision.fit,
    Oscillation.fit,
    Ballistic.fit,
    Surface.fit,
)
"""Each returns its best fit to the objects, whose first is the main one, or None if its model does not apply."""
SIDEWAYS_ROTATIONS = {"right": np.array([[0, -1], [1, 0]]), "left": np.array([[0, 1], [-1, 0]])}
"""For a clip in which things fall towards that side, the rotation that makes them fall down."""


@dataclass(frozen=True, eq=False)
class Analysis:
    dynamics: Dynamics[Any]
    objects: Sequence[Samples]
    """As they were fitted: upright, and in real time."""
    notes: tuple[str, ...] = ()

    def compute_residuals(self, index: int) -> np.ndarray:
        """Returns each sample's distance from the model as a fraction of the path's extent, or NaN."""
        samples = self.objects[index]
        return (
            np.linalg.norm(self.dynamics.fitted_positions.get(index, np.nan) - samples.positions, axis=1)
            / samples.extent
        )

    @property
    def residual(self) -> float | None:
        """The RMS distance of the tracked positions from the model, in diameters. None if there is no model."""
        distances = [
            self.compute_residuals(index) * self.objects[index].extent for index in self.dynamics.fitted_positions
        ]
        return float(np.sqrt(np.nanmean(np.concatenate(distances) ** 2))) if distances else None

    @property
    def is_acceptable(self) -> bool:
        """Whether the model stays on the tracked positions, and explains most of the motion.

        A model of several objects needs less of each, since it also explains how they interact.
        """
        explained, total = 0.0, 0.0
        for index in self.dynamics.fitted_positions:
            samples, residuals = self.objects[index], self.compute_residuals(index)
            energies, is_explained = samples.energies * samples.extent, np.isfinite(residuals)
            error = np.sqrt(np.average(residuals[is_explained] ** 2, weights=energies[is_explained]))
            if error > ANALYSIS.max_relative_error + ANALYSIS.position_noise / samples.extent:
                return False
            explained, total = explained + energies[is_explained].sum(), total + energies.sum()
        return explained * len(self.dynamics.fitted_positions) >= ANALYSIS.min_explained_fraction * total

    def compute_cost(self, indices: set[int]) -> float:
        """Returns the robust loss of those objects' residuals, weighted by kinetic energy.

        An unexplained sample counts as a large residual, so models that cover different spans are comparable.
        """
        costs, weights = [], []
        for index in indices:
            residuals = np.nan_to_num(self.compute_residuals(index), nan=1.0) / (ANALYSIS.max_relative_error / 2)
            costs.append(self.objects[index].energies @ (residuals**2 / (1 + residuals**2)))
            weights.append(self.objects[index].energies @ self.objects[index].speeds + 1e-9)
        return float(np.average(costs, weights=weights))


def analyze_motion(objects: Sequence[Samples]) -> Analysis:
    """Returns the best model of `objects`, whose first is the main one, or a replay of its path if none fits."""
    variants = [[replace(samples, timing_noise=noise) for samples in objects] for noise in ANALYSIS.timing_noises]
    fits = [Analysis(dynamics, variant) for fit in RIGID_FITS for variant in variants if (dynamics := fit(variant))]
    fits += [fit for variant in variants for fit in (*_fit_sideways(variant), *_fit_slow_motion(variant))]
    fits = [fit for fit in fits if fit.is_acceptable]
    indices = {index for fit in fits for index in fit.dynamics.fitted_positions}
    if not fits:
        return Analysis(Replay.fit(objects), objects)
    costs = np.array([fit.compute_cost(indices) for fit in fits])
    # Of fits that are equally good, the first needs the fewest assumptions.
    return fits[int(np.argmax(costs <= costs.min() + ANALYSIS.cost_tolerance))]


def _fit_sideways(objects: Sequence[Samples]) -> list[Analysis]:
    """A phone that is held on its side may not tag the clip. Only repeated bounces overrule the frame's down."""
    fits = []
    for side, rotation in SIDEWAYS_ROTATIONS.items():
        rotated = [samples.rotate(rotation) for samples in objects]
        dynamics = Ballistic.fit(rotated)
        if not dynamics or dynamics.gravity_tilt > ANALYSIS.max_gravity_tilt / 3:  # a slope, or a pendulum at a wall
            continue
        if len(dynamics.contacts) > 1 and dynamics.restitution is not None:
            note = f"The object falls to the {side} of the frame, so that is taken as down."
            fits.append(Analysis(dynamics, rotated, (note,)))
    return fits


def _fit_slow_motion(objects: Sequence[Samples]) -> list[Analysis]:
    retimed = undo_slow_motion(objects[0])
    dynamics = Ballistic.fit([retimed]) if retimed else None
    if not retimed or not dynamics or len(dynamics.contacts) < 2 or dynamics.restitution is None:
        return []
    note = "A part of the clip is in slow motion. The parameters and the guide are in real time."
    return [Analysis(dynamics, [retimed, *objects[1:]], (note,))]
