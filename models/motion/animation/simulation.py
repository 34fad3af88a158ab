"""Runs a planned path through the scene."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..config import ANIMATION
from .geometry import Placement, Shape
from .poses import Animation, Poses
from .world import SUBJECT, Material, World

type Plan = Callable[[np.ndarray], Poses]
"""Gives the subject's poses at any ascending times, as if nothing were in its way."""

REST_TOLERANCE = 0.01
"""In pixels. The simulation ends when no body has moved this far in three frames."""
STATIC_TOLERANCE = 1.0
"""In pixels. An obstacle that moves less than this only settles in the solver, and is not animated."""


def simulate_plan(
    plan: Plan,
    placement: Placement,
    times: np.ndarray,
    material: Material,
    notes: Sequence[str] = (),
    release_time: float = math.inf,
) -> Animation:
    """Moves the subject along `plan` until `release_time` or its first strike, and freely from then on."""
    shapes, planned = (placement.shape, *placement.obstacles), plan(times)
    states = np.zeros((len(shapes), len(times), 3))
    """Each body's x offset, y offset and rotation in each frame."""
    states[SUBJECT], first_free_frame = _stack_states(planned), len(times)
    if len(times) > 1 and (placement.obstacles or release_time < times[-1]):
        states, first_free_frame = _run_world(World(placement, material), plan, times, release_time)

    layers = []
    for index, (shape, state) in enumerate(zip(shapes, states, strict=True)):
        first_frame = first_free_frame if index == SUBJECT else 1
        if index != SUBJECT and abs(state * (1, 1, shape.diameter)).max() < STATIC_TOLERANCE:
            state[:] = 0
        elif shape.is_round and placement.pivot is None:
            x, _, rotation = state[first_frame - 1]
            state[first_frame:, 2] = rotation + (state[first_frame:, 0] - x) / (shape.diameter / 2)
        compressions = planned.compressions * (np.arange(len(times)) < first_free_frame) * (index == SUBJECT)
        drop = placement.below if index == SUBJECT else 0.0
        layers.append(_build_poses(shape, state, compressions, drop, placement))
    return Animation(layers[SUBJECT], tuple(layers[1:]), tuple(notes))


def describe_truncation(duration: float, times: np.ndarray) -> list[str]:
    """Returns a note if `times` cover too little of a motion that lasts `duration` seconds."""
    if times[-1] >= ANIMATION.min_shown_fraction * duration:
        return []
    return [
        f"The video shows {times[-1]:.1f} s of the motion's {duration:.1f} s. For more, raise length, or raise speed "
        "if the clip is in slow motion."
    ]


def describe_mirroring(scale: float, placement: Placement) -> list[str]:
    """Returns a note if the horizontal `scale` is negative, and the user has not chosen the direction."""
    is_mirrored = scale < 0 and not placement.scene.direction
    return ["The path is mirrored, because the subject has more free space on the other side."] * is_mirrored


def _stack_states(poses: Poses) -> np.ndarray:
    return np.column_stack([poses.offsets, poses.rotations])


def _run_world(world: World, plan: Plan, times: np.ndarray, release_time: float) -> tuple[np.ndarray, int]:
    """Returns the states [bodies, frames, 3], and the first frame in which the subject has left `plan`."""
    substep_count = _choose_substep_count(world, plan, times)
    step_times = np.linspace(0, times[-1], (len(times) - 1) * substep_count + 1)
    time_step, origins = step_times[1], np.array([(*shape.centroid, 0) for shape in world.shapes])
    planned = _stack_states(plan(step_times)) + origins[SUBJECT]
    states = np.tile(origins[:, None], (1, len(times), 1))
    states[SUBJECT], release_step = planned[::substep_count], len(step_times)

    for step in range(1, len(step_times)):
        if step < release_step:
            velocity = (planned[step] - planned[step - 1]) / time_step
            world.set_subject_state(planned[step - 1].tolist(), velocity.tolist())
        world.advance_time(time_step)
        if step < release_step and (world.has_struck_obstacle or step_times[step] + time_step > release_time):
            release_step = step
            world.release_subject()
        frame, substep = divmod(step, substep_count)
        if substep == 0:
            first_body = SUBJECT if step >= release_step else SUBJECT + 1
            states[first_body:, frame] = np.array(world.get_poses())[first_body:]
            if step >= release_step + 2 * substep_count and _is_at_rest(world, states[:, frame - 2 : frame + 1]):
                states[:, frame:] = states[:, frame, None]
                break
    return states - origins[:, None], math.ceil(release_step / substep_count)


def _is_at_rest(world: World, states: np.ndarray) -> bool:
    """`states` is [bodies, frames, 3]."""
    scales = [(1, 1, shape.diameter) for shape in world.shapes]
    return bool((np.ptp(states, axis=1) * scales).max() < REST_TOLERANCE)


def _choose_substep_count(world: World, plan: Plan, times: np.ndarray) -> int:
    """Keeps a step's travel within `max_step_travel`, at the plan's top speed or that of a fall of one diameter."""
    (min_count, max_count), diameter = ANIMATION.substep_limits, world.shapes[SUBJECT].diameter
    offsets = plan(np.linspace(0, times[-1], (len(times) - 1) * min_count + 1)).offsets
    planned_travel = np.linalg.norm(np.diff(offsets, axis=0), axis=1).max() * min_count
    frame_travel = max(planned_travel, math.sqrt(2 * world.material.gravity * diameter) * times[1])
    return int(np.clip(frame_travel / (ANIMATION.max_step_travel * diameter), min_count, max_count))


def _build_poses(shape: Shape, state: np.ndarray, compressions: np.ndarray, drop: float, placement: Placement) -> Poses:
    """Corrects `state` for the true outline, which is neither a circle nor rigid. The floor is `drop` pixels below."""
    offsets, rotations = state[:, :2].copy(), state[:, 2]
    low, high = shape.compute_extents(rotations)
    if shape.is_round and placement.pivot is None:
        proximity = (1 - (drop - offsets[:, 1]) / shape.diameter).clip(0, 1)
        offsets[:, 1] -= proximity * (high[:, 1] - high[0, 1])
    if placement.pivot is None:
        offsets = offsets.clip(-shape.centroid - low, placement.frame_size - shape.centroid - high)
    offsets[:, 1] += compressions * high[:, 1]
    offsets[0] = 0
    return Poses(shape.centroid, offsets, rotations, compressions)
