"""Sliding and rolling."""

import math

import numpy as np

from ..config import ANIMATION
from ..parameters import SurfaceParameters
from ..scene.layout import Scene
from .geometry import EPSILON, Placement
from .oscillation import simulate_push
from .poses import Animation, Poses
from .simulation import describe_mirroring, describe_truncation, simulate_plan
from .world import Material


def simulate_surface_motion(parameters: SurfaceParameters, scene: Scene, times: np.ndarray) -> Animation:
    """The subject travels along its own surface with the reference's speed profile, and then brakes to rest."""
    placement, direction = Placement(scene), math.copysign(1, parameters.direction[0])
    if placement.pivot is not None:
        return simulate_push(placement, direction, times)
    shape = placement.shape
    scale = placement.fit_horizontal_scale(direction * _compute_distances(parameters, times), shape.diameter)
    rolls = shape.is_round and (parameters.rolls or parameters.spin is None)

    def plan(times: np.ndarray) -> Poses:
        return build_surface_poses(placement, scale * direction * _compute_distances(parameters, times), times, rolls)

    notes = describe_mirroring(scale, placement) + describe_truncation(parameters.duration, times)
    if parameters.rolls and not rolls:
        notes.append("The subject is not round, so it slides instead of rolling.")
    # After a strike, friction stops the bodies in about the time that the reference's motion lasts.
    top_speed = max(abs(parameters.speed), abs(parameters.speed + parameters.acceleration * parameters.duration))
    gravity = ANIMATION.default_gravity * shape.diameter
    friction = min(abs(scale) * top_speed / parameters.duration / gravity, ANIMATION.default_friction)
    return simulate_plan(plan, placement, times, Material(gravity, friction), notes)


def build_surface_poses(placement: Placement, x: np.ndarray, times: np.ndarray, rolls: bool) -> Poses:
    """Returns the poses at the horizontal offsets `x`. An airborne subject also falls, and lands in a stable pose."""
    shape = placement.shape
    fall_fractions = (ANIMATION.default_gravity * shape.diameter * times**2 / 2 / max(placement.below, EPSILON)).clip(
        max=1
    )
    y, rotations = placement.below * fall_fractions, rolls * x / (shape.diameter / 2)
    if placement.below and not shape.is_round:
        rotation = shape.find_stable_rotation(0)
        y -= fall_fractions * (shape.compute_depths(rotation) - shape.compute_depths(0))
        rotations = rotation * fall_fractions
    return Poses(shape.centroid, np.stack([x, y], -1), rotations, np.zeros_like(times))


def _compute_distances(parameters: SurfaceParameters, times: np.ndarray) -> np.ndarray:
    """In diameters. An object that still moves at the end of the reference keeps slowing, or else starts to brake."""
    speed, acceleration, duration = parameters.speed, parameters.acceleration, parameters.duration
    end_time = min(duration, -speed / acceleration) if speed * acceleration < 0 else duration
    end_speed, braking_time = speed + acceleration * end_time, ANIMATION.braking_fraction * duration
    if speed * acceleration < 0:
        braking_time = max(min(braking_time, abs(end_speed / acceleration)), EPSILON)
    elapsed, braking = times.clip(max=end_time), (times - end_time).clip(0, braking_time)
    return speed * elapsed + acceleration * elapsed**2 / 2 + end_speed * braking * (1 - braking / (2 * braking_time))
