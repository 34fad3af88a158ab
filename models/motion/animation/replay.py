"""Motion that no model explains."""

import math

import numpy as np

from ..config import ANIMATION
from ..parameters import Trajectory
from ..scene.layout import Scene
from .geometry import Placement, fit_scale
from .oscillation import build_swing_poses, find_max_swing
from .poses import Animation, Poses
from .simulation import describe_mirroring, describe_truncation, simulate_plan
from .world import Material


def replay_trajectory(trajectory: Trajectory, scene: Scene, times: np.ndarray) -> Animation:
    """The subject follows `trajectory`, in diameters, scaled to its free space. At the end it falls and settles."""
    placement, start = Placement(scene), trajectory.times[0]
    shape, pivot, duration = placement.shape, placement.pivot, float(trajectory.times[-1] - start)
    origin = trajectory.positions[0]
    x, y = (trajectory.interpolate(start + times).positions - origin).T
    # On a surface the subject cannot descend, so a path that mostly does is turned upside down.
    y_sign = -1 if not placement.below and y.max() > -y.min() else 1
    y_scale = fit_scale(-(y_sign * y).min(), placement.above, shape.diameter)
    y_scale = fit_scale(y.max(), placement.below, y_scale) if placement.below else y_scale
    if pivot is None:
        x_scale = placement.fit_horizontal_scale(x, shape.diameter)
    else:
        length = max(float(np.linalg.norm(shape.centroid - pivot)), 1)
        x_scale = fit_scale(abs(x).max(), length * find_max_swing(placement, pivot, 0, math.pi / 4), shape.diameter)
    max_rotation = float(abs(trajectory.rotations - trajectory.rotations[0]).max())
    rotation_scale = (
        math.copysign(1 if shape.is_round else placement.fit_rotation_scale(max_rotation), x_scale) * y_sign
    )

    def plan(times: np.ndarray) -> Poses:
        poses = trajectory.interpolate(start + times)
        offsets = (poses.positions - origin) * (x_scale, y_sign * y_scale)
        offsets[:, 1] = offsets[:, 1].clip(max=placement.below)
        if pivot is not None:
            swing = build_swing_poses(placement, pivot, -offsets[:, 0] / length)
            # The subject also lifts on its tether, which is taut again when the simulation takes over.
            lifts = offsets[:, 1] * np.sin(np.pi * (times / duration).clip(max=1))
            tops = shape.centroid[1] + swing.offsets[:, 1] + shape.compute_extents(swing.rotations)[0][:, 1]
            swing.offsets[:, 1] += np.maximum(lifts, -tops.clip(min=0))
            return swing
        rotations = rotation_scale * (poses.rotations - trajectory.rotations[0])
        if not shape.is_round:
            max_y = placement.below + shape.compute_depths(0) - shape.compute_depths(rotations)
            offsets[:, 1] = np.minimum(offsets[:, 1], max_y)
        return Poses(shape.centroid, offsets, rotations, np.zeros_like(times))

    notes = describe_mirroring(x_scale, placement) + describe_truncation(duration, times)
    if y_sign < 0 and y.max() * y_scale > 1:
        notes.append("The subject cannot descend through its support, so it rises where the object in the clip sinks.")
    material = Material(ANIMATION.default_gravity * shape.diameter)
    return simulate_plan(plan, placement, times, material, notes, duration)
