"""The diffusers backend, through the loss and the sampler."""

import pytest
import torch
import torch.nn.functional as F

from comfyui_viper.models.wan.config import A14B
from comfyui_viper.models.wan.flow_matching import EncodedTarget, NoisedSample, compute_losses, generate_noise
from comfyui_viper.models.wan.sampler import SamplerSettings, sample_latents
from comfyui_viper.training.config import ModelConfig
from comfyui_viper.training.wan_loading import open_wan
from support.compare import compute_relative_error
from support.mllms import make_seeded_noise

CPU = torch.device("cpu")


def load_backend(wan_directories, model_name="i2v-a14b", precision="fp32"):
    return open_wan(ModelConfig(model_name, wan_directories[model_name], precision=precision), CPU).load_backend()


def sample_target(model, target, sampling):
    texts = {"text": target.text, "negative_text": target.text}
    return sample_latents(model, target.image_latent[None], sampling, frame_count=5, **texts)


@pytest.mark.parametrize("length", [1, 7, 511, 512, 600])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 5e-2)])
def test_tokens_follow_projected_text_padded_to_512(wan_directories, length, precision, tolerance):
    from diffusers import WanTransformer3DModel
    from safetensors.torch import load_file

    expert = load_backend(wan_directories, precision=precision).experts[0]
    stock = WanTransformer3DModel.from_config(expert.transformer.config)
    stock.load_state_dict(load_file(wan_directories["i2v-a14b"] / "transformer" / "model.safetensors"))
    latents, text = make_seeded_noise("x", 1, 36, 2, 4, 4), make_seeded_noise("text", 1, length, 32)
    extra = 9 * make_seeded_noise("rows", 1, 64, 32)
    context, timestep = torch.cat([F.pad(text, (0, 0, 0, max(0, 512 - length))), extra], 1), torch.tensor([950.0])
    tokens = stock.condition_embedder.text_embedder(extra)
    expected = stock(latents, timestep, context).sample
    assert compute_relative_error(expert(latents, timestep, text, tokens), expected) < tolerance


def test_high_noise_expert_serves_sigmas_from_boundary_up(wan_directories):
    model, calls = load_backend(wan_directories), []
    for index, expert in enumerate(model.experts):
        expert.register_forward_hook(lambda _, args, __, index=index: calls.append((index, args[1].tolist())))
    target = EncodedTarget(
        make_seeded_noise("clip", 16, 2, 4, 4),
        make_seeded_noise("start", 16, 2, 4, 4),
        make_seeded_noise("text", 3, 32),
    )
    compute_losses(
        model, [NoisedSample(target, sigma, 0) for sigma in (0.9, 0.875, 1.0)], make_seeded_noise("tokens", 3, 4, 128)
    )
    assert calls == [(0, [900, 1000]), (1, [875])]
    calls.clear()
    sample_target(model, target, SamplerSettings(20, 1, A14B.sampling_shift))
    assert [index for index, _ in calls] == [0] * 8 + [1] * 12


@pytest.mark.parametrize(("model_name", "channels", "has_clean_first_frame"), [("i2v-a14b", 16, 0), ("ti2v-5b", 48, 1)])
def test_true_velocity_has_zero_loss_and_samples_target(wan_directories, model_name, channels, has_clean_first_frame):
    model, clean = load_backend(wan_directories, model_name), make_seeded_noise("clip", 1, channels, 2, 4, 4)
    model.experts = [lambda x, t, *_: (x[:, :channels] - clean) / (t.max() / 1000)] * 2
    target = EncodedTarget(
        clean[0], clean[0, :, :1] if has_clean_first_frame else generate_noise(clean.shape[1:], 1), torch.zeros(1, 32)
    )
    assert compute_losses(model, [NoisedSample(target, 0.6, 3)], torch.zeros(1, 4, 128)) < 1e-10
    sampled = sample_target(model, target, SamplerSettings(4, 3.5, 5))
    assert compute_relative_error(sampled, clean) < 1e-5
