"""The reference's flights as a sequence of parabolas, extrapolated until the object is at rest."""

import math
from dataclasses import dataclass

import numpy as np

from ..config import ANIMATION
from ..parameters import BallisticParameters
from .geometry import Placement, fit_scale

MIN_REBOUND_HEIGHT = 0.002
"""In diameters. A lower rebound ends the bouncing."""
MAX_FLIGHT_COUNT = 1000
MIN_RISE_FRACTION = 0.25
"""Of the reference's duration. A flight that rises for less is a fall, and not a throw."""
ROLLING_SPEED_RATIO = 5 / 7
"""Friction slows a sliding sphere to this fraction of its speed, at which it rolls."""


@dataclass(frozen=True, eq=False)
class Flights:
    """Consecutive parabolas over a level floor, in the reference's diameters and seconds."""

    boundaries: np.ndarray
    """[count + 1]: when each leaves the floor, and when the last lands. The first is extended back to the floor."""
    peaks: np.ndarray
    """[count]: their heights."""
    x: np.ndarray
    """[count + 1]: the horizontal position at `boundaries`."""
    final_speed: float
    """Horizontal, after the last landing."""
    braking_time: float

    def compute_heights(self, times: np.ndarray) -> np.ndarray:
        indices = self.find_indices(times)
        fractions = ((times - self.boundaries[indices]) / np.diff(self.boundaries)[indices]).clip(0, 1)
        return 4 * self.peaks[indices] * fractions * (1 - fractions)

    def compute_x(self, times: np.ndarray) -> np.ndarray:
        elapsed = (times - self.boundaries[-1]).clip(0, self.braking_time)
        braking_distance = self.final_speed * elapsed * (1 - elapsed / (2 * self.braking_time))
        return np.interp(times, self.boundaries, self.x) + braking_distance

    def find_indices(self, times: np.ndarray) -> np.ndarray:
        """Returns the flight at each of `times`, or the nearest one."""
        return (np.searchsorted(self.boundaries, times, "right") - 1).clip(0, len(self.peaks) - 1)


def build_flights(parameters: BallisticParameters, placement: Placement, end_time: float) -> Flights:
    """Measured contacts keep their times. Later ones follow from the restitution, up to `end_time`."""
    gravity, (x_speed, y_speed) = parameters.gravity, parameters.launch_velocity
    peak_time = -y_speed / gravity
    contacts = [time for time in parameters.contact_times if time > max(peak_time, 0)]
    contacts = contacts or [_choose_landing_time(parameters, placement)]
    boundaries, speeds = [2 * peak_time - contacts[0], contacts[0]], [gravity * (contacts[0] - peak_time)]
    measured_speeds = dict(zip(parameters.contact_times, parameters.rebound_speeds, strict=False))
    is_driven = parameters.restitution is None and bool(measured_speeds)
    restitution = min(1.0, ANIMATION.default_restitution if is_driven else parameters.restitution or 0.0)

    for contact in contacts[1:]:
        free_speed = gravity * (contact - boundaries[-1]) / 2
        speeds.append(measured_speeds.get(boundaries[-1], free_speed) if is_driven else free_speed)
        boundaries.append(contact)
    speed = measured_speeds.get(contacts[-1], 0.0) if is_driven else 0.0
    speed = speed or restitution * speeds[-1]
    while speed**2 / (2 * gravity) > MIN_REBOUND_HEIGHT and boundaries[-1] < end_time + contacts[0]:
        if len(speeds) >= MAX_FLIGHT_COUNT:
            break
        speeds.append(speed)
        boundaries.append(boundaries[-1] + 2 * speed / gravity)
        speed *= restitution

    # Each contact's friction takes horizontal speed in proportion to its impulse.
    impulses = np.append(0, np.add(speeds[:-1], speeds[1:])).cumsum()
    losses = np.minimum((parameters.friction or 0) * impulses, (1 - ROLLING_SPEED_RATIO) * abs(x_speed))
    x_speeds = x_speed - np.sign(x_speed) * losses
    x = np.append(0, x_speeds * np.diff(boundaries)).cumsum()
    braking_time = ANIMATION.braking_fraction * (boundaries[1] - boundaries[0])
    return Flights(np.array(boundaries), np.square(speeds) / (2 * gravity), x, float(x_speeds[-1]), braking_time)


def _choose_landing_time(parameters: BallisticParameters, placement: Placement) -> float:
    """For a reference with no contact: a fall ends when the clip does, and a throw where it meets the surface."""
    peak_time = -parameters.launch_velocity[1] / parameters.gravity
    if peak_time < MIN_RISE_FRACTION * parameters.duration:
        return parameters.duration
    rise = parameters.gravity * peak_time**2 / 2
    scale = fit_scale(rise, max(placement.above, 1), placement.shape.diameter)
    fall = rise + placement.below / scale
    return peak_time + math.sqrt(2 * fall / parameters.gravity)
