"""The guide's settings and limits."""

import numpy as np
import pytest

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.motion.animation.oscillation import simulate_oscillation
from comfyui_viper.models.motion.parameters import OscillationParameters
from comfyui_viper.models.motion.retargeting import GuideSettings, retarget_motion
from support.animations import (
    FLOOR_Y,
    FPS,
    HEIGHT,
    RADIUS,
    compute_drop_heights,
    make_box,
    make_disc,
    make_drop,
    make_motion,
    make_scene,
)

LENGTH = 101
DROP = make_motion(make_drop())
SCENES = {
    "airborne": make_scene(make_disc(160, 40), "airborne"),
    "resting": make_scene(make_disc(160, 40)),
    "hanging": make_scene(make_disc(160, 40), "hanging", pivot=(160, 0)),
}


def make_guide(motion=DROP, scene=SCENES["airborne"], length=LENGTH, fps=FPS, **settings):
    return retarget_motion(motion, scene, GuideSettings(length, fps, **settings))


def get_subject_rows(guide):
    return 40 + (guide.points[:, 0, 1] - guide.points[0, 0, 1]).numpy()


@pytest.mark.parametrize(
    ("support", "floor"), [("airborne", 0), ("airborne", 0.6), ("airborne", 1.0), ("resting", 0.94), ("hanging", 0.94)]
)
def test_subject_lands_on_the_floor_with_the_clips_timing(support, floor):
    rest_y = (floor * HEIGHT or FLOOR_Y) - RADIUS
    expected = rest_y - compute_drop_heights(np.arange(LENGTH) / FPS, rest_y - 40)
    assert get_subject_rows(make_guide(scene=SCENES[support], floor=floor)) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(("support", "floor"), [("resting", 0), ("resting", 0.27), ("airborne", 0.27)])
def test_subject_on_the_floor_starts_with_the_first_rebound(support, floor):
    guide = make_guide(scene=SCENES[support], floor=floor)
    rows = get_subject_rows(guide)
    assert rows.argmin() == pytest.approx(0.35 * FPS, abs=1) and rows.max() == pytest.approx(40, abs=0.05)
    assert "first rebound" in guide.notes[0]


def test_floor_leaves_a_swinging_subject_on_its_pivot():
    swing = make_motion(OscillationParameters(2, 1, 2, 0, 0, (1, 0), 0.4), "oscillation", simulate_oscillation)
    with_floor, without = (make_guide(swing, SCENES["hanging"], floor=floor).frames for floor in (0.94, 0))
    assert with_floor.equal(without)


def test_speed_undoes_slow_motion_and_a_partial_video_gets_a_note():
    slow_motion = make_motion(make_drop(fall_time=2.0, duration=9))
    guide = make_guide(slow_motion, speed=4)
    assert get_subject_rows(guide) == pytest.approx(get_subject_rows(make_guide()), abs=0.05)
    assert not any("raise speed" in note for note in guide.notes)
    assert "raise speed if the clip is in slow motion" in make_guide(slow_motion).notes[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"floor": 0.1}, "above the subject"),
        ({"floor": 2}, "floor is 2"),
        ({"speed": 0}, "speed is 0"),
        ({"fps": 0}, "fps is 0"),
        ({"length": 11}, "length is 11.*Use 9"),
        ({"length": 1}, "length is 1.*Use 5"),
        ({"length": 10001}, "Lower width, height or length"),
        ({"length": 5, "speed": 0.1}, "hardly move"),
        ({"scene": make_scene(make_box(160, 90, 40, 180))}, "hardly move"),
    ],
)
def test_guide_that_cannot_show_the_motion_is_refused(options, message):
    with pytest.raises(ViperError, match=message):
        make_guide(**options)
