"""Guides for deformation and fluids."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from comfyui_viper.models.motion.animation.warp import build_warp, compute_min_stretches
from comfyui_viper.models.motion.lattice import build_lattice
from comfyui_viper.models.motion.parameters import DeformationParameters, DisplacementField
from comfyui_viper.models.motion.retargeting import GuideSettings, retarget_motion
from support.animations import FLOOR_Y, SUBJECT_COLOR, make_box, make_disc, make_scene
from support.motions import measure_drop
from support.nonrigid import FPS, fill_with_turbulence, make_plume_masks, measure_clip, render_sway

SUBJECT = make_box(160, 130, 60, 100)
SETTINGS = GuideSettings(25, FPS)


@pytest.fixture(scope="module")
def sway():
    return measure_clip(*render_sway())


@pytest.fixture(scope="module")
def plume():
    masks = make_plume_masks()
    return measure_clip(fill_with_turbulence(masks), masks)


def measure_shifts(guide, row):
    """Returns the sideways shift of the mask's centre on that row in each frame."""
    masks = guide.masks[:, row].numpy()
    centres = masks @ np.arange(masks.shape[1]) / masks.sum(1)
    return centres - centres[0]


@pytest.mark.parametrize(("support", "fixed_row", "free_row"), [("resting", 179, 85), ("hanging", 80, 175)])
def test_subject_bends_about_its_own_support_with_the_clips_period(sway, support, fixed_row, free_row):
    guide = retarget_motion(
        sway, make_scene(SUBJECT, support, pivot=(160, 0) if support == "hanging" else None), SETTINGS
    )
    shifts = measure_shifts(guide, free_row)
    assert abs(measure_shifts(guide, fixed_row)).max() < 0.2 and abs(shifts).max() > 10
    assert abs(np.corrcoef(shifts, np.sin(2 * np.pi * np.arange(25) / FPS / 0.8))[0, 1]) > 0.99
    assert all(ndimage.label(mask > 0.5)[1] == 1 for mask in guide.masks.numpy())


def test_tracks_stay_on_the_warped_subject(sway):
    guide = retarget_motion(sway, make_scene(SUBJECT), SETTINGS)
    columns, rows = guide.points[0].long().T
    x, y = guide.points[:, SUBJECT[rows, columns]].long().numpy().T
    assert len(x) > 50 and np.ptp(x, axis=1).max() > 20
    assert guide.frames.numpy()[np.arange(25), y, x] * 255 == pytest.approx(
        np.broadcast_to(SUBJECT_COLOR, (*x.shape, 3)), abs=1
    )


def test_direction_chooses_the_side_of_the_largest_bend():
    motion = measure_clip(*render_sway(damping=1))
    for direction in (-1, 1):
        shifts = measure_shifts(
            retarget_motion(motion, replace(make_scene(SUBJECT), direction=direction), SETTINGS), 85
        )
        assert np.sign(shifts[abs(shifts).argmax()]) == direction


def test_field_that_folds_gives_an_invertible_warp():
    displacements = np.random.default_rng(0).normal(size=(5, 16, 16, 2)).astype(np.float32)
    field = DisplacementField(np.arange(5.0), displacements, (1, 1))
    warp = build_warp(DeformationParameters(4, 0.3), field, make_scene(SUBJECT), np.arange(5.0), is_carried=False)
    assert compute_min_stretches(warp.displacements, warp.cell_size).min() > 0.24 and abs(warp.displacements).max() > 3
    sources = build_lattice(25, 15) * 4 + (130, 80)
    targets = sources + warp.sample_displacements(2, sources)
    assert warp.find_sources(2, targets) == pytest.approx(sources, abs=0.5)


def test_fluid_rises_from_the_mouth_in_one_colour_of_the_image(plume):
    scene = make_scene(SUBJECT)
    guide = retarget_motion(plume, scene, SETTINGS)
    image, is_fluid = torch.from_numpy(scene.image) / 255, (guide.masks[-1].numpy() == 1) & ~SUBJECT
    assert guide.fluid_origin == pytest.approx((0.5, 86 / 200), abs=0.01) and guide.fluid_color == SUBJECT_COLOR
    assert torch.equal(guide.frames[0], image) and is_fluid[:80].sum() > 1000 and not is_fluid[100:].any()
    assert np.unique((guide.frames[-1][is_fluid] * 255).round(), axis=0).tolist() == [list(SUBJECT_COLOR)]
    assert torch.equal(guide.frames[-1][guide.masks[-1] == 0], image[guide.masks[-1] == 0])
    assert guide.visibility[0].all() and not guide.visibility[-1].all()


def test_fluid_takes_the_users_origin_and_colour(plume):
    settings = replace(SETTINGS, fluid_origin=(0.2, 0.9), fluid_color=(0, 0, 255))
    rows, columns = np.nonzero(retarget_motion(plume, make_scene(SUBJECT), settings).frames[-1, ..., 2].numpy() == 1)
    assert (columns.mean(), rows.max()) == pytest.approx((64, 180), abs=5)


def test_effects_start_where_and_when_the_subject_lands(sway, plume):
    scene, settings = make_scene(make_disc(160, 50, 25), "airborne"), replace(SETTINGS, fluid_color=(0, 0, 255))
    drop = measure_drop()
    plain, wobbling, splashing = (
        retarget_motion(replace(drop, effects=effects), scene, settings)
        for effects in ((), (sway.dynamics,), (plume.dynamics,))
    )
    landing = round((drop.contacts[0] - drop.start) * FPS)
    for guide in (wobbling, splashing):
        differences = (guide.frames - plain.frames).abs().amax((1, 2, 3))
        assert differences[: landing - 1].max() < 0.05 and differences[landing + 4] > 0.3
    assert splashing.fluid_origin == pytest.approx((0.5, FLOOR_Y / 200), abs=0.01)
