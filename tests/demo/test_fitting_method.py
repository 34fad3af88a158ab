from dataclasses import replace

import pytest
import torch

from comfyui_viper.demo import simulator
from comfyui_viper.demo.fitting_method import measure_color_leakage


def test_color_leakage_recovers_a_known_blend_weight():
    references, scenes = (
        simulator.BallScenes.sample_random(40, torch.Generator().manual_seed(seed)) for seed in (0, 1)
    )
    tinted = replace(scenes, ball_color=torch.lerp(scenes.ball_color, references.ball_color, 0.2))
    leakage = measure_color_leakage(references.render_drops()[:, 0], scenes.render_drops()[:, 0], tinted.render_drops())
    assert leakage == pytest.approx((0.2, 0), abs=0.02)
