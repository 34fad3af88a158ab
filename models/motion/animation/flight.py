"""Drops, throws and bounces."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..config import ANIMATION
from ..parameters import BallisticParameters
from ..scene.layout import Scene
from .geometry import EPSILON, Placement, fit_scale
from .parabolas import Flights, build_flights
from .poses import Animation, Poses
from .simulation import describe_mirroring, describe_truncation, simulate_plan
from .world import Material

SEARCH_SAMPLE_COUNT = 2000
"""Start times tried for an airborne subject."""


def simulate_flight(parameters: BallisticParameters, scene: Scene, times: np.ndarray) -> Animation:
    """The subject lands on its own surface at the reference's contact times, and keeps its ratios of heights."""
    placement = Placement(scene)
    flights = build_flights(parameters, placement, parameters.duration + times[-1])
    start, y_scale, notes = _choose_start(parameters, flights, placement)
    x = flights.compute_x(start + times) - flights.compute_x(np.array(start))
    x_scale = placement.fit_horizontal_scale(x, y_scale) if placement.pivot is None else 0.0
    if not placement.below and len(flights.peaks) == 1:  # a throw keeps its shape unless that would dwarf it
        y_scale = max(abs(x_scale), ANIMATION.min_scale_ratio * y_scale) if x_scale else y_scale
    elif not placement.below and not placement.shape.is_round:
        # It cannot roll away, so it bounces where the image shows that it has support.
        x_scale = math.copysign(fit_scale(abs(x).max(), np.ptp(placement.shape.base) / 2, abs(x_scale)), x_scale)
    spin = math.copysign(1, x_scale) * (parameters.spin or 0)
    flight = _ScaledFlight(flights, placement, start, x_scale, y_scale, spin, parameters.squash)

    notes += describe_mirroring(x_scale, placement)
    extrapolated_heights = y_scale * flights.compute_heights(start + times[start + times > parameters.duration])
    if extrapolated_heights.max(initial=0) > ANIMATION.min_travel * placement.frame_size.min():
        notes.append("The clip ends before the object is at rest, so its flight is carried on.")
    notes += describe_truncation(parameters.duration - max(start, 0), times)
    material = Material(
        parameters.gravity * max(y_scale, 1),
        friction=max(parameters.friction or 0, ANIMATION.default_friction),
        floor_restitution=parameters.restitution or ANIMATION.default_restitution * (len(flights.peaks) > 1),
    )
    animation = simulate_plan(flight.compute_poses, placement, times, material, notes, flight.release_time)
    return replace(animation, start_time=start)


def _choose_start(
    parameters: BallisticParameters, flights: Flights, placement: Placement
) -> tuple[float, float, list[str]]:
    """Returns the reference's time at frame 0, the pixels in one of its diameters, and notes."""
    if not placement.below:
        is_thrown = flights.compute_heights(np.zeros(1))[0] < flights.peaks[0] / 2 and parameters.launch_velocity[1] < 0
        first = 0 if is_thrown or len(flights.peaks) == 1 else 1
        scale = fit_scale(flights.peaks[first:].max(), placement.above, placement.shape.diameter)
        note = "it starts with the first rebound" if first else "it is thrown up, and lands back there"
        return float(flights.boundaries[first]), scale, [f"The subject is on its support, so {note}."]

    times = np.linspace(0, flights.boundaries[-1], SEARCH_SAMPLE_COUNT)
    heights = flights.compute_heights(times)
    later_peaks = np.maximum.accumulate(heights[::-1])[::-1]
    first = int(np.argmax(heights * (placement.below + placement.above) >= later_peaks * placement.below - EPSILON))
    notes = [f"It starts {times[first]:.2f} s into the motion, to stay in the frame."] if first else []
    return float(times[first]), placement.below / heights[first], notes


@dataclass(frozen=True, eq=False)
class _ScaledFlight:
    """`flights` from the reference's time `start`, in the subject's pixels."""

    flights: Flights
    placement: Placement
    start: float
    x_scale: float
    y_scale: float
    spin: float
    squash: float

    @property
    def landing_times(self) -> np.ndarray:
        """From frame 0."""
        return self.flights.boundaries[self.flights.boundaries > self.start] - self.start

    @property
    def release_time(self) -> float:
        """An airborne subject with no rebound in which to right itself topples in the simulation."""
        topples = self.placement.below and not self.placement.shape.is_round and len(self.landing_times) == 1
        return float(self.landing_times[0]) if topples else math.inf

    def compute_poses(self, times: np.ndarray) -> Poses:
        shape, flights = self.placement.shape, self.flights
        heights = self.y_scale * flights.compute_heights(self.start + times)
        x, y = self._compute_x(times), self.placement.below - heights
        if self.placement.pivot is not None:
            rotations = np.zeros_like(times)
        elif shape.is_round:
            rolling_travel = np.where(times > self.landing_times[0], x - self._compute_x(self.landing_times[:1]), 0)
            rotations = self.spin * times.clip(max=self.landing_times[0]) + rolling_travel / (shape.diameter / 2)
        else:
            key_times, key_rotations = self._choose_key_rotations()
            rotations = np.interp(times, key_times, key_rotations)
            depths = shape.compute_depths(key_rotations)
            y -= np.interp(times, key_times, depths - depths[0])
            turning = times < key_times[-1]
            max_y = self.placement.below + depths[0] - shape.compute_depths(rotations[turning])
            y[turning] = np.minimum(y[turning], max_y)

        # Compression peaks at a contact, in proportion to its speed, and fades over the depth that it stands for.
        in_motion = (times > 0) & (times < self.landing_times[-1] + EPSILON)
        proximity = (1 - heights / max(self.squash * shape.diameter, EPSILON)).clip(0, 1)
        indices = flights.find_indices(self.start + times)
        is_rising = self.start + times < (flights.boundaries[:-1] + flights.boundaries[1:])[indices] / 2
        peaks = flights.peaks[(indices - is_rising).clip(min=0)]
        compressions = self.squash * np.sqrt(peaks / flights.peaks.max()) * proximity * in_motion
        return Poses(shape.centroid, np.stack([x, y], -1), rotations, compressions)

    def _compute_x(self, times: np.ndarray) -> np.ndarray:
        x = self.flights.compute_x(self.start + times) - self.flights.compute_x(np.array(self.start))
        return self.x_scale * x

    def _choose_key_rotations(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns times and the rotations at them, of which the last is stable, for a subject that cannot roll."""
        shape, first_landing = self.placement.shape, self.landing_times[0]
        rotation = self.spin * first_landing
        if self.placement.below:
            rotation *= self.placement.fit_rotation_scale(rotation)
            key_times = np.append(0, self.landing_times[:2])
            return key_times, np.array([0, rotation, shape.find_stable_rotation(rotation)])[: len(key_times)]
        # A resting subject makes whole turns or none, and only in a flight that clears its corners.
        peak = self.y_scale * self.flights.compute_heights(np.array([self.start + first_landing / 2]))[0]
        has_clearance = peak > np.linalg.norm(shape.hull, axis=1).max()
        return np.array([0, first_landing]), np.array([0, math.tau * round(rotation / math.tau) * has_clearance])
