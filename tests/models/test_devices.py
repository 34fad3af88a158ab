"""Each model gives the same results on a second device as on the CPU."""

import pytest
import torch

from comfyui_viper.cli import main
from comfyui_viper.commands import reference
from comfyui_viper.models.mllm import load_mllm, offloading
from comfyui_viper.models.openvision2 import load_captioner
from comfyui_viper.models.physics.describe import Describer
from comfyui_viper.models.physics.encode import encode_physics
from comfyui_viper.models.physics.tokens import PhysicsTokens
from support.clips import write_bouncing_ball
from support.compare import compute_relative_error
from support.mllms import make_noise_clip, make_random_adapter
from support.openvision2 import make_random_image, write_openvision2

CPU = torch.device("cpu")


def test_strict_device_rejects_mixed_device_operations(strict_device):
    device_tensor = torch.ones(3, device=strict_device)
    assert (device_tensor[torch.tensor([0, 1])] * torch.tensor(2)).tolist() == [2, 2]
    for mix_devices in (
        lambda: device_tensor + torch.ones(3),
        lambda: torch.ones(3)[device_tensor.long()],
        lambda: torch.cat([device_tensor, torch.ones(3)]),
    ):
        with pytest.raises(RuntimeError, match="both strict and cpu"):
            mix_devices()


@pytest.mark.parametrize("family", ["tiny_qwen", pytest.param("smol_directory", marks=pytest.mark.slow)])
def test_encode_and_describe_match_the_cpu(request, family, strict_device):
    def compute_outputs(device):
        mllm, clip = load_mllm(request.getfixturevalue(family), device), make_noise_clip(2, 64, 64)
        physics, _ = encode_physics(mllm, make_random_adapter(mllm.name, mllm.hidden_size), "", lambda *_: clip)
        describer = Describer(mllm, lambda *_: clip, 2, 4096)
        return physics.tokens, [
            describer.describe(clip.frames[0], "A cube", max_tokens=4, temperature=temperature)
            for temperature in (0, 1)
        ]

    (tokens, texts), (expected_tokens, expected_texts) = compute_outputs(strict_device), compute_outputs(CPU)
    assert tokens.is_cpu
    assert compute_relative_error(tokens, expected_tokens) < 1e-4
    assert texts == expected_texts


@pytest.mark.parametrize("family", ["tiny_qwen", pytest.param("smol_directory", marks=pytest.mark.slow)])
def test_commands_stream_weights_that_exceed_device_memory(
    request, family, strict_device, tmp_path, monkeypatch, capsys
):
    directory, resident_fractions = request.getfixturevalue(family), []
    cpu_mllm = load_mllm(directory)
    make_random_adapter(cpu_mllm.name, cpu_mllm.hidden_size, frames=2, max_pixels=4096).save(
        tmp_path / "adapter.safetensors"
    )
    common_args = [str(write_bouncing_ball(tmp_path / "ball.mp4")), "--mllm", str(directory), "--device"]

    def dispatch_with_limited_memory(mllm, working_memory):
        size = sum(weight.numel() for weight in mllm.layers.parameters()) * mllm.dtype.itemsize
        monkeypatch.setattr(
            offloading, "get_free_memory", lambda _: working_memory + offloading.RESERVED_BYTES + 0.8 * size
        )
        offloading.dispatch_weights(mllm, working_memory)
        resident_fractions.append(sum(weight.nbytes for weight in mllm.layers.parameters() if not weight.is_cpu) / size)

    def compute_outputs(device):
        file_args = [
            "--adapter",
            str(tmp_path / "adapter.safetensors"),
            "--out",
            str(out := tmp_path / "out.safetensors"),
        ]
        assert main(["encode", *common_args, device, *file_args, "--overwrite"]) == 0
        assert (
            main(["describe", *common_args, device, "--frames", "2", "--max-pixels", "4096", "--max-tokens", "4"]) == 0
        )
        return PhysicsTokens.load(out).tokens, capsys.readouterr().out

    expected_tokens, expected_text = compute_outputs("cpu")
    monkeypatch.setattr(reference, "dispatch_weights", dispatch_with_limited_memory)
    tokens, text = compute_outputs(str(strict_device))
    assert compute_relative_error(tokens, expected_tokens) < 1e-4
    assert text == expected_text
    assert len(resident_fractions) == 2
    assert all(0 < fraction <= 0.8 for fraction in resident_fractions)


def test_out_of_memory_error_names_the_remedy(tiny_qwen, tmp_path, monkeypatch, capsys):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(reference, "dispatch_weights", raise_out_of_memory)
    assert main(["describe", str(write_bouncing_ball(tmp_path / "ball.mp4")), "--mllm", str(tiny_qwen)]) == 1
    assert "ran out of memory. Close other programs" in capsys.readouterr().err


def test_captions_match_the_cpu(tmp_path, strict_device):
    directory, images = write_openvision2(tmp_path / "model"), [make_random_image(seed) for seed in range(3)]
    actual, expected = (list(load_captioner(directory, device).caption(images, 12)) for device in (strict_device, CPU))
    assert actual == expected
    assert len(set(actual)) == 3
