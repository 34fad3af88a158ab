"""The nodes with ComfyUI's model manager on a second device."""

import folder_paths
import pytest
import torch
from comfy_api.latest import InputImpl

from comfyui_viper.nodes.caption import OV2Caption
from comfyui_viper.nodes.host.encoder import Encoder
from support.clips import write_bouncing_ball
from support.compare import compute_relative_error
from support.mllms import make_random_adapter
from support.openvision2 import make_random_image, write_openvision2
from support.oracle import apply_physics, make_conditioning, make_raw_embeddings, project_to_physics, run_sampler
from support.simulated_gpu import GIB, simulate_gpu
from support.wan import load_dit


@pytest.mark.parametrize("weight_dtype", ["default", "fp8_e4m3fn"])
@pytest.mark.parametrize("placement", ["gpu", "stream"])
@torch.inference_mode()
def test_encoder_matches_cpu(tmp_path, tiny_qwen, strict_device, placement, weight_dtype):
    make_random_adapter("tiny", frames=4).save(tmp_path / "a.safetensors")
    video = InputImpl.VideoFromFile(str(write_bouncing_ball(tmp_path / "ball.mp4")))

    def run_encoder():
        encoder = Encoder(tiny_qwen, tmp_path / "a.safetensors", placement, weight_dtype)
        text, _ = encoder.describe(video, make_random_image(0), "A cube", frame_count=4, max_pixels=4096, max_tokens=4)
        return (
            None if encoder.fp8_remedy else encoder.encode(video)[0].tokens,
            text,
            {weight.device.type for weight in encoder.managed.model.layers.parameters()},
        )

    expected = run_encoder()
    with simulate_gpu(8 * GIB, strict_device):
        tokens, text, device_types = run_encoder()
    assert text == expected[1]
    assert weight_dtype != "default" or compute_relative_error(tokens, expected[0]) < 1e-4
    assert device_types == {"strict" if placement == "gpu" else "cpu"}


@torch.inference_mode()
def test_captioner_matches_cpu(tmp_path, monkeypatch, strict_device):
    write_openvision2(tmp_path / "model")
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "openvision2", ([str(tmp_path)], set()))
    images = torch.stack([make_random_image(seed) for seed in range(2)]) / 255
    expected = OV2Caption.execute(images, "model", max_tokens=12).result
    with simulate_gpu(8 * GIB, strict_device) as get_free_memory:
        assert OV2Caption.execute(images, "model", max_tokens=12).result == expected
        assert get_free_memory() < 8 * GIB


@pytest.mark.parametrize("strength", [1.0, 0.5])
def test_injection_matches_cpu(strict_device, strength):
    options = {"dtype": torch.float32}
    model = load_dit(options)
    positive = apply_physics(make_conditioning("text"), project_to_physics(model, make_raw_embeddings()), strength)
    expected = run_sampler(model, positive)
    with simulate_gpu(8 * GIB, strict_device):
        device_model = load_dit(options)
        assert device_model.load_device == strict_device
        assert compute_relative_error(run_sampler(device_model, positive), expected) < 1e-4
