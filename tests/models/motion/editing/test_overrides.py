"""Overridden parameters and `direction`, measured in the guide."""

import json

import numpy as np
import pytest

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.motion.editing.overrides import get_measured_parameters
from comfyui_viper.models.motion.editing.retargeting import retarget_with_edits
from comfyui_viper.models.motion.editing.scene_input import parse_scene
from comfyui_viper.models.motion.retargeting import GuideSettings
from comfyui_viper.models.progress import no_op_progress
from support.animations import make_disc, make_scene
from support.motions import measure_drop, measure_paths

FPS = 30
TIMES = np.arange(0, 3, 1 / FPS)


def compute_path(motion, support="airborne", **edits):
    """Returns the subject's offsets [frames, 2] from its start."""
    scene, scene_input = make_scene(make_disc(160, 40), support), parse_scene(json.dumps(edits))
    points = retarget_with_edits(motion, scene, GuideSettings(61, FPS), scene_input, no_op_progress).points[:, 0]
    return (points - points[0]).numpy()


@pytest.mark.parametrize("restitution", [0.4, 0.9])
def test_restitution_sets_the_first_rebound(restitution):
    motion = measure_drop(restitution=0.7)
    assert get_measured_parameters(motion)["restitution"] == pytest.approx(0.7, abs=0.02)
    depths = compute_path(motion, parameters={"restitution": restitution})[:, 1]
    landing = np.flatnonzero(np.diff(depths) < 0)[0]
    assert np.sqrt(1 - depths[landing:].min() / depths.max()) == pytest.approx(restitution, abs=0.04)
    assert motion.restitution == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize(("direction", "sign"), [("left", -1), ("right", 1)])
def test_direction_applies_to_a_drop_a_slide_and_an_oscillation(direction, sign):
    drop = compute_path(measure_drop(), direction=direction, parameters={"horizontal_speed": 1})
    slide = compute_path(measure_paths(TIMES, 4 * TIMES - 0.6 * TIMES**2 + 0j), "resting", direction=direction)
    spring = compute_path(measure_paths(TIMES, np.cos(6 * TIMES) + 0j), "resting", direction=direction)
    assert min(sign * drop[-1, 0], sign * slide[-1, 0], sign * spring[5, 0]) > 10


def test_period_and_amplitude_set_an_oscillation():
    motion = measure_paths(TIMES, np.cos(6 * TIMES) + 0j)
    measured = compute_path(motion, "resting")[:, 0]
    edited = compute_path(motion, "resting", parameters={"period": 0.8, "amplitude": 0.5})[:, 0]
    assert edited[24:] == pytest.approx(edited[:-24], abs=0.5)
    assert np.ptp(edited) / np.ptp(measured) == pytest.approx(0.5, abs=0.03)


def test_a_parameter_of_another_kind_is_refused():
    with pytest.raises(ViperError, match=r"scene overrides period, .* ballistic, whose parameters are: restitution"):
        compute_path(measure_drop(), parameters={"period": 1})
