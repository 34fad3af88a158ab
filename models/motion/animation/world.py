"""The scene as a pymunk space. Lengths are in pixels, and times in seconds of the reference."""

import math
from dataclasses import dataclass

import numpy as np
import pymunk

from ..config import ANIMATION
from .geometry import Placement, Shape

SUBJECT = 0
"""The subject's index among the bodies, and its collision type."""
OBSTACLE, BOUNDARY = 1, 2
"""The other collision types."""
MIN_COEFFICIENT = 0.05
"""A body's friction and smallest elasticity. pymunk multiplies those of two shapes, so neither can be 0."""
COLLISION_SLOP = 0.01
"""The overlap that the solver leaves, in pixels."""
ROCKING_DAMPING = 2.0
"""The decay of a body's spin on its floor, in units of sqrt(gravity / diameter). pymunk has no rolling resistance."""
COLLIDER_SCALES = np.linspace(1, 0.1, 31).tolist()
"""Tried in turn for an obstacle whose outline overlaps another in the image."""


@dataclass(frozen=True)
class Material:
    """The physics of the bodies that move freely."""

    gravity: float
    """In pixels/s²."""
    friction: float = ANIMATION.default_friction
    """Against the floor. It also brakes round bodies, whose rotation follows from their travel."""
    floor_restitution: float = 0.0
    """Between the subject and its floor."""
    restitution: float = ANIMATION.default_restitution
    """Between two bodies."""
    mass_ratio: float | None = None
    """An obstacle's mass over the subject's. None gives all bodies the same density."""
    damping: float = ANIMATION.default_damping
    """In 1/s: the decay of a hanging body's amplitude."""


class World:
    """The subject and the obstacles. Each has its own floor and walls, because their depths in the image differ."""

    def __init__(self, placement: Placement, material: Material) -> None:
        self.placement, self.material = placement, material
        self.shapes = (placement.shape, *placement.obstacles)
        self.has_struck_obstacle = False
        self.space = pymunk.Space()
        self.space.gravity, self.space.collision_slop = (0, material.gravity), COLLISION_SLOP
        self.space.on_collision(SUBJECT, OBSTACLE, begin=self._record_collision)
        self.bodies: list[pymunk.Body] = []
        self._colliders: list[pymunk.Shape] = []
        self._floors: dict[int, float] = {}
        """The floor's row for each body that can rock on it."""
        self._ledges: list[tuple[pymunk.Shape, int]] = []
        """The floor of each stacked obstacle, and the index of the body under it."""
        for index in range(len(self.shapes)):
            self._add_body(index)
        for index in range(len(self.shapes)):
            self._add_boundaries(index)
            if placement.pivot is not None and index != SUBJECT:
                self._suspend_body(index)
        if placement.pivot is not None:
            self.space.damping = math.exp(-2 * material.damping)

    def set_subject_state(self, pose: list[float], velocity: list[float]) -> None:
        """`pose` is the centroid's x and y and the rotation, and `velocity` their rates."""
        body = self.bodies[SUBJECT]
        body.position, body.angle = (pose[0], pose[1]), pose[2]
        body.velocity = velocity[0], velocity[1]
        # Friction cannot slow the spin of an infinite moment, and would turn it into endless acceleration.
        body.angular_velocity = velocity[2] if math.isfinite(body.moment) else 0

    def release_subject(self) -> None:
        if self.placement.pivot is not None:
            self._suspend_body(SUBJECT)

    def advance_time(self, time_step: float) -> None:
        self.space.step(time_step)
        for index, floor in self._floors.items():
            if self.bodies[index].angular_velocity and self._colliders[index].bb.top > floor - 1:
                rate = ROCKING_DAMPING * math.sqrt(self.material.gravity / self.shapes[index].diameter)
                self.bodies[index].angular_velocity *= math.exp(-rate * time_step)
        for ledge, index in self._ledges[:]:
            shape = self.shapes[index]
            if self.bodies[index].position.get_distance(tuple(shape.centroid)) > shape.base[1]:
                self.space.remove(ledge)
                self._ledges.remove((ledge, index))

    def get_poses(self) -> list[tuple[float, float, float]]:
        """Returns each body's x, y and rotation."""
        return [(body.position.x, body.position.y, body.angle) for body in self.bodies]

    def find_nearest_collision(self) -> tuple[float, Shape] | None:
        """Returns the smallest horizontal offset at which the landed subject touches an obstacle, and that obstacle."""
        (low, high), centroid = self.placement.x_limits, self.placement.shape.centroid
        body, obstacles = self.bodies[SUBJECT], self._colliders[1:]
        for offset in sorted([*np.arange(-1, low, -1.0), *np.arange(1, high)], key=abs):
            if offset * self.placement.scene.direction < 0:
                continue
            body.position = centroid[0] + offset, centroid[1] + self.placement.below
            for hit in self.space.shape_query(self._colliders[SUBJECT]):
                if hit.shape in obstacles:
                    return float(offset), self.placement.obstacles[obstacles.index(hit.shape)]
        return None

    def _record_collision(self, *_: object) -> None:
        self.has_struck_obstacle = True

    def _add_body(self, index: int) -> None:
        shape, material = self.shapes[index], self.material
        mass = material.mass_ratio if index != SUBJECT and material.mass_ratio else shape.area / self.shapes[0].area
        rolls = shape.is_round and self.placement.pivot is None
        body = pymunk.Body(mass, math.inf if rolls else pymunk.moment_for_poly(mass, shape.hull.tolist()))
        body.position = tuple(shape.centroid)
        # An obstacle shrinks until it clears the earlier bodies, or the overlap would push them apart at once.
        candidates = (_build_collider(body, shape, scale) for scale in COLLIDER_SCALES)
        clear_collider = next((collider for collider in candidates if not self.space.shape_query(collider)), None)
        collider = clear_collider or _build_collider(body, shape, 1)
        collider.elasticity = max(math.sqrt(material.restitution), MIN_COEFFICIENT)
        collider.friction, collider.collision_type = MIN_COEFFICIENT, SUBJECT if index == SUBJECT else OBSTACLE
        # Bit 0 joins the bodies, except one that lies inside another. Bit index + 1 joins one to its boundaries.
        categories = (clear_collider is not None) | 2 << index
        collider.filter = pymunk.ShapeFilter(categories=categories, mask=categories)
        self.space.add(body, collider)
        self.bodies.append(body)
        self._colliders.append(collider)

    def _add_boundaries(self, index: int) -> None:
        shape, bounds = self.shapes[index], self._colliders[index].cache_bb()
        (low, high), thickness = self.placement.compute_x_limits(shape), float(self.placement.frame_size.max())
        # A pymunk.BB has y pointing up, so its `top` is the underside.
        left, right, ceiling = bounds.left + low, bounds.right + high, bounds.bottom - shape.bounds[0][1]
        floor = bounds.top + self._find_floor(index) - shape.bottom
        if not shape.is_round:
            self._floors[index] = floor
        self._add_boundary(index, left - thickness, ceiling - thickness, right + thickness, ceiling)
        self._add_boundary(index, left - thickness, ceiling, left, floor)
        self._add_boundary(index, right, ceiling, right + thickness, floor)
        surfaces = [self._add_boundary(index, left - thickness, floor, right + thickness, floor + thickness)]
        if self.placement.pivot is None and (supporter := self._find_supporter(index)) is not None:
            surfaces.append(self._add_boundary(index, left, bounds.top, right, floor))
            self._ledges.append((surfaces[-1], supporter))
        friction = min(self.material.friction, ANIMATION.rolling_friction if shape.is_round else math.inf)
        for surface in surfaces:
            surface.friction = friction / MIN_COEFFICIENT
        if index == SUBJECT:
            surfaces[0].elasticity = self.material.floor_restitution / self._colliders[index].elasticity

    def _add_boundary(self, index: int, left: float, top: float, right: float, bottom: float) -> pymunk.Shape:
        boundary = pymunk.Poly.create_box_bb(self.space.static_body, pymunk.BB(left, top, right, bottom))
        boundary.collision_type, boundary.filter = BOUNDARY, pymunk.ShapeFilter(categories=2 << index, mask=2 << index)
        self.space.add(boundary)
        return boundary

    def _find_floor(self, index: int) -> float:
        """Returns the row that the body's underside can fall to."""
        if self.placement.pivot is not None:
            return float(self.placement.frame_size[1])
        if index == SUBJECT:
            return self.shapes[index].bottom + self.placement.below
        supporter = self._find_supporter(index)
        return self.shapes[index].bottom if supporter is None else self._find_floor(supporter)

    def _find_supporter(self, index: int) -> int | None:
        """Returns the index of the body that an obstacle is stacked on, if any."""
        shape, tolerance = self.shapes[index], ANIMATION.contact_tolerance * self.placement.frame_size[1]
        for other_index, other in enumerate(self.shapes):
            (left, top), (right, _) = other.bounds
            is_above = left < shape.centroid[0] < right and shape.bottom < other.centroid[1]
            if index != SUBJECT and is_above and not other.is_round and abs(shape.bottom - top) < tolerance:
                return other_index
        return None

    def _suspend_body(self, index: int) -> None:
        """An obstacle beside a hanging subject hangs too, straight down from the pivot's height."""
        pivot, shape = self.placement.pivot, self.shapes[index]
        assert pivot is not None
        anchor = pivot if index == SUBJECT else (shape.centroid[0], min(pivot[1], shape.bounds[0][1]))
        self.space.add(pymunk.PivotJoint(self.space.static_body, self.bodies[index], (anchor[0], anchor[1])))


def _build_collider(body: pymunk.Body, shape: Shape, scale: float) -> pymunk.Shape:
    if shape.is_round:
        return pymunk.Circle(body, scale * shape.diameter / 2)
    return pymunk.Poly(body, (scale * shape.hull).tolist())
