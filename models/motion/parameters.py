"""The physical parameters that analysis measures and animation simulates.

Lengths are in diameters of the tracked object, times in seconds of the reference from the start of its motion, and
angles in radians clockwise. x points right and y points down, after the clip is rotated so that gravity points down.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

type Vector = tuple[float, float]
type Side = Literal["top", "right", "bottom", "left"]
type FluidForm = Literal["flame", "pour", "plume"]

SIDE_DIRECTIONS: dict[Side, Vector] = {"top": (0, -1), "right": (1, 0), "bottom": (0, 1), "left": (-1, 0)}
"""In clockwise order."""


@dataclass(frozen=True)
class BallisticParameters:
    """Free flight, with or without contacts."""

    duration: float
    gravity: float
    launch_velocity: Vector
    contact_times: tuple[float, ...] = ()
    """Contacts with whatever is below the object. Empty if the clip shows only one flight."""
    rebound_speeds: tuple[float, ...] = ()
    """The upward speed after each of `contact_times` that has a measured rebound."""
    restitution: float | None = None
    """None if no rebound is measured, or if the rebounds are driven, as kicks are."""
    friction: float | None = None
    """The Coulomb coefficient at the contacts, if the horizontal speed shows it."""
    spin: float | None = None
    """The angular velocity at launch."""
    squash: float = 0.0
    """The largest fraction of its thickness that the object loses at a contact."""


@dataclass(frozen=True)
class SurfaceParameters:
    """Sliding or rolling along a straight line with constant acceleration, until the object stops."""

    duration: float
    direction: Vector
    """The unit vector of travel."""
    speed: float
    """At time 0, along `direction`."""
    acceleration: float
    """Along `direction`: negative where friction slows the object."""
    spin: float | None = None
    """The mean angular velocity, if the object's shape or texture shows it."""
    rolls: bool = False


@dataclass(frozen=True)
class OscillationParameters:
    """The displacement is `amplitude * exp(-damping * t) * cos(2 * pi * t / period + phase)`."""

    duration: float
    period: float
    amplitude: float
    """Along `axis`; for a pendulum, along its arc."""
    damping: float
    """In 1/s."""
    phase: float
    axis: Vector
    """The unit vector of positive displacement at the equilibrium. Its larger component is positive."""
    angular_amplitude: float | None = None
    """The amplitude of a pendulum's angle. None for motion along a line, such as a spring's."""


@dataclass(frozen=True)
class CollisionParameters:
    """The first contact between two objects. The first of each pair is the striker, which is the faster before it."""

    duration: float
    contact_time: float
    velocities_before: tuple[Vector, Vector]
    velocities_after: tuple[Vector, Vector]
    restitution: float | None
    mass_ratio: float | None
    """The struck object's mass over the striker's."""


@dataclass(frozen=True, eq=False)
class Trajectory:
    """An object's pose at ascending `times`."""

    times: np.ndarray
    positions: np.ndarray
    """[count, 2]: the centroid."""
    rotations: np.ndarray
    """[count]. Zeros where neither shape nor texture shows a rotation."""

    def interpolate(self, times: np.ndarray) -> "Trajectory":
        """Returns the poses at `times`. Outside its own times, the object keeps its first or last pose."""
        positions = np.stack([np.interp(times, self.times, values) for values in self.positions.T], -1)
        return Trajectory(times, positions, np.interp(times, self.times, self.rotations))


@dataclass(frozen=True)
class DeformationParameters:
    """A change of shape. A diameter is that of the object in the first frame."""

    duration: float
    amplitude: float
    """The largest displacement of the object's most mobile part."""
    period: float | None = None
    damping: float | None = None
    """In 1/s. Both are None unless a damped sinusoid explains the main mode."""
    fixed_side: Side | None = None
    """Where the object is held. None if it is free, or held about its middle."""


@dataclass(frozen=True, eq=False)
class DisplacementField:
    """Displacements on a regular lattice whose corners are those of the object's first bounding box."""

    times: np.ndarray
    displacements: np.ndarray
    """float32 [count, rows, columns, 2], in units of `DeformationParameters.amplitude`."""
    box_size: Vector


@dataclass(frozen=True)
class FluidParameters:
    duration: float
    form: FluidForm
    origin: Vector
    """Where it arises or, for a pour, lands, as fractions of the clip's width and height."""


@dataclass(frozen=True, eq=False)
class Matte:
    """Where a fluid is at ascending `times`, cropped to all that it ever covers. It has none of the clip's colour."""

    times: np.ndarray
    masks: np.ndarray
    """bool [count, height, width]."""
    origin: Vector
    """In the pixels of `masks`."""
    object_diameter: float | None = None
    """That of the object whose landing causes the fluid, in the same pixels."""
