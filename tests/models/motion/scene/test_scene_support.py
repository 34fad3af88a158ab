import numpy as np
import pytest

from comfyui_viper.models.motion.scene import support as support_module
from comfyui_viper.models.motion.scene.dino import PatchEncoding
from comfyui_viper.models.motion.scene.segmentation import Proposal
from comfyui_viper.models.motion.scene.support import find_support
from comfyui_viper.models.motion.scene.support_classifier import SUPPORT_KINDS, compute_support_features
from support.scenes import FLOOR_Y, RED, WIDTH, draw_room, draw_shadow, make_ellipse, make_rectangle

BALL = make_ellipse(300, 200, 40)
ROPE = make_rectangle(298, 0, 302, 161) & ~BALL


def find_red_support(image, subject, proposals=()):
    image[subject] = RED
    return find_support(image, subject, list(proposals))


@pytest.mark.parametrize(
    "subject", [make_ellipse(300, FLOOR_Y - 40, 40), make_ellipse(300, 410, 40), make_rectangle(260, 300, 340, 400)]
)
def test_a_subject_on_the_floor_rests_at_its_base(subject):
    _, support = find_red_support(draw_room(), subject)
    assert support.kind == "resting"
    assert (support.surface_y, support.surface_span) == (np.nonzero(subject)[0].max() + 1, (0, WIDTH))


def test_a_shelf_limits_the_surface():
    image, shelf = draw_room(), make_rectangle(200, 240, 500, 270)
    image[shelf] = 250
    _, support = find_red_support(image, BALL, [Proposal(np.where(shelf, 9, -9).astype(np.float32), 0.95)])
    assert (support.kind, support.surface_y, support.surface_span) == ("resting", 240, (200, 500))


def test_an_airborne_subject_lands_on_its_shadow():
    image = draw_room()
    draw_shadow(image, make_ellipse(300, 435, 45, 8))
    _, support = find_red_support(image, BALL)
    assert support.kind == "airborne" and support.surface_y == pytest.approx(435, abs=3)


def test_a_subject_with_no_surface_in_view_stays_where_it_is():
    assert find_red_support(np.full_like(draw_room(), 240), BALL)[1].kind == "resting"


@pytest.mark.parametrize("mask", [BALL, BALL | ROPE], ids=["rope outside the mask", "rope inside the mask"])
def test_a_hanging_subject_has_a_pivot_and_a_tether(mask):
    image = draw_room()
    image[ROPE] = 30
    subject, support = find_red_support(image, mask)
    assert support.kind == "hanging" and support.pivot == pytest.approx((300, 0), abs=4)
    assert support.tether_mask[ROPE].mean() > 0.95 and not (subject & support.tether_mask).any()
    assert subject[BALL].mean() > 0.98


def test_slats_behind_the_subject_are_no_tether():
    image = draw_room()
    image[:FLOOR_Y, np.arange(WIDTH) % 20 < 4] = 30
    assert find_red_support(image, make_rectangle(262, 300, 342, 400))[1].kind == "resting"


def test_chains_that_fan_out_are_one_tether():
    body, chains = make_rectangle(260, 80, 340, 300), np.zeros_like(BALL)
    for row in range(80):
        chains[row, 297 - row // 4 : 303 + row // 4] = True
    subject, support = find_red_support(draw_room(), body | chains)
    assert support.kind == "hanging" and np.array_equal(subject, body)


def test_the_neck_of_a_tightly_framed_bottle_is_no_tether():
    bottle = make_rectangle(250, 150, 350, 400) | make_rectangle(290, 12, 310, 150)
    subject, support = find_red_support(draw_room(), bottle)
    assert support.kind == "resting" and np.array_equal(subject, bottle)


@pytest.mark.parametrize("kind", SUPPORT_KINDS)
def test_the_classifier_decides_where_the_image_shows_no_tether_or_shadow(kind, monkeypatch):
    monkeypatch.setattr(support_module, "classify_support", lambda *_: kind)
    image, subject = draw_room(), make_rectangle(260, 160, 340, 240)
    image[:FLOOR_Y, np.arange(WIDTH) % 20 < 4], image[subject] = 30, RED
    assert find_support(image, subject, [], encoding=object())[1].kind == kind


def test_a_contact_shadow_overrules_an_airborne_prediction(monkeypatch):
    monkeypatch.setattr(support_module, "classify_support", lambda *_: "airborne")
    image, subject = draw_room(), make_rectangle(260, 330, 340, 410)
    image[make_rectangle(255, 405, 345, 414)] //= 3
    image[subject] = RED
    assert find_support(image, subject, [], encoding=object())[1].kind == "resting"


def test_the_classifier_features_separate_the_subject_and_its_context():
    features = np.zeros((24, 36, 3), np.float32)
    features[:10, :, 1], features[10:, :, 2], features[8:12, 13:17] = 1, 1, (1, 0, 0)
    encoding = PatchEncoding(np.ones((24, 36), np.float32), features)
    actual = compute_support_features(encoding, make_rectangle(260, 160, 340, 240))
    assert actual[:9] == pytest.approx(np.eye(3).ravel()) and actual[9] == 0 and actual[-1] == 1


def test_a_pile_carries_the_subject_only_across_its_top():
    pile = make_rectangle(220, 240, 380, 300) | make_rectangle(100, 300, 500, 360)
    proposal = Proposal(np.where(pile, 9, -9).astype(np.float32), 0.95)
    _, support = find_red_support(draw_room(), make_rectangle(270, 180, 330, 240), [proposal])
    assert support.surface_span == (220, 380)
