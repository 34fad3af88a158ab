"""Pendulums and springs."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..config import ANIMATION
from ..parameters import OscillationParameters
from ..scene.layout import Scene
from .geometry import EPSILON, Placement
from .poses import Animation, Poses, build_rotation_matrices
from .simulation import Plan, describe_truncation, simulate_plan
from .world import Material

ANGLE_SAMPLE_COUNT = 200
PUSH_ANGLE = 0.4
"""In radians: the first swing of a hanging subject that is pushed."""
ANGLE_TOLERANCE = 0.2
"""In radians. A tether this near to the vertical is at rest, and a phase this near to an extreme is a release."""


def simulate_oscillation(parameters: OscillationParameters, scene: Scene, times: np.ndarray) -> Animation:
    """The subject keeps the reference's period and damping. Its phase is the one that starts from the image's pose."""
    return _simulate_oscillation(parameters, Placement(scene), times)


def simulate_push(placement: Placement, direction: float, times: np.ndarray) -> Animation:
    """A hanging subject that is pushed towards the sign of `direction` swings at the period of its own tether."""
    assert placement.pivot is not None
    length = np.linalg.norm(placement.shape.centroid - placement.pivot) / placement.shape.diameter
    period, angle = math.tau * math.sqrt(length / ANIMATION.default_gravity), PUSH_ANGLE
    phase = -math.copysign(math.pi / 2, placement.scene.direction or direction)
    swing = OscillationParameters(period, period, angle * length, ANIMATION.default_damping, phase, (1, 0), angle)
    animation = _simulate_oscillation(swing, placement, times)
    return replace(animation, notes=("The subject hangs, so it swings where the object in the clip travels.",))


def build_swing_poses(placement: Placement, pivot: np.ndarray, angles: np.ndarray) -> Poses:
    """Returns the poses after rotations by `angles` about `pivot`."""
    arm = placement.shape.centroid - pivot
    return Poses(placement.shape.centroid, build_rotation_matrices(angles) @ arm - arm, angles, np.zeros_like(angles))


def find_max_swing(placement: Placement, pivot: np.ndarray, equilibrium: float, max_angle: float) -> float:
    """Returns the largest amplitude up to `max_angle` about the rotation `equilibrium` that stays in the frame."""
    amplitudes, fits = np.linspace(0, max_angle, ANGLE_SAMPLE_COUNT), np.ones(ANGLE_SAMPLE_COUNT, bool)
    for angles in (equilibrium - amplitudes, equilibrium + amplitudes):
        centroids = placement.shape.centroid + build_swing_poses(placement, pivot, angles).offsets
        low, high = placement.shape.compute_extents(angles)
        fits &= ((centroids + low > -1) & (centroids + high < placement.frame_size + 1)).all(1)
    return float(amplitudes[np.logical_and.accumulate(fits)].max(initial=0))


def _simulate_oscillation(parameters: OscillationParameters, placement: Placement, times: np.ndarray) -> Animation:
    shape, is_resting = placement.shape, placement.scene.support.kind == "resting"
    is_pendulum, is_vertical = parameters.angular_amplitude is not None, abs(parameters.axis[1]) > parameters.axis[0]
    has_tether = (tether := placement.scene.support.tether_mask) is not None and tether.any()
    gravity, notes = ANIMATION.default_gravity * shape.diameter, []
    if is_resting and is_pendulum and not shape.is_round:
        plan = _plan_rocking(parameters, placement)
        notes.append("The subject rests on a surface, so it rocks on its base.")
    elif is_resting and is_vertical and not is_pendulum:
        plan = _plan_strain(parameters, placement)
        notes.append("The subject rests on a surface, so it compresses and stretches like the spring.")
    elif placement.pivot is not None and is_vertical and not is_pendulum and not has_tether:
        plan = _plan_strain(parameters, placement)
        notes.append("The subject hangs with no visible tether, so it stretches like the spring.")
    elif is_resting or not is_pendulum:
        plan = _plan_translation(replace(parameters, axis=(1, 0)) if is_resting else parameters, placement)
    else:
        plan = _plan_swing(parameters, placement)
    if placement.pivot is not None:  # after a strike it swings on with the same period
        gravity = float((math.tau / parameters.period) ** 2 * np.linalg.norm(shape.centroid - placement.pivot))
    notes += describe_truncation(min(parameters.duration, parameters.period), times)
    material = Material(gravity, damping=max(parameters.damping, 0))
    return simulate_plan(plan, placement, times, material, notes)


def _build_waveform(
    parameters: OscillationParameters, amplitude: float, initial: float = 0.0
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns the displacement over time from `initial`, which first moves in the same direction as the reference."""
    is_decreasing = math.sin(parameters.phase + ANGLE_TOLERANCE) > 0
    phase = math.acos(np.clip(initial / max(amplitude, EPSILON), -1, 1)) * (1 if is_decreasing else -1)
    damping = max(parameters.damping, 0)
    return lambda times: amplitude * np.exp(-damping * times) * np.cos(math.tau * times / parameters.period + phase)


def _compute_min_amplitude(placement: Placement) -> float:
    """In pixels. A smaller oscillation is enlarged to this, so that Wan can see it."""
    return float(2 * ANIMATION.min_travel * placement.frame_size.min())


def _plan_swing(parameters: OscillationParameters, placement: Placement) -> Plan:
    """An airborne subject swings about a pivot above it, as far away in diameters as the reference's."""
    shape, angle = placement.shape, abs(parameters.angular_amplitude or 0)
    pivot = placement.pivot
    if pivot is None:
        pivot = shape.centroid - (0, shape.diameter * parameters.amplitude / max(angle, EPSILON))
    arm = shape.centroid - pivot
    # Positive angles here move the subject right, which is anticlockwise.
    initial = math.atan2(*arm)
    initial = initial if abs(initial) > ANGLE_TOLERANCE else 0.0
    angle = max(angle, _compute_min_amplitude(placement) / max(float(np.linalg.norm(arm)), 1))
    waveform = _build_waveform(parameters, max(find_max_swing(placement, pivot, initial, angle), abs(initial)), initial)
    return lambda times: build_swing_poses(placement, pivot, initial - waveform(times))


def _plan_rocking(parameters: OscillationParameters, placement: Placement) -> Plan:
    """The subject tilts about each end of its base in turn."""
    shape = placement.shape
    depth = shape.bottom - shape.centroid[1]
    corners = shape.centroid + [(x, depth) for x in shape.base]
    angle = max(abs(parameters.angular_amplitude or 0), _compute_min_amplitude(placement) / np.ptp(shape.hull, 0).max())
    angle = min(angle, ANIMATION.max_deflection)
    # A subject that fills the frame still rocks a little.
    angle = max(min(find_max_swing(placement, corner, 0, angle) for corner in corners), angle / 2)
    waveform = _build_waveform(parameters, angle)

    def plan(times: np.ndarray) -> Poses:
        angles = waveform(times)
        left, right = (build_swing_poses(placement, corner, angles) for corner in corners)
        return replace(left, offsets=np.where(angles[:, None] < 0, left.offsets, right.offsets))

    return plan


def _plan_strain(parameters: OscillationParameters, placement: Placement) -> Plan:
    """A resting subject keeps its underside, and a hanging one its top."""
    shape, is_hanging = placement.shape, placement.pivot is not None
    height = np.ptp(shape.hull[:, 1])
    free_space = placement.frame_size[1] - shape.bottom if is_hanging else placement.above
    limits = -min(free_space / height, ANIMATION.max_deflection), ANIMATION.max_deflection
    waveform = _fit_waveform(parameters, max(parameters.amplitude, ANIMATION.max_deflection / 2), *limits)

    def plan(times: np.ndarray) -> Poses:
        compressions = waveform(times)
        offsets = compressions[:, None] * (0, -height * is_hanging)
        return Poses(shape.centroid, offsets, np.zeros_like(times), compressions)

    return plan


def _plan_translation(parameters: OscillationParameters, placement: Placement) -> Plan:
    """Along `parameters.axis`. A round subject on a surface rolls."""
    shape, axis = placement.shape, np.array(parameters.axis, float)
    below = placement.below if placement.pivot is None else placement.frame_size[1] - shape.bottom
    dominant = int(abs(axis).argmax())
    low, high = (placement.x_limits, (-placement.above, below))[dominant]
    amplitude = max(parameters.amplitude * shape.diameter, _compute_min_amplitude(placement))
    waveform = _fit_waveform(parameters, amplitude, low, high)
    rolls = shape.is_round and placement.scene.support.kind == "resting"

    def plan(times: np.ndarray) -> Poses:
        offsets = waveform(times)[:, None] * axis
        return Poses(shape.centroid, offsets, rolls * offsets[:, 0] / (shape.diameter / 2), np.zeros_like(times))

    return plan


def _fit_waveform(
    parameters: OscillationParameters, amplitude: float, low: float, high: float
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a displacement that starts at 0, stays between `low` and `high`, and decays back to 0."""
    amplitude = min(amplitude, (high - low) / 2)
    centre = min(max(0.0, low + amplitude), high - amplitude)
    waveform = _build_waveform(parameters, amplitude, -centre)
    return lambda times: waveform(times) + centre * np.exp(-max(parameters.damping, 0) * times)
