"""One object strikes another."""

import math
from dataclasses import replace

import numpy as np

from ..config import ANIMATION
from ..parameters import CollisionParameters, SurfaceParameters
from ..scene.layout import Scene
from .geometry import EPSILON, Placement, Shape
from .oscillation import simulate_push
from .poses import Animation, Poses
from .simulation import describe_truncation, simulate_plan
from .surface import build_surface_poses, simulate_surface_motion
from .world import Material, World

MIN_APPROACH_FRACTION = 0.1
"""Of the reference's duration. A clip that starts at the contact must not make the subject jump across its gap."""


def simulate_collision(parameters: CollisionParameters, scene: Scene, times: np.ndarray) -> Animation:
    """The subject strikes the nearest obstacle at the reference's contact time, with its restitution and mass ratio."""
    placement = Placement(scene)
    before, after = np.array(parameters.velocities_before), np.array(parameters.velocities_after)
    approach = before[0] - before[1]
    direction, approach_speed = math.copysign(1, approach[0]), max(float(np.linalg.norm(approach)), EPSILON)
    if placement.pivot is not None:
        sides = [obstacle.centroid[0] - placement.shape.centroid[0] for obstacle in placement.obstacles]
        return simulate_push(placement, min(sides, key=abs, default=direction), times)

    restitution = parameters.restitution
    if restitution is None:
        restitution = float((after[1] - after[0]) @ approach) / approach_speed**2
    shape = placement.shape
    material = Material(
        ANIMATION.default_gravity * shape.diameter,
        restitution=min(max(restitution, 0), 1),
        mass_ratio=parameters.mass_ratio,
    )
    strike = World(placement, material).find_nearest_collision()
    if strike is None:
        return _simulate_approach(parameters, approach_speed, direction, scene, times)
    gap, target = strike
    speed, friction = _choose_speed(parameters, approach_speed, placement, material, gap, target)
    start_time = max(parameters.contact_time - abs(gap) / speed, 0)

    def plan(times: np.ndarray) -> Poses:
        x = math.copysign(speed, gap) * (times - start_time).clip(min=0)
        return build_surface_poses(placement, x.clip(*placement.x_limits), times, shape.is_round)

    notes = describe_truncation(parameters.duration, times)
    return simulate_plan(plan, placement, times, replace(material, friction=friction), notes)


def _choose_speed(
    parameters: CollisionParameters,
    approach_speed: float,
    placement: Placement,
    material: Material,
    gap: float,
    target: Shape,
) -> tuple[float, float]:
    """Returns the subject's speed in pixels/s, and the friction that stops `target` within its free space."""
    mass_ratio = material.mass_ratio or target.area / placement.shape.area
    speed_ratio = (1 + material.restitution) / (1 + mass_ratio)
    free_space = max(abs(placement.compute_x_limits(target)[gap > 0]), 1)
    stop_time = max(parameters.duration - parameters.contact_time, ANIMATION.braking_fraction * parameters.duration)
    stop_time *= 1 + ANIMATION.braking_fraction
    speed = min(approach_speed * placement.shape.diameter, 2 * free_space / stop_time / speed_ratio)
    speed = max(speed, abs(gap) / max(parameters.contact_time, MIN_APPROACH_FRACTION * parameters.duration))
    deceleration = max((speed * speed_ratio) ** 2 / (2 * free_space), speed * speed_ratio / stop_time)
    return speed, min(deceleration / material.gravity, ANIMATION.default_friction)


def _simulate_approach(
    parameters: CollisionParameters, speed: float, direction: float, scene: Scene, times: np.ndarray
) -> Animation:
    """With nothing to strike, the subject slides to rest over the reference's duration."""
    duration = parameters.duration
    slide = SurfaceParameters(duration, (direction, 0), speed, -speed / duration)
    animation = simulate_surface_motion(slide, scene, times)
    note = "The image has no second object in the subject's way, so the subject moves alone and comes to rest."
    return replace(animation, notes=(note, *animation.notes))
