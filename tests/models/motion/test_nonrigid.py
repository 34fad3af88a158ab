"""Which clips count as a deformation, a fluid or neither, and what is measured in them."""

import json

import cv2
import numpy as np
import pytest

from comfyui_viper.models.motion.analysis.periodicity import fit_period
from comfyui_viper.models.motion.comparison import compute_similarity
from comfyui_viper.models.motion.effects import measure_effects
from comfyui_viper.models.motion.errors import BreakageError
from comfyui_viper.models.motion.measurement import track_motion
from comfyui_viper.models.motion.nonrigid import detect_nonrigid_event_in_track
from comfyui_viper.models.motion.rendering.plot import draw_motion
from comfyui_viper.models.motion.scene.regions import compute_iou
from comfyui_viper.models.motion.tracking.fluid_matte import extract_flame_matte, extract_turbulent_matte
from comfyui_viper.models.progress import no_op_progress
from support.motions import make_video_reader, measure_drop
from support.nonrigid import (
    BACKGROUND,
    BOTTOM,
    BOX,
    PATTERN,
    X,
    Y,
    compute_flow,
    fill_with_turbulence,
    make_plume_masks,
    make_track,
    measure_clip,
    render_flame,
    render_sway,
    render_warps,
)

SMALL_BOX = BOX & (Y >= 85)


def rotate_about(x, y, angle):
    cos, sin = np.cos(angle), np.sin(angle)
    return x + cos * (X - x) + sin * (Y - y), y - sin * (X - x) + cos * (Y - y)


def measure_plume(**options):
    masks = make_plume_masks(**options)
    return measure_clip(fill_with_turbulence(masks), masks)


def render_landing(wobble):
    """A box lands after 0.4 s, and then its height oscillates by the fraction `wobble`."""

    def find_sources(time):
        stretch = 1 - wobble * np.sin(2 * np.pi * max(time - 0.4, 0) / 0.5) * np.exp(0.4 - time)
        return 95 + (X - 95) * stretch, BOTTOM + (Y + 70 * max(1 - (time / 0.4) ** 2, 0) - BOTTOM) / stretch

    return render_warps(find_sources, 36, SMALL_BOX)


def test_sway_has_its_period_damping_and_fixed_side():
    motion = measure_clip(*render_sway(damping=0.4))
    result = json.loads(json.dumps(motion.to_json()))
    assert (result["kind"], result["parameters"]["fixed_side"]) == ("deformation", "bottom")
    assert result["period"] == pytest.approx(0.8, rel=0.02)
    assert result["parameters"]["damping"] == pytest.approx(0.4, abs=0.1)
    assert len(result["times"]) == len(result["centres"]) == len(motion.objects[0].contours)
    assert "bottom side is held" in motion.format_facts() and "Period: 0.80" in motion.format_summary()
    assert (np.array(draw_motion(motion))[:300] == (255, 213, 0)).all(2).sum() > 1000


@pytest.mark.parametrize(
    "find_sources",
    [
        lambda time: rotate_about(95, 90, 0.3 * time),
        lambda time: (95 + (X - 95) / (1 + 0.15 * time), 90 + (Y - 90) / (1 + 0.15 * time)),
    ],
    ids=["rotation", "approach"],
)
def test_rigid_object_is_no_deformation_or_fluid(find_sources):
    assert measure_clip(*render_warps(find_sources, 24)) is None


@pytest.mark.parametrize(("pivot_y", "kind"), [(200, "deformation"), (-30, None), (84, None)])
def test_only_an_oscillation_on_a_stalk_overrules_a_rigid_track(pivot_y, kind):
    """The pivot is that of a flower's stem, of a pendulum and of a rocking toy."""
    head = np.hypot(X - 95, Y - 60) < 24
    clip = render_warps(lambda time: rotate_about(95, pivot_y, 0.12 * np.sin(2 * np.pi * time / 0.7)), 36, head)
    event = detect_nonrigid_event_in_track(None, make_track(*clip), lambda _: None, no_op_progress)
    assert (event and event.dynamics.kind) == kind
    assert not event or event.dynamics.parameters.fixed_side == "bottom"


def test_a_static_object_behind_a_fluid_does_not_sway():
    """The fluid hides most of the object, whose top is missing from the masks meanwhile."""
    is_fluid = (abs(np.arange(36) - 14) < 8)[:, None, None] & (abs(X - 95) < 45) & (abs(Y - 70) < 40)
    frames = np.where(is_fluid[..., None], fill_with_turbulence(is_fluid), render_warps(lambda _: (X, Y), 36)[0])
    track = make_track(frames, BOX & ~(is_fluid & (Y < 75)))
    event = detect_nonrigid_event_in_track(None, track, lambda _: None, no_op_progress)
    assert event.dynamics.kind == "fluid"


def test_a_change_of_exposure_is_not_motion():
    frames = [cv2.convertScaleAbs(PATTERN, alpha=gain) for gain in np.linspace(1, 0.3, 8)]
    assert compute_flow(np.stack(frames)).changed.mean() < 0.001


def test_period_needs_cycles():
    times = np.arange(45) / 15
    assert fit_period(times, np.cos(2 * np.pi * times / 0.23) * np.exp(-times)) == pytest.approx((0.23, 1), rel=0.02)
    assert fit_period(times, np.tanh(4 * times - 6)) is None
    assert fit_period(times, np.random.default_rng(0).normal(size=45)) is None


def test_splitting_object_is_refused_by_name():
    def find_sources(time):
        offsets = abs(X - 95) - 20 * min(time, 1)
        return np.where(offsets < 0, 0, 95 + np.sign(X - 95) * offsets), Y

    with pytest.raises(BreakageError, match=r"splits or shatters.*DescribePhysics"):
        measure_clip(*render_warps(find_sources, 24))


def test_matte_follows_the_fluid_and_not_a_solid_beside_it():
    masks = make_plume_masks()
    frames, solid = fill_with_turbulence(masks), (X < 30) & (Y < 40)
    for index, frame in enumerate(frames):
        frame[np.roll(solid, index, 0)] = np.roll(PATTERN, index, 0)[np.roll(solid, index, 0)]
    matte = extract_turbulent_matte(compute_flow(frames), BACKGROUND, None)
    assert compute_iou(matte, masks) > 0.85 and not matte[..., :40].any()


def test_plume_has_its_origin_and_a_stream_is_a_pour():
    plume, stream = measure_plume(), np.stack([(abs(X - 96) < 6) & (20 * index > Y) & (Y < 110) for index in range(24)])
    assert plume.dynamics.parameters.form == "plume" and "splash or smoke" in plume.format_facts()
    assert plume.dynamics.parameters.origin == pytest.approx((96 / 192, 120 / 144), abs=0.03)
    pour = measure_clip(fill_with_turbulence(stream), stream).to_json()["parameters"]
    assert pour["form"] == "pour" and pour["origin"] == pytest.approx((96 / 192, 110 / 144), abs=0.05)


def test_flame_flickers_and_a_lamp_does_not():
    frames, masks = render_flame()
    assert compute_iou(extract_flame_matte(compute_flow(frames), None), masks) > 0.95
    swinging_lamp = np.stack([np.roll(frames[0], index, 1) for index in range(20)])
    assert extract_flame_matte(compute_flow(swinging_lamp), None) is None


def test_landing_has_a_wobble_only_if_the_object_is_soft():
    (wobble,) = measure_effects([make_track(*render_landing(0.25))], 0.4, no_op_progress)
    assert wobble.kind == "deformation" and wobble.period == pytest.approx(0.5, rel=0.05)
    assert measure_effects([make_track(*render_landing(0))], 0.4, no_op_progress) == ()


def test_landing_has_a_splash_at_its_contact():
    frames, masks = render_landing(0)
    radii = (12 * (np.arange(36) - 5.0)).clip(0, 75)[:, None, None]
    is_splash = (np.hypot(X - 95, Y - BOTTOM) < radii) & (Y < BOTTOM) & ~masks
    frames = np.where(is_splash[..., None], fill_with_turbulence(is_splash), frames)
    (splash,) = measure_effects([make_track(frames, masks)], 0.4, no_op_progress)
    assert splash.kind == "fluid" and splash.parameters.origin == pytest.approx((95 / 192, BOTTOM / 144), abs=0.02)


def test_similarity_ranks_deformations_by_rhythm_and_fluids_by_growth():
    sway, plume, drop = measure_clip(*render_sway()), measure_plume(), measure_drop()
    mirrored = measure_clip(*(np.ascontiguousarray(each[:, :, ::-1]) for each in render_sway()))
    assert compute_similarity(sway, mirrored) > 0.9
    assert compute_similarity(sway, measure_clip(*render_sway(period=0.55))) < 0.3
    assert compute_similarity(plume, plume) > 0.99
    assert compute_similarity(plume, measure_plume(growth=20)) < 0.7
    assert compute_similarity(plume, sway) == compute_similarity(sway, plume) == compute_similarity(drop, plume) == 0


def test_sam_finds_a_swaying_object_without_a_hint(sam):
    motion = track_motion(sam, make_video_reader(render_sway(30)[0]))
    assert motion.kind == "deformation" and motion.dynamics.period == pytest.approx(0.8, rel=0.05)
