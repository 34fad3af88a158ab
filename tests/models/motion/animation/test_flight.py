"""Drops, throws and bounces."""

import numpy as np
import pytest

from comfyui_viper.models.motion.animation.flight import simulate_flight
from comfyui_viper.models.motion.parameters import BallisticParameters
from support.animations import (
    FLOOR_Y,
    FPS,
    RADIUS,
    TIMES,
    assert_at_rest,
    assert_within_bounds,
    compute_drop_heights,
    compute_max_overlap,
    make_box,
    make_disc,
    make_drop,
    make_scene,
    transform_pixels,
)

DROP_HEIGHT = FLOOR_Y - RADIUS - 40
THROW = BallisticParameters(0.8, 50, (10, -20))


def make_airborne_ball(x=160, y=40, **options):
    return make_scene(make_disc(x, y), "airborne", **options)


@pytest.mark.parametrize("restitution", [0.3, 0.7, 0.93])
@pytest.mark.parametrize("obstacles", [(), (make_disc(40, 176),)])
def test_drop_has_exact_heights_and_timing(restitution, obstacles):
    animation = simulate_flight(make_drop(restitution), make_airborne_ball(obstacles=obstacles), TIMES)
    expected = DROP_HEIGHT - compute_drop_heights(TIMES, DROP_HEIGHT, restitution)
    assert animation.subject.offsets[:, 1] == pytest.approx(expected, abs=0.05)
    assert all(poses.is_static for poses in animation.obstacles)


def test_clip_that_ends_in_flight_is_extrapolated():
    short, whole = (simulate_flight(make_drop(duration=time), make_airborne_ball(), TIMES) for time in (1.0, 2.7))
    assert short.subject.offsets == pytest.approx(whole.subject.offsets, abs=0.05) and "carried on" in short.notes[0]


def test_tall_subject_bounces_upright_on_its_own_surface():
    glass = make_box(160, 110, 20, 60)
    poses = simulate_flight(make_drop(x_speed=3, spin=4), make_scene(glass, span=(120, 200)), TIMES).subject
    heights = -poses.offsets[:, 1]
    assert heights.argmax() == pytest.approx(0.35 * FPS, abs=1) and heights.max() == pytest.approx(80, abs=1)
    assert heights[round(0.7 * FPS)] == pytest.approx(0, abs=0.1) and not poses.rotations.any()
    assert 0 < poses.offsets[-1, 0] <= 10
    assert_within_bounds(glass, poses, 140)
    assert_at_rest(glass, poses, 140)


def test_resting_subject_is_thrown_up_for_a_drop_with_no_rebound():
    animation = simulate_flight(make_drop(None, duration=0.6), make_scene(make_disc(160, 176)), TIMES)
    heights = -animation.subject.offsets[:, 1]
    assert heights.argmax() == 0.5 * FPS and heights.max() > 100 and abs(heights[FPS:]).max() < 1e-6
    assert "thrown up" in animation.notes[0]


def test_rebound_higher_than_the_start_stays_in_the_frame():
    parameters = BallisticParameters(2, 64, (0, 24), (0.125, 1.025), restitution=0.9)
    scene = make_airborne_ball(y=16)
    animation = simulate_flight(parameters, scene, TIMES)
    assert_within_bounds(scene.subject_mask, animation.subject)
    assert "to stay in the frame" in animation.notes[0] and animation.subject.offsets[:, 1].max() > 150


@pytest.mark.parametrize(("x", "direction"), [(30, 1), (300, -1)])
def test_wide_path_is_narrowed_or_mirrored_and_rolls_out(x, direction):
    scene = make_airborne_ball(x)
    animation = simulate_flight(make_drop(x_speed=10), scene, TIMES)
    poses = animation.subject
    assert direction * poses.offsets[-1, 0] > 200 and ("mirrored" in " ".join(animation.notes)) == (direction < 0)
    assert poses.rotations[-1] == pytest.approx((poses.offsets[-1, 0] - poses.offsets[25, 0]) / RADIUS, rel=0.01)
    assert_within_bounds(scene.subject_mask, poses)
    assert_at_rest(scene.subject_mask, poses)


@pytest.mark.parametrize(("y", "kind"), [(150, "airborne"), (176, "resting")])
def test_throw_keeps_its_shape_and_ends_on_the_surface(y, kind):
    scene = make_scene(make_disc(20, y), kind)
    poses = simulate_flight(THROW, scene, TIMES).subject
    peak_x, peak_y = poses.offsets[poses.offsets[:, 1].argmin()]
    assert -peak_y / peak_x == pytest.approx(1, abs=0.1)
    assert_at_rest(scene.subject_mask, poses)


def test_kicks_keep_their_times_and_speeds():
    kicks = BallisticParameters(2.2, 40, (0, 0), (0.4, 1.0, 1.8), rebound_speeds=(10, 14, 8))
    heights = DROP_HEIGHT - simulate_flight(kicks, make_airborne_ball(), TIMES).subject.offsets[:, 1]
    assert heights[[20, 50, 90]] == pytest.approx(0, abs=0.05)
    assert heights[[35, 70, 100]] == pytest.approx(DROP_HEIGHT * np.square([10, 14, 8]) / 16**2, abs=0.05)


@pytest.mark.parametrize("restitution", [None, 0.6])
@pytest.mark.parametrize("spin", [None, 3.0, -9.0])
def test_tilted_block_settles_on_a_face(restitution, spin):
    block = make_box(160, 50, 44, 24, 0.6)
    poses = simulate_flight(make_drop(restitution, spin=spin), make_scene(block, "airborne"), TIMES).subject
    assert abs(np.sin(2 * (poses.rotations[-1] + 0.6))) < 0.15
    assert_within_bounds(block, poses)
    assert_at_rest(block, poses)


def test_soft_subject_flattens_at_a_contact_only():
    scene = make_airborne_ball()
    poses = simulate_flight(make_drop(squash=0.3), scene, TIMES).subject
    pixels = transform_pixels(scene.subject_mask, poses)[25]
    assert (*np.ptp(pixels, axis=0) + 1, pixels[:, 1].max()) == pytest.approx((29, 17, FLOOR_Y), abs=1.5)
    assert poses.compressions[[0, 12, 42, -1]] == pytest.approx(0)


def test_falling_subject_strikes_an_obstacle_under_it():
    scene = make_airborne_ball(obstacles=[make_disc(168, 176)])
    animation = simulate_flight(make_drop(), scene, TIMES)
    assert animation.obstacles[0].offsets[-1, 0] > 5 and animation.subject.offsets[-1, 0] < -5
    assert compute_max_overlap(scene, animation) < 0.03
    assert_within_bounds(scene.subject_mask, animation.subject)


def test_hanging_subject_bounces_under_its_pivot():
    scene = make_scene(make_disc(160, 120), "hanging", pivot=(160, 0))
    offsets = simulate_flight(make_drop(x_speed=5), scene, TIMES).subject.offsets
    assert not offsets[:, 0].any() and offsets[:, 1].min() < -40 and offsets[:, 1].max() == offsets[-1, 1] == 0


def test_curved_subject_stops_rocking():
    oval = make_disc(152, 50, 18) | make_disc(160, 54, 18) | make_disc(168, 58, 18)
    poses = simulate_flight(make_drop(None, spin=1), make_scene(oval, "airborne"), TIMES).subject
    assert np.ptp(poses.rotations[25:]) > 0.3
    assert_at_rest(oval, poses)
