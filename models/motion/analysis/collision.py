"""The `collision` kind: two objects that strike each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar, Self

import numpy as np
from scipy.signal import find_peaks

from ..animation.collision import simulate_collision
from ..animation.poses import Animation
from ..config import ANALYSIS
from ..parameters import CollisionParameters, Vector
from ..scene.layout import Scene
from .arcs import Arc, evaluate_arcs, fit_arc
from .dynamics import Dynamics
from .impacts import Impact, fit_impact
from .samples import Samples


@dataclass(frozen=True, eq=False)
class _Contact:
    indices: tuple[int, int]
    """Of the striker and the struck object."""
    impacts: tuple[Impact, Impact]
    normal: np.ndarray
    """The unit vector from the striker's centre to the struck object's."""

    @property
    def time(self) -> float:
        return float(np.average([impact.time for impact in self.impacts], weights=self.impulses))

    @property
    def impulses(self) -> list[float]:
        """Each object's change of speed."""
        return [float(np.hypot(*impact.velocity_change)) for impact in self.impacts]


@dataclass(frozen=True, eq=False, kw_only=True)
class Collision(Dynamics[CollisionParameters]):
    kind: ClassVar[str] = "collision"

    @classmethod
    def fit(cls, objects: Sequence[Samples]) -> Self | None:
        contacts = [
            contact for pair in combinations(range(len(objects)), 2) for contact in _find_contacts(objects, pair)
        ]
        strongest = max((sum(contact.impulses) for contact in contacts), default=0)
        contacts = sorted((each for each in contacts if 2 * sum(each.impulses) > strongest), key=lambda each: each.time)
        if not contacts:
            return None
        first = contacts[0]
        arcs = {
            index: [
                arc
                for each in contacts
                if index in each.indices
                for arc in _fit_adjacent_arcs(samples, each.time)
                if arc
            ]
            for index, samples in enumerate(objects)
        }
        spans = [objects[index].times[[arc.first, arc.last]] for index in first.indices for arc in arcs[index]]
        moving_start, moving_end = np.transpose([objects[index].find_moving_span() for index in first.indices])
        if not spans:
            return None
        start = float(max(spans[0][0], moving_start.min()))
        end = float(min(np.max(spans), moving_end.max()))

        before, after = np.stack([(impact.velocity_before, impact.velocity_after) for impact in first.impacts], 1)
        approach, separation = (before[0] - before[1]) @ first.normal, (after[1] - after[0]) @ first.normal
        striker_change, struck_change = (after - before) @ first.normal
        is_passive = separation < ANALYSIS.max_passive_ratio * approach
        parameters = CollisionParameters(
            duration=end - start,
            contact_time=first.time - start,
            velocities_before=(_to_vector(before[0]), _to_vector(before[1])),
            velocities_after=(_to_vector(after[0]), _to_vector(after[1])),
            restitution=float(np.clip(separation / approach, 0, 1)) if is_passive else None,
            mass_ratio=float(-striker_change / struck_change) if striker_change < 0 < struck_change else None,
        )
        return cls(
            parameters=parameters,
            start=min(start, first.time),
            end=end,
            contacts=tuple(contact.time for contact in contacts),
            fitted_positions={index: evaluate_arcs(objects[index], arcs[index]) for index in arcs if arcs[index]},
        )

    def animate(self, scene: Scene, times: np.ndarray) -> Animation:
        return simulate_collision(self.parameters, scene, times)

    @property
    def restitution(self) -> float | None:
        return self.parameters.restitution

    def extract_signal(self, paths: Sequence[np.ndarray]) -> np.ndarray:
        """Returns the distance between the first two objects, or the only one's path."""
        return np.outer(np.linalg.norm(paths[1] - paths[0], axis=1), [0, 1]) if len(paths) > 1 else paths[0] * [1, 0]

    def format_parameters(self) -> list[str]:
        restitution = "none, because the objects gain speed" if self.restitution is None else f"{self.restitution:.2f}"
        mass_ratio = self.parameters.mass_ratio
        masses = [] if mass_ratio is None else [f"Mass ratio: {mass_ratio:.2f} (struck over striker)"]
        return [f"Restitution: {restitution}", *masses]

    def format_facts(self) -> list[str]:
        speed = np.hypot(*self.parameters.velocities_before[0])
        striker, struck = np.linalg.norm(self.parameters.velocities_after, axis=1) / speed
        return [f"After a collision, the striker has {striker:.0%} of its speed, and the other object {struck:.0%}."]


def _find_contacts(objects: Sequence[Samples], pair: tuple[int, int]) -> list[_Contact]:
    """Returns the moments at which the objects are close and push each other apart."""
    one, other = (objects[index] for index in pair)
    times = np.union1d(one.times, other.times)
    times = times[(times >= max(one.times[0], other.times[0])) & (times <= min(one.times[-1], other.times[-1]))]
    if len(times) < 3:
        return []
    offsets = other.interpolate_positions(times) - one.interpolate_positions(times)
    distances = np.linalg.norm(offsets, axis=1)
    reach = sum(np.median(each.semi_axes[:, 1]) for each in (one, other)) + ANALYSIS.max_contact_gap
    # The distance stops shrinking at a contact, also where the objects stick together.
    rates = np.diff(distances)
    braking = np.append(0, np.diff(rates, append=rates[-1]))
    braking = np.convolve(braking, np.ones(3), "same") * (distances < reach + np.append(abs(rates), 0))
    contacts = []
    for index in find_peaks(braking, height=max(braking.max() / 4, 1e-9), distance=5)[0]:
        first, second = (fit_impact(each, float(times[index])) for each in (one, other))
        if not first or not second:
            continue
        normal = second.position - first.position
        normal /= np.hypot(*normal) + 1e-9
        approach = (first.velocity_before - second.velocity_before) @ normal
        pushes = np.array([-first.velocity_change @ normal, second.velocity_change @ normal])
        is_significant = pushes.sum() * one.frame_interval > ANALYSIS.position_noise / 2
        if (
            approach > 0
            and is_significant
            and pushes.sum() > 2 * ANALYSIS.min_velocity_jump * approach
            and pushes.min() > pushes.sum() / 20
        ):
            if np.hypot(*first.velocity_before) >= np.hypot(*second.velocity_before):
                contacts.append(_Contact(pair, (first, second), normal))
            else:
                contacts.append(_Contact(pair[::-1], (second, first), -normal))
    return contacts


def _fit_adjacent_arcs(samples: Samples, time: float) -> tuple[Arc | None, Arc | None]:
    """Returns the arcs that end and start at `time`."""
    after = int(samples.times.searchsorted(time))
    return fit_arc(samples, max(after - 1, 0), 0), fit_arc(samples, min(after, len(samples) - 1), len(samples) - 1)


def _to_vector(array: np.ndarray) -> Vector:
    return float(array[0]), float(array[1])
