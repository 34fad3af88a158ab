"""The guide's frames, masks, tracks and preview."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from comfyui_viper.models.motion.animation.flight import simulate_flight
from comfyui_viper.models.motion.animation.oscillation import simulate_oscillation
from comfyui_viper.models.motion.animation.surface import simulate_surface_motion
from comfyui_viper.models.motion.parameters import OscillationParameters, SurfaceParameters
from comfyui_viper.models.motion.rendering.guide import render_guide
from comfyui_viper.models.motion.rendering.preview import OUTLINE_COLOR, GuidePreview
from comfyui_viper.models.motion.rendering.tracks import sample_background_points, sample_track_points
from support.animations import FLOOR_Y, HEIGHT, TIMES, WIDTH, make_disc, make_drop, make_scene

RED, GREEN, BLUE = range(3)


def find_color(frames, channel):
    return (2 * frames[..., channel] - frames.sum(-1) > 0.4).numpy()


def select_moving_points(guide):
    return guide.points[:, (guide.points != guide.points[0]).any(2).any(0)]


@pytest.fixture(scope="module")
def drop():
    scene = make_scene(make_disc(100, 40), "airborne")
    animation = simulate_flight(make_drop(x_speed=1, spin=3), scene, TIMES[:61])
    return scene, animation, render_guide(scene, animation)


def test_first_frame_is_the_image_and_values_are_in_range(drop):
    scene, _, guide = drop
    assert torch.equal(guide.frames[0], torch.from_numpy(scene.image) / 255)
    assert guide.frames.shape == (61, HEIGHT, WIDTH, 3) and guide.frames.min() >= 0 and guide.frames.max() <= 1


def test_subject_mask_and_tracks_agree_to_a_fraction_of_a_pixel(drop):
    scene, animation, guide = drop
    masks, expected = guide.masks.numpy(), animation.subject.origin + animation.subject.offsets
    areas = masks.sum((1, 2))
    centroids = np.einsum("fyx,cyx->fc", masks, np.mgrid[:HEIGHT, :WIDTH][::-1] + 0.5) / areas[:, None]
    assert centroids == pytest.approx(expected, abs=0.05) and areas == pytest.approx(scene.subject_mask.sum(), rel=0.01)
    assert guide.points[:, 0].numpy() == pytest.approx(expected, abs=0.75)
    red = find_color(guide.frames, RED)
    assert not red[masks < 0.3].any() and red[masks > 0.9].all()
    x, y = select_moving_points(guide).long().numpy().T
    assert len(x) > 1 and red[np.arange(61), y, x].all()


def test_static_tracks_hold_the_background_and_are_hidden_under_the_subject(drop):
    guide, moving_count = drop[2], select_moving_points(drop[2]).shape[1]
    x, y = guide.points[0, moving_count:].long().T
    assert len(x) > 200 and guide.visibility[0].all() and guide.visibility[:, :moving_count].all()
    assert torch.equal(guide.visibility[:, moving_count:], guide.masks[:, y, x] < 0.5) and not guide.visibility.all()


def test_large_subject_has_dense_tracks_within_the_limit():
    mask = np.ones((640, 640), bool)
    assert 700 < len(sample_track_points(mask, 768)) <= 768 and len(sample_background_points(~mask)) == 256


def test_subject_leaves_the_background_behind(drop):
    scene, _, guide = drop
    assert torch.equal(guide.frames[25, :150], torch.from_numpy(scene.background[:150]) / 255)


def test_contact_shadow_follows_the_subject_and_fades_with_height(drop):
    scene, _, guide = drop
    darkening = 1 - guide.frames[:, FLOOR_Y, :, 0].numpy() / (scene.background[FLOOR_Y, :, 0] / 255)
    assert darkening[25].max() > 0.3 and darkening[1].max() < 0.02
    assert darkening[[25, 60]].argmax(1) == pytest.approx(guide.points[[25, 60], 0, 0].numpy(), abs=2)


@pytest.mark.parametrize(("axis", "angle"), [((1, 0), 0.4), ((0, 1), None)])
@pytest.mark.parametrize("pivot_y", [0, -60])
def test_tether_joins_the_pivot_and_the_subject_in_every_frame(axis, angle, pivot_y):
    scene = make_scene(make_disc(160, 120), "hanging", pivot=(160, pivot_y))
    animation = simulate_oscillation(OscillationParameters(2, 1, 1.5, 0, 0, axis, angle), scene, TIMES[:51])
    guide = render_guide(scene, animation)
    attached = find_color(guide.frames, GREEN) | find_color(guide.frames, RED) | (guide.masks.numpy() > 0.4)
    for frame, green, offset in zip(attached, find_color(guide.frames, GREEN), animation.subject.offsets, strict=True):
        rows = np.arange(1, round(120 + offset[1]))
        columns = 160 + offset[0] * (rows + 0.5 - pivot_y) / (120 + offset[1] - pivot_y)
        assert frame[rows, columns.astype(int)].all() and 200 < green.sum() < 700


def test_struck_obstacle_is_masked_and_tracked_and_a_static_one_is_kept():
    struck, static = make_disc(120, 176), make_disc(280, 60)
    scene = make_scene(make_disc(30, 176), obstacles=[struck, static])
    guide = render_guide(scene, simulate_surface_motion(SurfaceParameters(2, (1, 0), 8, -4), scene, TIMES[:101]))
    blue = find_color(guide.frames[-1], BLUE)
    assert blue[static].all() and not blue[struck].any() and not guide.masks[:, static].any()
    assert (guide.masks[-1].numpy()[blue & ~static] > 0.3).all()
    x, y = select_moving_points(guide)[-1, -1].long()
    assert blue[y, x]


def test_preview_saves_every_frame_with_an_outline(drop):
    file = io.BytesIO()
    GuidePreview(drop[2]).save(file, "WEBP", save_all=True, lossless=True, method=0)
    with Image.open(file) as preview:
        assert preview.n_frames == 61 and preview.size == (512, 320)
        preview.seek(25)
        outline = np.argwhere((np.array(preview.convert("RGB")) == OUTLINE_COLOR).all(-1))
    assert outline.mean(0)[::-1] / 1.6 == pytest.approx(drop[2].points[25, 0].numpy(), abs=2)
