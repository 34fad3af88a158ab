"""Motion that no model explains."""

import numpy as np
import pytest

from comfyui_viper.models.motion.animation.replay import replay_trajectory
from comfyui_viper.models.motion.parameters import Trajectory
from support.animations import FPS, TIMES, assert_at_rest, assert_within_bounds, make_box, make_disc, make_scene

PATH_TIMES = TIMES[: FPS + 1]
ZIGZAG = np.stack([2 * PATH_TIMES, -PATH_TIMES - 0.3 * np.sin(12 * PATH_TIMES) ** 2], -1)


def test_path_is_replayed_in_diameters_and_the_subject_then_settles():
    ball = make_disc(60, 176)
    poses = replay_trajectory(Trajectory(PATH_TIMES + 5, ZIGZAG + 7, 0 * PATH_TIMES), make_scene(ball), TIMES).subject
    assert poses.offsets[:FPS] == pytest.approx(24 * ZIGZAG[:FPS], abs=0.5)
    assert_at_rest(ball, poses)


@pytest.mark.parametrize("y_factor", [20, -20])
def test_large_path_stays_between_the_frame_and_the_surface(y_factor):
    block = make_box(60, 178, 40, 20)
    trajectory = Trajectory(PATH_TIMES, ZIGZAG * (20, y_factor), 2 * PATH_TIMES)
    poses = replay_trajectory(trajectory, make_scene(block), TIMES).subject
    assert poses.offsets[:, 1].min() < -100
    assert_within_bounds(block, poses)
    assert_at_rest(block, poses)


def test_hanging_subject_stays_within_its_tether():
    scene = make_scene(make_disc(160, 120), "hanging", pivot=(160, 0))
    offsets = replay_trajectory(Trajectory(PATH_TIMES, ZIGZAG, 0 * PATH_TIMES), scene, TIMES).subject.offsets
    assert (
        np.hypot(*(offsets + np.array([0, 120])).T).max() < 121 and offsets[:, 0].min() < -10 < 30 < offsets[:, 0].max()
    )


def test_a_subject_longer_than_the_frame_is_high_turns_only_as_far_as_it_fits():
    plank = make_box(160, 178, 260, 20)
    poses = replay_trajectory(Trajectory(PATH_TIMES, ZIGZAG / 50, 3 * PATH_TIMES), make_scene(plank), TIMES).subject
    assert 0.5 < poses.rotations.max() < 0.85
    assert_within_bounds(plank, poses)
