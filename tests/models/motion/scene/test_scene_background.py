import cv2
import numpy as np
import pytest

from comfyui_viper.models.motion.scene import Support
from comfyui_viper.models.motion.scene.background import reconstruct_background
from comfyui_viper.models.motion.scene.inpainting import inpaint_image
from comfyui_viper.models.motion.scene.segmentation import Proposal
from support.scenes import BLUE, FLOOR_Y, RED, WIDTH, draw_room, draw_shadow, make_ellipse, make_rectangle


def compute_error(image, expected):
    return np.abs(image.astype(int) - expected).max(axis=2)


def draw_stripes():
    image = draw_room()
    image[:, np.arange(WIDTH) % 24 < 8] = 40
    return image


@pytest.mark.parametrize("expected", [draw_room(), draw_stripes()], ids=["edge", "texture"])
def test_inpainting_continues_the_structure_around_the_hole(expected):
    hole, image = make_ellipse(300, FLOOR_Y - 20, 70), expected.copy()
    image[hole] = RED
    filled = inpaint_image(image, hole, np.zeros_like(hole))
    telea = cv2.inpaint(image, hole.astype(np.uint8), 3, cv2.INPAINT_TELEA)
    assert np.array_equal(filled[~hole], image[~hole])
    assert compute_error(filled, expected).mean() < compute_error(telea, expected).mean() / 3


@pytest.mark.parametrize("bounds", [(0, 0, 200, 480), (3, 3, 717, 477), (719, 479, 720, 480)])
def test_a_hole_at_the_border_is_filled(bounds):
    hole = make_rectangle(*bounds)
    image = np.where(hole[..., None], RED, BLUE).astype(np.uint8)
    assert compute_error(inpaint_image(image, hole, np.zeros_like(hole)), np.array(BLUE)).max() <= 2


@pytest.mark.parametrize(
    "trace", [make_ellipse(305, 390, 55, 10), make_ellipse(300, 430, 40)], ids=["shadow", "reflection"]
)
def test_no_trace_of_the_subject_or_an_obstacle_is_left(trace):
    image, subject, obstacle = draw_room(), make_ellipse(300, 350, 40), make_ellipse(550, 350, 40)
    draw_shadow(image, trace)
    image[subject], image[obstacle] = RED, BLUE
    image = cv2.GaussianBlur(image, (0, 0), 1)
    background = reconstruct_background(image, subject, Support("resting", 390, (0, WIDTH)), (obstacle,), [])
    errors = compute_error(background, cv2.GaussianBlur(draw_room(), (0, 0), 1))
    assert np.percentile(errors[subject | obstacle | trace], 95) < 8


def test_the_floor_between_a_large_subject_and_the_border_is_kept():
    image, subject = draw_stripes(), make_rectangle(200, 100, 520, 440)
    image[subject], image[465:470, 300:400] = RED, 255
    background = reconstruct_background(image, subject, Support("hanging", 480, (0, WIDTH), (360, 0)), (), [])
    assert np.array_equal(background[460:], image[460:])


def test_a_dark_object_beside_the_subject_is_not_removed_as_its_shadow():
    image, subject, neighbor = draw_room(), make_rectangle(240, 270, 360, 390), make_rectangle(340, 365, 400, 410)
    image[neighbor], image[subject] = 30, RED
    proposal = Proposal(np.where(neighbor & ~subject, 9, -9).astype(np.float32), 0.95)
    background = reconstruct_background(image, subject, Support("resting", 390, (0, WIDTH)), (), [proposal])
    assert np.array_equal(background[365:410, 380:400], image[365:410, 380:400])


def test_inpainting_keeps_the_contrast_of_a_fine_texture():
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(128, 60, (240, 320)), (0, 0), 1)
    image, hole = np.dstack([noise] * 3).astype(np.uint8), make_ellipse(160, 120, 70, shape=noise.shape)
    filled = inpaint_image(image * ~hole[..., None], hole, np.zeros_like(hole))[80:160, 120:200, 0].astype(int)
    for axis in (0, 1):  # a streak has no contrast along one axis
        assert np.diff(filled, axis=axis).std() > 0.75 * np.diff(noise, axis=axis).std()
