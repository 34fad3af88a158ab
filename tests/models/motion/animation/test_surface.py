"""Sliding and rolling."""

from dataclasses import replace

import numpy as np
import pytest

from comfyui_viper.models.motion.animation.surface import simulate_surface_motion
from comfyui_viper.models.motion.parameters import SurfaceParameters
from support.animations import (
    FPS,
    RADIUS,
    TIMES,
    assert_at_rest,
    assert_within_bounds,
    compute_max_overlap,
    make_box,
    make_disc,
    make_scene,
)

SLIDE = SurfaceParameters(2, (1, 0), speed=8, acceleration=-4, spin=0)
ROLL = SurfaceParameters(2, (1, 0), speed=4, acceleration=0, spin=8, rolls=True)


def test_slide_keeps_the_speed_profile_and_stays_on_its_surface():
    poses = simulate_surface_motion(SLIDE, make_scene(make_box(60, 100, 40, 20), span=(30, 200)), TIMES).subject
    times = TIMES.clip(max=2)
    assert poses.offsets[:, 0] == pytest.approx(120 * (times - times**2 / 4), abs=1)
    assert not poses.offsets[:, 1].any() and not poses.rotations.any()


def test_round_subject_rolls_without_slipping_and_another_slides():
    ball = make_disc(30, 176)
    poses = simulate_surface_motion(ROLL, make_scene(ball), TIMES).subject
    assert poses.rotations == pytest.approx(poses.offsets[:, 0] / RADIUS, rel=0.02) and poses.rotations[-1] > 15
    assert_at_rest(ball, poses)
    animation = simulate_surface_motion(ROLL, make_scene(make_box(60, 178, 40, 20)), TIMES)
    assert not animation.subject.rotations.any() and "not round" in animation.notes[0]


def test_airborne_subject_lands():
    block = make_box(60, 100, 40, 20, 0.3)
    poses = simulate_surface_motion(SLIDE, make_scene(block, "airborne"), TIMES).subject
    assert_within_bounds(block, poses)
    assert_at_rest(block, poses)


def test_hanging_subject_swings_on_its_pivot():
    poses = simulate_surface_motion(SLIDE, make_scene(make_disc(160, 120), "hanging", pivot=(160, 0)), TIMES).subject
    assert np.hypot(*(poses.offsets + np.array([0, 120])).T) == pytest.approx(120) and poses.offsets[FPS // 2, 0] > 20


@pytest.mark.parametrize("obstacle", [make_disc(120, 176), make_box(120, 173, 30, 30), make_disc(52, 176)])
def test_obstacle_is_pushed_and_never_penetrated(obstacle):
    ball = make_disc(30, 176)
    scene = make_scene(ball, obstacles=[obstacle & ~ball, make_disc(290, 60)])
    animation = simulate_surface_motion(SLIDE, scene, TIMES)
    assert animation.obstacles[0].offsets[-1, 0] > 5 and animation.obstacles[1].is_static
    assert compute_max_overlap(scene, animation) < 0.06
    assert_at_rest(obstacle & ~ball, animation.obstacles[0])


def test_stacked_obstacle_falls_when_its_supporter_leaves():
    top = make_box(60, 158, 16, 16)
    animation = simulate_surface_motion(SLIDE, make_scene(make_box(60, 178, 40, 20), obstacles=[top]), TIMES)
    assert_at_rest(top, animation.obstacles[0])


@pytest.mark.parametrize("direction", [-1, 1])
def test_direction_overrides_the_reference_and_the_free_space(direction):
    scene = replace(make_scene(make_box(60, 100, 40, 20)), direction=direction)
    animation = simulate_surface_motion(SLIDE, scene, TIMES)
    assert direction * animation.subject.offsets[-1, 0] > 35 and not animation.notes
