import numpy as np
import pytest

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.motion.scene import Scene, SceneAnalysis, SceneEdits, Support, apply_support_edits
from support.scenes import HEIGHT, RED, WIDTH, draw_room, make_ellipse, make_rectangle

BALL = make_ellipse(360, 200, 40)
ROPE = make_rectangle(358, 0, 362, 161) & ~BALL


def make_analysis(has_rope=False, is_rope_detected=False):
    image, background = draw_room(), draw_room()
    image[BALL], image[ROPE & has_rope], background[ROPE & has_rope & (not is_rope_detected)] = RED, 30, 30
    support = Support("resting", 240, (200, 500))
    if is_rope_detected:
        support = Support("hanging", HEIGHT, (0, WIDTH), (360, 0), ROPE)
    return SceneAnalysis(image, Scene(image, BALL, support, (), background))


def test_empty_edits_keep_the_scene():
    analysis = make_analysis()
    assert apply_support_edits(analysis, SceneEdits()).scene is analysis.scene


@pytest.mark.parametrize(
    ("support_y", "expected"), [(0.75, ("airborne", 360, (0, WIDTH))), (0.505, ("resting", 240, (200, 500)))]
)
def test_support_y_sets_the_surface_and_keeps_the_background(support_y, expected):
    analysis = make_analysis()
    scene = apply_support_edits(analysis, SceneEdits(support_y=support_y)).scene
    assert (scene.support.kind, scene.support.surface_y, scene.support.surface_span) == expected
    assert scene.background is analysis.scene.background


def test_a_pivot_makes_the_visible_line_a_tether_and_inpaints_it():
    scene = apply_support_edits(make_analysis(has_rope=True), SceneEdits(pivot=(0.505, 0))).scene
    assert scene.support.kind == "hanging" and scene.support.pivot == pytest.approx((363.6, 0))
    assert scene.support.tether_mask[ROPE].mean() > 0.95
    assert np.abs(scene.background.astype(int) - draw_room()).max() < 8


@pytest.mark.parametrize("pivot", [(0.5, -1), (0.5, 0.38)], ids=["above the image", "inside the subject"])
def test_a_pivot_with_no_visible_line_has_no_tether(pivot):
    support = apply_support_edits(make_analysis(), SceneEdits(pivot=pivot)).scene.support
    assert support.kind == "hanging" and not support.tether_mask.any()


def test_the_tether_above_a_lowered_pivot_is_static():
    scene = apply_support_edits(make_analysis(True, True), SceneEdits(pivot=(0.5, 80 / HEIGHT))).scene
    assert np.array_equal(scene.support.tether_mask[80:150], ROPE[80:150]) and not scene.support.tether_mask[:80].any()
    assert np.array_equal(scene.background[:70], scene.image[:70])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"support_y": 0.2}, "above the subject's centre"),
        ({"pivot": (0.5, 0.9)}, "not above the subject's centre"),
        ({"support_y": float("nan")}, "support's y is nan"),
        ({"subject_points": ((1.5, 0.5),)}, "x of a subject point is 1.5"),
        ({"subject_points": ((0.5, 0.5),) * 17}, "limit is 16"),
    ],
)
def test_invalid_edits_are_refused(arguments, message):
    with pytest.raises(ViperError, match=message):
        apply_support_edits(make_analysis(), SceneEdits(**arguments))
