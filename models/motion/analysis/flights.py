"""Segments a path into consecutive free flights, and finds the contacts between them."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.signal import find_peaks

from ..config import ANALYSIS
from .arcs import Arc, find_arcs, fit_arc
from .samples import Samples

MAX_SKIPPED_SAMPLES = 2
"""Between two flights, because a frame that is exposed across the contact lies on neither."""


@dataclass(frozen=True, eq=False)
class FlightSequence:
    flights: list[Arc]
    contacts: list[float]
    """Where consecutive flights intersect, followed by the last one's landing if that is seen."""
    start: float
    approach: list[Arc]
    """The flight before the deflection with which the sequence starts, if there is one."""


def compute_apex(flight: Arc) -> tuple[float, float]:
    """Returns the time and the y of the highest point of `flight`'s parabola."""
    time = float(flight.time - flight.velocity[1] / flight.acceleration[1])
    return time, float(flight.compute_position(time)[1])


def compute_fall_time(flight: Arc, y: float) -> float:
    """Returns how long `flight` takes from its apex down to `y`."""
    return math.sqrt(2 * max(y - compute_apex(flight)[1], 0) / flight.acceleration[1])


def find_parabolic_segments(samples: Samples) -> FlightSequence | None:
    """Returns the main sequence of flights, or None if no part of the path is a free fall.

    It has the most kinetic energy, unless that one is a lone flight that a hoop or a wall deflects into a bounce.
    """
    sequences: list[list[Arc]] = []
    is_used = np.zeros(len(samples), bool)
    for arc in find_arcs(samples):
        if is_used[arc.indices].mean() <= 0.5 and _is_free_fall(samples, arc):
            sequences.append(_extend_flights(samples, _extend_flights(samples, [arc], 1), -1))
            is_used[sequences[-1][0].first : sequences[-1][-1].last + 1] = True
    if not sequences:
        return None
    best = max(sequences, key=lambda flights: samples.energies[flights[0].first : flights[-1].last + 1].sum())
    approach = []
    for flights in sequences:
        gravity_error = abs(flights[0].acceleration[1] / best[0].acceleration[1] - 1)
        is_next = flights is not best and abs(flights[0].first - best[0].last) <= 2 * MAX_SKIPPED_SAMPLES
        if len(best) == 1 < len(flights) and is_next and gravity_error < 3 * ANALYSIS.gravity_spread:
            approach, best = best, flights
    best[0], start = _find_release(samples, best)
    contacts = [_find_intersection_time(samples, before, after) for before, after in pairwise(best)]
    landing = _find_landing(samples, best[-1], contacts[-1] if contacts else None)
    return FlightSequence(best, [time for time in (*contacts, landing) if time is not None], start, approach)


def _is_free_fall(samples: Samples, arc: Arc) -> bool:
    """The acceleration points down, and bends the path by much more than the samples' errors."""
    duration = samples.times[arc.last] - samples.times[arc.first]
    sag = arc.acceleration[1] * duration**2 / 8
    is_vertical = abs(math.atan2(*arc.acceleration)) < ANALYSIS.max_gravity_tilt
    return is_vertical and bool(sag > 2 * np.median(samples.errors[arc.indices]))


def _get_gravity_prior(flights: list[Arc]) -> tuple[np.ndarray, float]:
    """Returns the acceleration of the longest of `flights`, and its standard deviation for a neighbouring flight."""
    gravity = float(max(flights, key=len).acceleration[1])
    return np.array([0, gravity]), gravity * ANALYSIS.gravity_spread


def _extend_flights(samples: Samples, flights: list[Arc], direction: int) -> list[Arc]:
    """Adds the flights after (`direction` 1) or before (-1) `flights` that follow from a contact."""
    flights, (lows, _) = flights[::direction], find_peaks(samples.positions[:, 1], prominence=ANALYSIS.position_noise)
    while True:
        current = flights[-1]
        prior = _get_gravity_prior(flights[-3:])
        edge, limit = (current.last, len(samples) - 1) if direction > 0 else (current.first, 0)
        anchors = [edge + direction * skip for skip in range(MAX_SKIPPED_SAMPLES + 2)]
        next_low = next((int(low) for low in lows[::direction] if (low - anchors[-1]) * direction > 0), limit)
        arcs = [
            fit_arc(samples, anchor, end, *prior)
            for anchor in anchors
            for end in (limit, anchor + direction, next_low)  # the longest arc may span two small bounces
            if min(anchor, end) >= 0 and max(anchor, end) < len(samples)
        ]
        rebounds = [arc for arc in arcs if arc and _is_adjacent_flight(samples, current, arc, direction)]
        if direction > 0 and len(flights) > 1:
            rebounds = [arc for arc in rebounds if len(arc) > 3 or _is_consistent(samples, [*flights[-2:], arc])]
        if not rebounds:
            return flights[::direction]
        flights.append(max(rebounds, key=lambda arc: (arc.last if direction > 0 else -arc.first, len(arc))))


def _is_adjacent_flight(samples: Samples, current: Arc, candidate: Arc, direction: int) -> bool:
    """Returns whether a contact joins `candidate` to `current`, which it follows (`direction` 1) or precedes (-1)."""
    before, after = [current, candidate][::direction]
    contact = _find_intersection_time(samples, before, after)
    if contact is None:
        return False
    impact_speed, rebound_speed = before.compute_velocity(contact)[1], -after.compute_velocity(contact)[1]
    is_passive = rebound_speed < ANALYSIS.max_passive_ratio * impact_speed
    if min(impact_speed, rebound_speed) <= 0 or not (is_passive or min(len(before), len(after)) > 2):
        return False
    blur = samples.timing_noise * np.hypot(*before.compute_velocity(contact)) * samples.frame_interval
    gap = before.compute_position(contact)[0] - after.compute_position(contact)[0]
    if abs(gap) > 3 * np.hypot(2 * ANALYSIS.position_noise, blur):
        return False
    skipped = samples.select(slice(before.last + 1, after.first))
    expected = np.minimum(*(arc.compute_position(skipped.times)[:, 1] for arc in (before, after)))
    if (abs(skipped.positions[:, 1] - expected) > 3 * np.hypot(ANALYSIS.position_noise, blur * (len(after) > 3))).any():
        return False
    # A few samples of an object at rest fit a tiny flight too, so the samples themselves must show a height.
    y = samples.positions[:, 1]
    lowest = y[min(before.last, after.first) : max(before.last, after.first) + 1].max()
    if direction > 0:
        landing = y[after.last : after.last + 2].max()
        is_on_level = landing < after.compute_position(contact)[1] + 3 * ANALYSIS.position_noise
        heights = [max(lowest, landing if is_on_level else lowest) - y[after.indices].min()]
    else:
        heights = [lowest - y[arc.indices].min() for arc in (before, after)]
    return bool(min(heights) > 3 * ANALYSIS.position_noise)


def _is_consistent(samples: Samples, flights: list[Arc]) -> bool:
    """Returns whether the two contacts between three `flights` are at one height, and the last two share gravity."""
    first, second = (
        before.compute_position(_find_intersection_time(samples, before, after) or 0.0)[1]
        for before, after in pairwise(flights)
    )
    gravity_ratio = flights[2].acceleration[1] / flights[1].acceleration[1]
    return bool(abs(second - first) < 4 * ANALYSIS.position_noise and abs(gravity_ratio - 1) < ANALYSIS.gravity_spread)


def _find_intersection_time(samples: Samples, before: Arc, after: Arc) -> float | None:
    """Returns when `before` falls through `after`, if that is near where their samples meet."""
    first, last = sorted(samples.times[[before.last, after.first]])
    # In slow motion, an arc stays within the position noise for several frames beyond its contact.
    speed = abs(before.compute_velocity(first)[1]) + 1e-9
    margin = np.clip(
        2 * ANALYSIS.position_noise / speed, samples.frame_interval, len(after) * samples.frame_interval / 2
    )
    times = np.linspace(first - margin, last + margin, 65)
    depths = before.compute_position(times)[:, 1] - after.compute_position(times)[:, 1]
    return float(np.interp(0, np.maximum.accumulate(depths), times)) if depths[0] < 0 < depths[-1] else None


def _find_release(samples: Samples, flights: list[Arc]) -> tuple[Arc, float]:
    """Returns the first flight and its start. An object that is let go from rest starts at the parabola's apex."""
    flight = flights[0]
    y, tolerance = samples.positions[:, 1], 3 * ANALYSIS.position_noise
    if y[flight.first] - y[flight.indices].min() > tolerance + ANALYSIS.perspective_error * np.ptp(y[flight.indices]):
        return flight, float(samples.times[flight.first])
    # Samples in which the object is still held would flatten the parabola.
    while samples.times[flight.first] < compute_apex(flight)[0]:
        prior = _get_gravity_prior(flights[1:2] or [flight])
        shorter = fit_arc(samples, flight.last, flight.first + 1, *prior)
        if not shorter or len(shorter) < 3:
            break
        flight = shorter
    apex_time, apex_y = compute_apex(flight)
    if flight.first and abs(y[flight.first - 1] - apex_y) < tolerance:
        return flight, max(apex_time, float(samples.times[flight.first - 1]))
    return flight, float(samples.times[flight.first])


def _find_landing(samples: Samples, flight: Arc, last_contact: float | None) -> float | None:
    """Returns when `flight` ends on a surface: the following samples stay above where it would have gone on to."""
    following = samples.select(slice(flight.last + 1, flight.last + 2 + MAX_SKIPPED_SAMPLES))
    if len(following) < 2 or flight.compute_velocity(samples.times[flight.last])[1] < 0:
        return None
    level = max(following.positions[:, 1].max(), samples.positions[flight.last, 1])
    if last_contact is not None:
        level = max(level, flight.compute_position(last_contact)[1])
    landing = compute_apex(flight)[0] + compute_fall_time(flight, level)
    impact_step = flight.compute_velocity(landing)[1] * samples.frame_interval
    has_stopped = np.diff(following.positions[-2:, 1])[0] < ANALYSIS.min_velocity_jump * impact_step
    return landing if has_stopped and landing <= following.times[1] else None
