"""Pendulums and springs."""

from dataclasses import replace

import numpy as np
import pytest

from comfyui_viper.models.motion.animation.oscillation import simulate_oscillation
from comfyui_viper.models.motion.parameters import OscillationParameters
from support.animations import (
    FLOOR_Y,
    TIMES,
    assert_within_bounds,
    compute_max_overlap,
    make_box,
    make_disc,
    make_scene,
    transform_pixels,
)

PENDULUM = OscillationParameters(4, 1.2, amplitude=2, damping=0.2, phase=0, axis=(1, 0), angular_amplitude=0.4)
SPRING = OscillationParameters(4, 1.2, amplitude=1.5, damping=0.2, phase=0, axis=(0, 1))
WAVEFORM = -np.exp(-0.2 * TIMES) * np.sin(2 * np.pi * TIMES / 1.2)


def make_hanging_ball(x=160, **options):
    return make_scene(make_disc(x, 120), "hanging", pivot=(x, 0), **options)


def test_hanging_subject_swings_about_its_pivot_with_the_period_and_damping():
    poses = simulate_oscillation(PENDULUM, make_hanging_ball(), TIMES).subject
    assert poses.offsets[:, 0] == pytest.approx(120 * np.sin(0.4 * WAVEFORM), abs=0.01)
    assert poses.transform_points(np.array([[160, 0]]))[:, 0] == pytest.approx(np.tile([160, 0], (len(TIMES), 1)))


def test_swing_is_narrowed_to_the_frame():
    scene = make_hanging_ball(40)
    poses = simulate_oscillation(PENDULUM, scene, TIMES).subject
    assert poses.offsets[:, 0].min() < -20
    assert_within_bounds(scene.subject_mask, poses)


def test_subject_photographed_in_mid_swing_oscillates_about_the_vertical():
    scene = make_scene(make_disc(220, 120), "hanging", pivot=(160, 0))
    x = 220 + simulate_oscillation(replace(PENDULUM, damping=0), scene, TIMES).subject.offsets[:, 0]
    assert (x[0], x.min(), x.max()) == pytest.approx((220, 100, 220), abs=0.5)


def test_swinging_subject_strikes_its_neighbour_and_stays_on_its_pivot():
    scene = make_hanging_ball(obstacles=[make_disc(130, 120)])
    animation = simulate_oscillation(PENDULUM, scene, TIMES)
    assert animation.obstacles[0].offsets[:, 0].min() < -10 and compute_max_overlap(scene, animation) < 0.03
    assert np.hypot(*(animation.subject.offsets + np.array([0, 120])).T) == pytest.approx(120, abs=1)


@pytest.mark.parametrize("scene", [make_hanging_ball(), make_scene(make_disc(160, 100), "airborne")])
def test_spring_oscillates_along_its_axis(scene):
    offsets = simulate_oscillation(SPRING, scene, TIMES).subject.offsets
    assert offsets[:, 1] == pytest.approx(36 * WAVEFORM, abs=0.5) and not offsets[:, 0].any()


@pytest.mark.parametrize("parameters", [PENDULUM, SPRING])
def test_resting_subject_oscillates_without_leaving_its_surface(parameters):
    vase = make_box(160, 148, 30, 80)
    pixels = transform_pixels(vase, simulate_oscillation(parameters, make_scene(vase), TIMES).subject)
    assert pixels[..., 1].max(1) + 0.5 == pytest.approx(FLOOR_Y, abs=0.5)
    top = pixels[:, :30].mean(1) @ parameters.axis
    assert abs(np.corrcoef(top, WAVEFORM)[0, 1]) > 0.99 and np.ptp(top) > 20


def test_subject_with_no_visible_tether_stretches_from_its_pivot():
    bell = make_box(160, 80, 40, 60)
    scene = make_scene(bell, "hanging", pivot=(160, 50))
    rows = transform_pixels(bell, simulate_oscillation(SPRING, scene, TIMES).subject)[..., 1]
    assert rows.min(1) == pytest.approx(50.5, abs=0.2) and np.ptp(rows.max(1)) > 15
