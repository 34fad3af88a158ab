"""The `ballistic` kind: a drop, throw, bounce or tumble."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ..animation.flight import simulate_flight
from ..animation.poses import Animation
from ..config import ANALYSIS
from ..parameters import BallisticParameters
from ..scene.layout import Scene
from .arcs import Arc, evaluate_arcs, fit_arc
from .dynamics import Dynamics
from .flights import FlightSequence, compute_apex, compute_fall_time, find_parabolic_segments
from .samples import Samples
from .squash import measure_squash


@dataclass(frozen=True)
class _Rebound:
    time: float
    """Halfway between touching the surface and leaving it."""
    speed: float
    speed_ratio: float | None
    """The rebound's speed over the impact's, if the frames show enough of both flights."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Ballistic(Dynamics[BallisticParameters]):
    kind: ClassVar[str] = "ballistic"
    gravity_tilt: float
    """The angle between the acceleration and the vertical, in radians."""
    shows_contact: bool
    """Whether a frame shows the object on the surface at one of its first contacts."""

    @classmethod
    def fit(cls, objects: Sequence[Samples]) -> Self | None:
        samples = objects[0]
        squash = measure_squash(samples)
        rigid = samples.select(squash == 0)  # a flattened object is on no flight
        sequence = find_parabolic_segments(rigid)
        if not sequence:
            return None
        if not sequence.contacts and not _is_clear_arc(rigid, sequence.flights[0]):
            return None
        flights, start = sequence.flights, sequence.start
        rebounds = [_measure_rebound(samples, squash, sequence, index) for index in range(len(flights) - 1)]
        contacts = (*(rebound.time for rebound in rebounds), *sequence.contacts[len(rebounds) :])
        arcs = flights + (_fit_run_out(rigid, flights[-1]) if len(contacts) == len(flights) else [])
        end = float(max([rigid.times[arcs[-1].last], *contacts]))

        fitted = samples.positions.copy()
        fitted[squash == 0] = evaluate_arcs(rigid, sequence.approach + arcs)
        for index in np.flatnonzero(np.isnan(fitted[:, 0]) & (samples.times > start) & (samples.times < end)):
            flight = flights[min(int(np.searchsorted(contacts, samples.times[index])), len(flights) - 1)]
            fitted[index] = flight.compute_position(samples.times[index])
        acceleration = np.average(
            [each.acceleration for each in flights[:3]], 0, [len(each) ** 2 for each in flights[:3]]
        )
        launch_x, launch_y = flights[0].compute_velocity(start).tolist()
        parameters = BallisticParameters(
            duration=end - start,
            gravity=float(acceleration[1]),
            launch_velocity=(launch_x, launch_y),
            contact_times=tuple(time - start for time in contacts),
            rebound_speeds=tuple(rebound.speed for rebound in rebounds),
            restitution=_estimate_restitution(rebounds),
            friction=_estimate_friction(sequence),
            spin=samples.measure_spin(start, contacts[0] if contacts else end),
            squash=float(squash.max()) if contacts else 0.0,
        )
        return cls(
            parameters=parameters,
            start=start,
            end=end,
            contacts=contacts,
            fitted_positions={0: fitted},
            gravity_tilt=float(abs(np.arctan2(*acceleration))),
            shows_contact=_is_contact_visible(samples, sequence),
        )

    def animate(self, scene: Scene, times: np.ndarray) -> Animation:
        return simulate_flight(self.parameters, scene, times)

    @property
    def restitution(self) -> float | None:
        return self.parameters.restitution

    @property
    def squash(self) -> float | None:
        return self.parameters.squash if self.parameters.squash or self.shows_contact else None

    def list_onsets(self) -> list[float]:
        """A subject may start at the apex, or with the first rebound if it rests on a surface."""
        rise_time = max(-self.parameters.launch_velocity[1] / self.parameters.gravity, 0)
        return [self.start, self.start + rise_time, *self.contacts[:1]]

    def extract_signal(self, paths: Sequence[np.ndarray]) -> np.ndarray:
        return paths[0] * [0, 1]

    def format_parameters(self) -> list[str]:
        lines = [f"Gravity: {self.parameters.gravity:.1f} diameters/s²"]
        if self.restitution is not None:
            lines.append(f"Restitution: {self.restitution:.2f}")
        elif len(self.parameters.rebound_speeds) > 1:
            lines.append("Restitution: none, because the rebounds are driven or too brief to measure")
        else:
            lines.append("Restitution: no rebound to measure")
        if self.parameters.friction is not None:
            lines.append(f"Friction: at least {self.parameters.friction:.2f}")
        if self.squash is not None:
            lines.append(f"Squash: {self.squash:.0%}" if self.squash else "Squash: none seen")
        return lines

    def format_facts(self) -> list[str]:
        facts = ["It is in free flight."]
        if self.restitution is not None:
            facts.append(f"Each rebound reaches about {self.restitution**2:.0%} of the height before it.")
        if self.squash:
            facts.append(f"On impact it flattens by {self.squash:.0%} of its thickness.")
        elif self.squash is not None:
            facts.append("It is not seen to deform.")
        return facts


def _is_clear_arc(samples: Samples, flight: Arc) -> bool:
    """Returns whether a lone `flight` is larger than a hand's gesture, and more curved than a glide."""
    width, height = np.ptp(samples.positions[flight.indices], axis=0)
    sag = flight.acceleration[1] * np.ptp(samples.times[flight.indices]) ** 2 / 8
    return bool(height > 0.5 and sag > ANALYSIS.max_relative_error / 2 * np.hypot(width, height))


def _measure_rebound(samples: Samples, squash: np.ndarray, sequence: FlightSequence, index: int) -> _Rebound:
    before, after = sequence.flights[index : index + 2]
    level = float(before.compute_position(sequence.contacts[index])[1])
    if squash.any():  # a soft object's flights intersect below the level at which it touches
        flattened = np.flatnonzero(squash)
        nearest = flattened[abs(samples.times[flattened] - sequence.contacts[index]).argmin()]
        level = min(level, samples.positions[nearest, 1] - squash[nearest] / 2)
    (before_time, before_y), (after_time, after_y) = compute_apex(before), compute_apex(after)
    rise_time = compute_fall_time(after, level)
    fall, rise = level - before_y, level - after_y
    is_contact_seen = abs(samples.times - sequence.contacts[index]).min() < samples.frame_interval
    is_measurable = (
        min(len(before), len(after)) > 2
        and fall > 0
        and rise > (1 if index else 3 * ANALYSIS.position_noise)
        and (not index or is_contact_seen)
        and samples.times[-1] > after_time - rise_time / 2
    )
    return _Rebound(
        time=(before_time + compute_fall_time(before, level) + after_time - rise_time) / 2,
        speed=float(rise_time * after.acceleration[1]),
        speed_ratio=float(np.sqrt(rise / fall)) if is_measurable else None,
    )


def _estimate_restitution(rebounds: list[_Rebound]) -> float | None:
    ratios = [rebound.speed_ratio for rebound in rebounds if rebound.speed_ratio is not None]
    ratios = ratios[: ANALYSIS.restitution_rebounds]
    is_passive = ratios and max(ratios) < ANALYSIS.max_passive_ratio and np.ptp(ratios) < ANALYSIS.max_restitution_range
    return min(float(np.mean(ratios)), 1.0) if is_passive else None


def _estimate_friction(sequence: FlightSequence) -> float | None:
    """Returns the tangential over the normal impulse of the first contact, if the object skids into it."""
    if len(sequence.flights) < 2:
        return None
    before, after = (flight.compute_velocity(sequence.contacts[0]) for flight in sequence.flights[:2])
    tangential, normal = (before[0] - after[0]) * np.sign(before[0]), before[1] - after[1]
    is_oblique = abs(before[0]) > ANALYSIS.min_velocity_jump * before[1]
    return float(tangential / normal) if is_oblique and 0 < tangential < abs(before[0]) else None


def _fit_run_out(samples: Samples, last_flight: Arc) -> list[Arc]:
    """Returns the arc on which the object rolls or slides on after landing, if it does."""
    arc = fit_arc(samples, min(last_flight.last + 1, len(samples) - 1), len(samples) - 1)
    if not arc:
        return []
    _, stop_time = samples.select(arc.indices).find_moving_span()
    width, height = np.ptp(samples.positions[arc.indices], axis=0)
    arc = fit_arc(samples, arc.first, int(samples.times.searchsorted(stop_time)))
    return [arc] if arc and width > max(height, 1) else []


def _is_contact_visible(samples: Samples, sequence: FlightSequence) -> bool:
    return any(
        np.linalg.norm(samples.positions - flight.compute_position(contact), axis=1)[
            abs(samples.times - contact) < samples.frame_interval
        ].min(initial=np.inf)
        < 4 * ANALYSIS.position_noise
        for flight, contact in zip(sequence.flights, sequence.contacts[: ANALYSIS.restitution_rebounds], strict=False)
    )
