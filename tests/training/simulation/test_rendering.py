import re
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from comfyui_viper.training.simulation import EVENT_NAMES
from comfyui_viper.training.simulation.events import EVENTS
from support.simulation import sample_specs

pytestmark = pytest.mark.usefixtures("renderer")


@pytest.mark.parametrize("event", EVENT_NAMES)
def test_physics_affects_later_frames_but_not_the_first_frame_or_the_prompt(event):
    from comfyui_viper.training.simulation.mujoco_model import build_model
    from comfyui_viper.training.simulation.rendering import render_clip

    (spec,) = sample_specs(event, 1)
    camera = replace(spec.appearance.camera, fps=4, seconds=1.5, shutter=0.1)
    first_clip, second_clip = (
        render_clip(
            *build_model(spec.conditions, EVENTS[event].sample_parameters(Random(seed)), spec.appearance), camera
        )
        for seed in (1, 2)
    )
    assert np.array_equal(first_clip[0], second_clip[0])
    assert np.abs(first_clip.astype(int) - second_clip).max() > 30
    assert not re.search(r"bounc|slid|roll|toppl|soft|cloth|\d", spec.to_table_row()["prompt"])


@pytest.mark.parametrize("event", ["bounce", "topple", "cloth"])
def test_incremental_rendering_matches_a_full_render(event):
    from comfyui_viper.training.simulation.mujoco_model import build_model
    from comfyui_viper.training.simulation.rendering import IncrementalRenderer, render_clip

    spec = next(spec for spec in sample_specs(event, 9) if spec.appearance.light.shadows)
    camera = replace(spec.appearance.camera, seconds=0.8, shutter=0, defocus=0)
    scene = build_model(spec.conditions, spec.physics, spec.appearance)
    frames, full_renderer = render_clip(*scene, camera).astype(int), IncrementalRenderer(*scene, camera)
    mismatch_count, changed_count = (
        (np.abs(frames[-1] - frame).max(2) > 24).sum() for frame in (full_renderer.render_frame(), frames[0])
    )
    full_renderer.close()
    assert mismatch_count <= 2
    assert changed_count > 20
