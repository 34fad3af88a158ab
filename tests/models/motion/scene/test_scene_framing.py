import numpy as np
import pytest
import torch

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.motion.scene import Scene, SceneAnalysis, Support, crop_and_resize_scene, resolve_video_size
from comfyui_viper.models.motion.scene.regions import get_bounding_box
from support.pack import COMFYUI
from support.scenes import HEIGHT, WIDTH, make_ellipse, make_rectangle


def make_analysis(subject, support=None, obstacles=()):
    image = np.random.default_rng(0).integers(1, 256, (*subject.shape, 3), np.uint8)
    support = support or Support("resting", get_bounding_box(subject).bottom, (0, subject.shape[1]))
    background = np.where(subject[..., None], 0, image).astype(np.uint8)
    return SceneAnalysis(image, Scene(image, subject, support, obstacles, background))


@pytest.mark.parametrize(
    ("shape", "requested", "expected"),
    [
        ((500, 500), (0, 0), (640, 640)),
        ((1080, 1920), (0, 0), (864, 480)),
        ((4000, 3000), (0, 0), (544, 736)),
        ((1000, 1500), (832, 0), (832, 560)),
        ((1000, 1500), (0, 480), (720, 480)),
        ((1000, 1500), (16, 32), (16, 32)),
        ((10, 5000), (640, 0), (640, 16)),
    ],
)
def test_a_side_of_zero_follows_the_aspect_ratio(shape, requested, expected):
    assert resolve_video_size(shape, *requested) == expected


@pytest.mark.skipif(not COMFYUI, reason="needs ComfyUI")
@pytest.mark.parametrize("size", [(640, 640), (832, 480), (480, 832), (176, 112), (720, 480)])
@pytest.mark.parametrize("shape", [(480, 720), (701, 533)])
def test_the_center_crop_matches_comfyui(shape, size):
    from comfy.utils import common_upscale

    analysis = make_analysis(make_ellipse(shape[1] / 2, shape[0] / 2, 40, shape=shape))
    scene = crop_and_resize_scene(analysis, *size)
    planes = torch.from_numpy(analysis.original_image).permute(2, 0, 1)[None].float()
    expected = common_upscale(planes, *size, "bilinear", "center")[0].permute(1, 2, 0).numpy()
    assert scene.is_center_crop and np.abs(scene.image - expected).max() < 0.55


@pytest.mark.parametrize("x", [50, 120, 680])
def test_the_crop_shifts_to_keep_a_subject_at_the_side(x):
    subject = make_ellipse(x, 300, 40)
    scene = crop_and_resize_scene(make_analysis(subject), 480, 480)
    assert not scene.is_center_crop
    assert scene.subject_mask.sum() == subject.sum()
    assert scene.support.surface_y == 340
    assert not scene.background[scene.subject_mask].any()
    assert np.array_equal(scene.background[~scene.subject_mask], scene.image[~scene.subject_mask])


def test_a_shape_that_cannot_hold_the_subject_is_refused_with_one_that_can():
    analysis = make_analysis(make_rectangle(20, 200, 700, 300))
    with pytest.raises(ViperError, match="768 and 512"):
        crop_and_resize_scene(analysis, 640, 640)
    assert crop_and_resize_scene(analysis, 768, 512).is_center_crop


def test_a_suggested_size_is_accepted_for_a_subject_that_spans_the_image():
    analysis = make_analysis(make_rectangle(0, 0, 700, 480, (480, 700)))
    assert crop_and_resize_scene(analysis, *resolve_video_size((480, 700))).subject_mask.all()


def test_the_pivot_tether_and_obstacles_move_with_the_crop():
    subject, tether = make_ellipse(360, 300, 40), make_rectangle(359, 50, 361, 260)
    obstacles = make_ellipse(450, 300, 40), make_ellipse(50, 300, 40)
    support = Support("hanging", HEIGHT, (0, WIDTH), (360, 50), tether)
    scene = crop_and_resize_scene(make_analysis(subject, support, obstacles), 240, 240)
    assert scene.support.pivot == pytest.approx((120, 25))
    assert scene.support.tether_mask[30:125, 119:121].any(axis=1).all()
    assert not (scene.support.tether_mask & scene.subject_mask).any()
    assert [get_bounding_box(mask).left for mask in scene.obstacle_masks] == [145]


def test_an_airborne_subject_lands_inside_the_crop():
    scene = crop_and_resize_scene(
        make_analysis(make_ellipse(360, 200, 30), Support("airborne", 450, (0, WIDTH))), 720, 240
    )
    assert get_bounding_box(scene.subject_mask).bottom < scene.support.surface_y < 240


def test_a_clean_background_replaces_the_inpainting():
    analysis = make_analysis(make_ellipse(360, 300, 40))
    assert (crop_and_resize_scene(analysis, 320, 320, np.full((240, 360, 3), 0.2, np.float32)).background == 51).all()
    with pytest.raises(ViperError, match="background is 300x300 and image is 720x480"):
        crop_and_resize_scene(analysis, 320, 320, np.zeros((300, 300, 3), np.uint8))


@pytest.mark.parametrize(("requested", "expected"), [((0, 0), (832, 512)), ((896, 0), (896, 512))])
def test_a_side_of_zero_is_rounded_to_size_multiple(requested, expected):
    analysis = make_analysis(make_ellipse(240, 135, 40, shape=(270, 480)))
    assert crop_and_resize_scene(analysis, *requested, size_multiple=64).image.shape[1::-1] == expected


def test_the_scene_maps_points_through_its_crop():
    scene = crop_and_resize_scene(make_analysis(make_ellipse(680, 300, 30)), 240, 240)
    center = np.argwhere(scene.subject_mask).mean(axis=0)[::-1] + 0.5
    assert scene.crop == pytest.approx((1 / 3, 0, 1, 1))
    assert scene.map_to_original(*center) == pytest.approx((680 / WIDTH, 300 / HEIGHT), abs=0.002)
    assert scene.map_from_original(680 / WIDTH, 300 / HEIGHT) == pytest.approx(center, abs=0.5)


def test_default_area_sets_the_automatic_size():
    assert resolve_video_size((1080, 1920), size_multiple=64, default_area=1280 * 704) == (1280, 704)
