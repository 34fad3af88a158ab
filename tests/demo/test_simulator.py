import torch

from comfyui_viper.demo import simulator
from comfyui_viper.demo.encoders import BlockDctVae


def test_estimate_physics_recovers_the_parameters_from_decoded_frames():
    scenes, vae = simulator.BallScenes.sample_random(20, torch.Generator().manual_seed(0)), BlockDctVae()
    measured = torch.tensor(
        [
            simulator.estimate_physics(generate_frames)
            for generate_frames in vae.decode(vae.encode(scenes.render_drops()))
        ]
    )
    assert (measured[:, 0] - scenes.restitution).abs().max() < 0.04
    assert (measured[:, 1] / scenes.gravity - 1).abs().max() < 0.04
