"""A tracked region that is only a part of what moves."""

import numpy as np
import pytest

from comfyui_viper.models.motion.errors import NoMotionError
from comfyui_viper.models.motion.nonrigid import detect_nonrigid_event_in_track
from comfyui_viper.models.motion.tracking.attachment import is_attached
from comfyui_viper.models.progress import no_op_progress
from support.nonrigid import BOX, TOP, X, Y, compute_bend, make_track, render_warps

TIP = np.hypot(X - 95, Y - TOP - 12) < 9


def find_bend_sources(time):
    return X - 2 * compute_bend(time, Y, period=4), Y


def find_slide_sources(time):
    return X - 20 * time, Y


def make_tip_track(find_sources, object_mask):
    return make_track(render_warps(find_sources, 18, object_mask)[0], render_warps(find_sources, 18, TIP)[1])


@pytest.mark.parametrize(("object_mask", "expected"), [(BOX, True), (TIP, False)], ids=["part", "free object"])
def test_only_a_part_of_a_moving_object_is_attached(object_mask, expected):
    assert is_attached(make_tip_track(find_slide_sources, object_mask)) == expected


def test_a_part_gives_the_deformation_of_its_whole_object(sam):
    event = detect_nonrigid_event_in_track(sam, make_tip_track(find_bend_sources, BOX), lambda _: None, no_op_progress)
    assert event.dynamics.kind == "deformation"
    assert event.track.diameter == pytest.approx(np.sqrt(4 * BOX.sum() / np.pi), rel=0.1)


def test_a_part_that_the_user_selected_stays_rigid():
    track = make_tip_track(find_bend_sources, BOX)
    assert detect_nonrigid_event_in_track(None, track, lambda _: TIP[None], no_op_progress) is None


def test_a_part_of_something_that_reaches_into_the_frame_is_refused(sam):
    track = make_tip_track(find_slide_sources, (abs(X - 95) < 25) & (Y < TOP + 26))
    with pytest.raises(NoMotionError, match="a hand or a vessel"):
        detect_nonrigid_event_in_track(sam, track, lambda _: None, no_op_progress)
