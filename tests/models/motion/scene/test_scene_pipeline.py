from dataclasses import asdict
from unittest.mock import patch

import numpy as np
import pytest
import torch

from comfyui_viper.demo import simulator
from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.image import read_image
from comfyui_viper.models.motion.sam import load_sam
from comfyui_viper.models.motion.scene import (
    SceneEdits,
    analyze_scene,
    apply_support_edits,
    build_scene,
    crop_and_resize_scene,
)
from comfyui_viper.models.motion.scene.cache import SceneCache
from comfyui_viper.models.motion.scene.dino import load_dino
from comfyui_viper.models.motion.scene.regions import compute_iou, get_bounding_box
from support.pack import ROOT
from support.scenes import BLUE, HEIGHT, RED, WIDTH, draw_room, make_ellipse, make_rectangle, make_rounded_corners

LARGE, SMALL = make_ellipse(330, 320, 80), make_ellipse(600, 365, 35)
HAT, DISTANT = make_rectangle(295, 185, 365, 250) & ~LARGE, make_rectangle(60, 60, 130, 110)
CLICK_EDITS = SceneEdits(tuple((x / WIDTH, y / HEIGHT) for x, y in [(330, 320), (330, 210), (95, 85)]), support_y=0.95)


@pytest.fixture(scope="module")
def dino(dino_directory):
    return load_dino(dino_directory)


def fail_on_dino_load():
    pytest.fail("A mask that marks the subject must not load DINOv2.")


def draw_balls():
    image = draw_room()
    image[LARGE], image[SMALL] = RED, BLUE
    return image


@pytest.mark.parametrize(
    ("mask", "min_iou"),
    [
        (make_rectangle(585, 362, 615, 367), 0.9),
        (make_ellipse(597, 368, 55) & ~make_ellipse(597, 368, 50), 0.9),
        (SMALL, 1),
        (~SMALL, 1),
    ],
    ids=["scribble", "loop", "exact", "cutout"],
)
def test_a_mask_chooses_the_subject(sam, mask, min_iou):
    scene = build_scene(sam, fail_on_dino_load, draw_balls() / 255, mask.astype(np.float32), WIDTH, HEIGHT)
    assert scene.is_subject_prompted and compute_iou(scene.subject_mask, SMALL) >= min_iou


def test_a_scribble_on_a_label_chooses_the_whole_object(sam):
    image = draw_balls()
    image[make_ellipse(330, 320, 30)] = 250
    scribble = make_rectangle(310, 317, 370, 323).astype(np.float32)
    assert compute_iou(build_scene(sam, fail_on_dino_load, image, scribble, WIDTH, HEIGHT).subject_mask, LARGE) > 0.9


def test_a_blank_image_is_refused(sam, dino):
    with pytest.raises(ViperError, match="No subject stands out"):
        analyze_scene(sam, lambda: dino, np.full((300, 300, 3), 128, np.uint8))


def test_the_salient_object_is_the_subject_and_its_neighbor_an_obstacle(sam, dino):
    scene = build_scene(sam, lambda: dino, draw_balls(), None, WIDTH, HEIGHT)
    assert compute_iou(scene.subject_mask, LARGE) > 0.9 and scene.support.kind == "resting"
    assert [compute_iou(mask, SMALL) > 0.85 for mask in scene.obstacle_masks] == [True]


def test_the_sample_duck_is_whole_despite_transparency_and_a_wide_crop(sam, dino):
    image = read_image(ROOT / "web" / "samples" / "viper_duck.jpg").numpy()
    mask = make_rounded_corners(40, image.shape[:2]).astype(np.float32)
    image[mask == 1], mask[100, 500] = 0, 5 / 255
    analysis = analyze_scene(sam, lambda: dino, image, mask)
    square, wide = crop_and_resize_scene(analysis), crop_and_resize_scene(analysis, 832, 480)
    assert get_bounding_box(square.subject_mask) == pytest.approx((129, 75, 311, 256), abs=6)
    assert square.support.kind == "airborne" and square.support.surface_y == pytest.approx(532, abs=12)
    assert square.is_center_crop and not wide.is_center_crop
    assert wide.subject_mask.sum() == pytest.approx(square.subject_mask.sum() * 1.3**2, rel=0.02)


def test_the_miniature_ball_is_airborne_over_its_floor(sam, dino):
    scenes = simulator.BallScenes.sample_random(1, torch.Generator().manual_seed(0))
    scene = build_scene(sam, lambda: dino, scenes.render_drops()[0, 0].numpy(), None, simulator.WIDTH, simulator.HEIGHT)
    expected = make_ellipse(
        float(scenes.x), float(scenes.y), simulator.RADIUS, shape=(simulator.HEIGHT, simulator.WIDTH)
    )
    assert compute_iou(scene.subject_mask, expected) > 0.8 and not scene.obstacle_masks
    assert scene.support.kind == "airborne" and scene.support.surface_y == pytest.approx(simulator.FLOOR, abs=0.2)
    assert np.ptp(scene.background[:20], axis=(0, 1)).max() < 8


def test_the_models_run_on_a_second_device_and_the_cache_stays_on_the_cpu(sam_directory, dino_directory, strict_device):
    sam, dino = load_sam(sam_directory, strict_device), load_dino(dino_directory, strict_device)
    cache = SceneCache(lambda _: sam, lambda: dino)
    assert (
        compute_iou(crop_and_resize_scene(cache.analyze_scene("", draw_balls()), WIDTH, HEIGHT).subject_mask, LARGE)
        > 0.9
    )
    (analysis,) = cache._images._values.values()
    assert {embedding.device.type for embedding in analysis.embeddings} == {"cpu"}


@pytest.fixture(scope="module")
def clicked_analysis(sam, dino):
    image = draw_balls()
    image[make_ellipse(330, 320, 30)], image[HAT], image[DISTANT] = 250, (20, 140, 20), 30
    return analyze_scene(sam, lambda: dino, image, edits=CLICK_EDITS)


def test_clicks_select_the_whole_subject_a_part_and_an_obstacle(clicked_analysis):
    scene = crop_and_resize_scene(clicked_analysis, WIDTH, HEIGHT)
    assert scene.is_subject_prompted and compute_iou(scene.subject_mask, LARGE | HAT) > 0.9
    assert compute_iou(scene.obstacle_masks[0], DISTANT) > 0.85 and scene.support.kind == "airborne"


def test_further_clicks_run_no_encoder_and_give_the_uncached_result(sam, dino, clicked_analysis):
    cache, image, points = (
        SceneCache(lambda _: sam, lambda: dino),
        clicked_analysis.original_image,
        CLICK_EDITS.subject_points,
    )
    cache.analyze_scene("", image, points=points[:1])
    with (
        patch.object(sam.image, "get_image_embeddings", side_effect=AssertionError("SAM's encoder ran")),
        patch.object(dino, "encode_patches", side_effect=AssertionError("DINOv2 ran")),
    ):
        cached = cache.analyze_scene("", image, points=points)
    np.testing.assert_equal(asdict(apply_support_edits(cached, CLICK_EDITS)), asdict(clicked_analysis))


def test_a_click_outside_the_masked_subject_replaces_it(sam):
    edits = SceneEdits(((600 / WIDTH, 365 / HEIGHT),))
    scene = build_scene(sam, fail_on_dino_load, draw_balls(), LARGE.astype(np.float32), WIDTH, HEIGHT, edits=edits)
    assert compute_iou(scene.subject_mask, SMALL) > 0.9
