"""The simulated events: the physical parameters that a pair shares, and each clip's initial conditions.

Initial conditions are sampled independently of the parameters, so a first frame cannot leak them. Lengths are in
metres, the floor is z = 0, and bodies travel along x.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

PhysicalParameters = dict[str, float]
Vector = tuple[float, ...]


@dataclass(frozen=True)
class Body:
    shape: str
    """A MuJoCo geom type, or `sheet`."""
    size: Vector
    """Half-extents along the body's own x, y and z axes."""
    position: Vector
    angles: Vector = (0, 0, 0)
    """Euler angles in degrees, about x, y and z in that order."""
    velocity: Vector = (0, 0, 0)
    angular_velocity: Vector = (0, 0, 0)
    """In radians per second, about the body's own axes."""
    pins: tuple[tuple[int, int], ...] = ()
    """The corners at which a sheet is held, each as 0 or 1 along x and y."""


@dataclass(frozen=True)
class InitialConditions:
    prompt_template: str
    """Describes only the initial state. `{body}` stands for the first body's appearance."""
    bodies: tuple[Body, ...]
    width: float
    height: float
    """With `width`, the extent in metres that the camera must frame."""
    fixtures: tuple[Body, ...] = ()
    """Static bodies that take part in collisions."""


@dataclass(frozen=True)
class Event:
    sample_initial_conditions: Callable[[Random], InitialConditions]
    ranges: dict[str, tuple[float, float]]

    def sample_parameters(self, rng: Random) -> PhysicalParameters:
        """Samples each range uniformly, or log-uniformly if it spans more than a factor of 8."""

        def sample_value(low: float, high: float) -> float:
            return low * (high / low) ** rng.random() if high > 8 * low else rng.uniform(low, high)

        return {
            name: float(f"{sample_value(*limits):.3g}") for name, limits in {"gravity": (4, 12), **self.ranges}.items()
        }


SHAPE_NOUNS = {"sphere": "ball", "ellipsoid": "oval", "box": "block", "cylinder": "cylinder", "capsule": "capsule"}
LYING_ANGLES = (90, 0, 0)


def _sample_direction(rng: Random) -> int:
    return rng.choice((-1, 1))


def _sample_bounce(rng: Random) -> InitialConditions:
    """Any shape but a sphere lands level and without spin, so that it rebounds with the given restitution."""
    radius, height = rng.uniform(0.07, 0.15), rng.uniform(0.85, 1.3)
    shape = rng.choice(["sphere"] * 4 + ["ellipsoid", "box", "cylinder", "capsule"])
    if shape == "sphere" and rng.random() < 0.6:
        speed = _sample_direction(rng) * rng.uniform(0.2, 0.7)
        body = Body(
            shape, (radius,) * 3, (-speed, 0, height), velocity=(speed, 0, 0), angular_velocity=(0, speed / radius, 0)
        )
        return InitialConditions("A {body} ball is tossed sideways", (body,), 2 * abs(speed) + 0.6, height + radius)
    major_radius = radius * rng.uniform(1.2, 1.7)
    elongated_sizes = {"ellipsoid": (major_radius, major_radius, radius), "capsule": (radius, radius, major_radius)}
    size = elongated_sizes.get(shape, (radius,) * 3)
    angles = (90, rng.uniform(0, 180), 0) if shape == "capsule" else (0, 0, rng.uniform(0, 90))
    body = Body(shape, size, (0, 0, height), angles)
    return InitialConditions(f"A {{body}} {SHAPE_NOUNS[shape]} is let go in the air", (body,), 1.0, height + radius)


def _sample_ramp(
    shape: str, size: Vector, center_height: float, rng: Random, *, is_lying: bool, degrees: float
) -> InitialConditions:
    """`center_height` is the distance of the body's center from the ramp, and `degrees` is the slope."""
    direction, length, slope = _sample_direction(rng), rng.uniform(0.7, 1.0), math.radians(degrees)

    def get_position(along: float, above: float) -> Vector:
        x = -along * math.cos(slope) + above * math.sin(slope) - 0.25
        return direction * x, 0, along * math.sin(slope) + above * math.cos(slope)

    tilt = (0, direction * degrees, 0)
    ramp = Body("box", (length / 2, 0.3, 0.02), get_position(length / 2, -0.02), tilt)
    body = Body(shape, size, get_position(length - 0.15, center_height), LYING_ANGLES if is_lying else tilt)
    return InitialConditions(f"A {{body}} {SHAPE_NOUNS[shape]} is let go on a ramp", (body,), 2.5, 0.9, (ramp,))


def _sample_slide(rng: Random) -> InitialConditions:
    shape, half_size = rng.choice(["box", "cylinder"]), rng.uniform(0.1, 0.17)
    size = (half_size, half_size * (rng.uniform(0.7, 1) if shape == "box" else 1), half_size * rng.uniform(0.3, 0.55))
    if rng.random() < 0.3:
        return _sample_ramp(shape, size, size[2], rng, is_lying=False, degrees=rng.uniform(32, 38))
    direction = _sample_direction(rng)
    body = Body(shape, size, (-1.05 * direction, 0, size[2]), velocity=(direction * rng.uniform(1.8, 2.3), 0, 0))
    return InitialConditions(f"A {{body}} {SHAPE_NOUNS[shape]} is pushed along the floor", (body,), 2.6, 0.5)


def _sample_roll(rng: Random) -> InitialConditions:
    shape, radius = rng.choice(["sphere", "sphere", "cylinder", "capsule"]), rng.uniform(0.08, 0.15)
    size = (radius, radius, radius * (1 if shape == "sphere" else rng.uniform(1.2, 1.7)))
    if rng.random() < 0.4:
        return _sample_ramp(shape, size, radius, rng, is_lying=True, degrees=rng.uniform(17, 24))
    speed = _sample_direction(rng) * rng.uniform(1.0, 1.4)
    position = (-math.copysign(1.05, speed), 0, radius)
    body = Body(shape, size, position, LYING_ANGLES, velocity=(speed, 0, 0), angular_velocity=(0, 0, -speed / radius))
    return InitialConditions(f"A {{body}} {SHAPE_NOUNS[shape]} is pushed along the floor", (body,), 2.6, 0.5)


def _sample_topple(rng: Random) -> InitialConditions:
    count, direction, half_height = rng.choice([1, 1, 2, 3, 4]), _sample_direction(rng), rng.uniform(0.25, 0.4)
    size = (half_height * rng.uniform(0.12, 0.22), half_height * rng.uniform(0.3, 0.5), half_height)
    gap = half_height * rng.uniform(1, 1.3)
    width = (count - 1) * gap + 3.2 * half_height
    first = 0.8 * half_height - width / 2
    lean_angle = math.atan(size[0] / half_height) + math.radians(rng.uniform(3, 7))
    center = (direction * first, 0, half_height * math.cos(lean_angle) + size[0] * math.sin(lean_angle))
    other_bodies = (Body("box", size, (direction * (first + gap * index), 0, half_height)) for index in range(1, count))
    prompt_template = "A tall {body} block is tipped" + (" towards others" if count > 1 else "")
    return InitialConditions(
        prompt_template,
        (Body("box", size, center, (0, direction * math.degrees(lean_angle), 0)), *other_bodies),
        width,
        2.2 * half_height,
    )


def _sample_collision(rng: Random) -> InitialConditions:
    """Cylinders are excluded, because MuJoCo separates two of them up to 10% too fast."""
    shape, radius, direction = rng.choice(["sphere", "box"]), rng.uniform(0.09, 0.15), _sample_direction(rng)
    size = (radius, radius, radius * (1 if shape == "sphere" else rng.uniform(0.5, 0.8)))
    first = Body(
        shape,
        size,
        (-direction * rng.uniform(0.7, 0.95), 0, size[2]),
        velocity=(direction * rng.uniform(1.3, 1.8), 0, 0),
    )
    second = Body(shape, size, (-direction * rng.uniform(0.1, 0.25), 0, size[2]))
    return InitialConditions(f"A {{body}} {SHAPE_NOUNS[shape]} is pushed towards another", (first, second), 2.6, 0.5)


def _sample_soft_body(rng: Random) -> InitialConditions:
    shape = rng.choice(["box", "sphere", "cylinder"])
    half_size, height = rng.uniform(0.12, 0.17), rng.uniform(0.6, 1)
    angles = (rng.uniform(-12, 12), rng.uniform(-12, 12), rng.uniform(0, 90))
    body = Body(shape, (half_size,) * 3, (0, 0, height), angles)
    return InitialConditions(
        f"A {{body}} {SHAPE_NOUNS[shape]} is let go in the air", (body,), 1.2, height + 1.3 * half_size
    )


def _sample_cloth(rng: Random) -> InitialConditions:
    size, yaw = (rng.uniform(0.3, 0.42), rng.uniform(0.3, 0.42), 0), rng.uniform(-30, 30)
    if rng.random() < 0.5:
        edge, height = rng.randrange(2), 2 * size[0] + rng.uniform(0.15, 0.3)
        position = ((1 - 2 * edge) * size[0], 0, height)
        sheet = Body("sheet", size, position, (0, 0, yaw), pins=((edge, 0), (edge, 1)))
        return InitialConditions("A {body} sheet, held at two corners, is let go", (sheet,), 1.7, height + 0.1)
    shape, radius, top = rng.choice(["sphere", "cylinder"]), rng.uniform(0.15, 0.21), rng.uniform(0.4, 0.55)
    post = Body("cylinder", (0.04, 0.04, (top - radius) / 2), (0, 0, (top - radius) / 2))
    stand = Body(shape, (radius, radius, radius if shape == "sphere" else 0.6 * radius), (0, 0, top - 0.7 * radius))
    sheet = Body("sheet", size, (0, 0, top + rng.uniform(0.3, 0.5)), (rng.uniform(3, 10), 0, yaw))
    return InitialConditions(
        "A {body} sheet is let go above a stand", (sheet,), 1.3, sheet.position[2] + 0.1, (stand, post)
    )


EVENTS = {
    "bounce": Event(_sample_bounce, {"restitution": (0.2, 0.92)}),
    "slide": Event(_sample_slide, {"friction": (0.1, 0.55)}),
    "roll": Event(_sample_roll, {"rolling_resistance": (0.015, 0.2)}),
    "topple": Event(_sample_topple, {"restitution": (0.15, 0.7), "friction": (0.15, 0.9)}),
    "collide": Event(
        _sample_collision, {"restitution": (0.15, 0.95), "friction": (0.02, 0.08), "mass_ratio": (0.25, 4)}
    ),
    "soft": Event(_sample_soft_body, {"young": (8e3, 1e5), "damping": (5e-4, 0.015)}),
    "cloth": Event(_sample_cloth, {"bending": (1e-5, 0.03), "density": (0.15, 3)}),
}
PARAMETER_NAMES = tuple(dict.fromkeys(["gravity", *(name for event in EVENTS.values() for name in event.ranges)]))
