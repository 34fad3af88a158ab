"""Small copies of the full-size models, as ComfyUI's own classes store and run them, against the trainer's."""

import json
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from comfy.extra_samplers import uni_pc
from safetensors.torch import load_file, save_file

pytest.importorskip("diffusers")

import comfy.ops
import comfy.sd
from comfy.latent_formats import Wan21, Wan22
from comfy.ldm.wan import vae, vae2_2
from comfy.text_encoders import t5
from comfy.text_encoders.spiece_tokenizer import SPieceTokenizer
from comfy_extras.nodes_model_advanced import ModelSamplingSD3
from comfy_extras.nodes_wan import Wan22ImageToVideoLatent, WanImageToVideo

from comfyui_viper.models.physics.tokens import PhysicsTokens
from comfyui_viper.models.wan.compatibility import FULL_NOISE_RANGE, ModelCompatibility
from comfyui_viper.models.wan.config import A14B, TI2V
from comfyui_viper.models.wan.diffusers.backend import DiffusersBackend
from comfyui_viper.models.wan.diffusers.dit import DitFile
from comfyui_viper.models.wan.diffusers.lora import add_lora, save_lora
from comfyui_viper.models.wan.diffusers.text_encoder import TextEncoderFile
from comfyui_viper.models.wan.diffusers.vae import VaeFile
from comfyui_viper.models.wan.flow_matching import generate_noise
from comfyui_viper.models.wan.sampler import SamplerSettings, sample_latents
from support.compare import compute_relative_error
from support.mllms import make_noise_clip, make_seeded_noise
from support.oracle import apply_physics
from support.training import make_random_weights, train_spiece_model
from support.wan import write_dit

CPU = torch.device("cpu")
FRAMES = make_noise_clip(5, 32, 64).frames


def save_random_weights(model, path, **extra_tensors):
    weights = make_random_weights(model, "", torch.float32)
    model.load_state_dict(weights)
    save_file(weights | extra_tensors, path)
    return path


def create_vae_pair(wan_config, directory):
    """ComfyUI's class, its latent format, and the trainer's VAE from the same single file."""
    shape = {"dim": 8, "z_dim": wan_config.latent_channels, "temperal_downsample": [False, True, True]}
    model = vae.WanVAE(**shape) if wan_config is A14B else vae2_2.WanVAE(dec_dim=12, **shape)
    trainer_vae = VaeFile(save_random_weights(model, directory / "vae.safetensors"), "vae", wan_config).load(CPU)
    return model, Wan21() if wan_config is A14B else Wan22(), trainer_vae


@pytest.mark.parametrize("wan_config", [A14B, TI2V], ids=lambda wan_config: wan_config.name)
@torch.no_grad()
def test_vae_matches_comfyui(tmp_path, wan_config):
    model, latent_format, trainer_vae = create_vae_pair(wan_config, tmp_path)
    latents = model.encode(FRAMES.permute(3, 0, 1, 2)[None] / 127.5 - 1)
    assert compute_relative_error(trainer_vae.encode(FRAMES), latent_format.process_in(latents)[0]) < 1e-4
    pixels = (model.decode(latents)[0].permute(1, 2, 3, 0).clamp(-1, 1) + 1) * 127.5
    assert (trainer_vae.decode(latent_format.process_in(latents)[0]) - pixels).abs().max() < 0.6


@torch.no_grad()
def test_text_encoder_matches_comfyui(tmp_path):
    config = json.loads(Path(t5.__file__).with_name("umt5_config_xxl.json").read_text())
    config |= {"d_model": 32, "d_ff": 48, "d_kv": 16, "num_heads": 2, "num_layers": 2, "vocab_size": 64}
    model = t5.T5(config, torch.float32, CPU, comfy.ops.disable_weight_init)
    spiece_bytes = torch.frombuffer(bytearray(train_spiece_model()), dtype=torch.uint8)
    path, prompt = (
        save_random_weights(model, tmp_path / "umt5.safetensors", spiece_model=spiece_bytes),
        "A ball </s> is let go.",
    )
    ids = torch.tensor([SPieceTokenizer(spiece_bytes)(prompt)["input_ids"]])
    expected = model(ids, attention_mask=torch.ones_like(ids))[0][0]
    assert (
        compute_relative_error(TextEncoderFile(path, "text_encoder").load(CPU, torch.float32)(prompt), expected) < 1e-4
    )


@contextmanager
def set_default_dtype(dtype):
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def sample_unipc_float64(model, noise, sigmas, solver=uni_pc.sample_unipc, **options):
    """In float32, UniPC's third-order weights lose precision over the short steps of a shifted schedule."""

    def predict_float32(latents, sigma, **extra):
        with set_default_dtype(torch.float32):
            return model(latents.float(), sigma.float(), **extra).double()

    with set_default_dtype(torch.float64):
        latents = solver(predict_float32, noise.double(), sigmas_float64 := sigmas.double(), **options)
    sigmas.copy_(sigmas_float64)  # the solver sets the last in place, and its caller reads that
    return latents.float()


@pytest.mark.parametrize(
    ("wan_config", "sampler", "steps"),
    [(A14B, "euler", 4), (TI2V, "euler", 4), *((TI2V, "uni_pc", steps) for steps in (2, 3, 4, 20))],
    ids=lambda value: getattr(value, "name", value),
)
@torch.no_grad()
def test_sampling_with_tokens_and_loras_matches_comfyui(
    tmp_path, wan_config, sampler, steps, monkeypatch, strength=1.0, noise_range=FULL_NOISE_RANGE
):
    monkeypatch.setattr(uni_pc, "sample_unipc", sample_unipc_float64)
    experts, models = [], []
    for name in wan_config.experts:
        dit, lora = tmp_path / f"{name}.safetensors", tmp_path / f"lora-{name}.safetensors"
        write_dit(dit, kind="i2v" if wan_config is A14B else "5b", seed=name, dtype=torch.float16)
        experts.append(DitFile(dit, name, wan_config).load(CPU, torch.float32))
        experts[-1].set_token_strength(strength)
        parameters = add_lora(experts[-1], 4, 0)
        for key, parameter in parameters.items():
            parameter += 0.05 * make_seeded_noise(name + key, *parameter.shape)
        save_lora(parameters, lora)
        model = comfy.sd.load_lora_for_models(comfy.sd.load_diffusion_model(str(dit)), None, load_file(lora), 1, 0)[0]
        models.append(ModelSamplingSD3().patch(model, wan_config.sampling_shift)[0])
    comfy_vae, latent_format, trainer_vae = create_vae_pair(wan_config, tmp_path)
    text, negative_text, tokens = (
        make_seeded_noise("text", 9, 4096),
        make_seeded_noise("negative", 1, 4096),
        3 * make_seeded_noise("tokens", 1, 8, 128),
    )
    image_latent = trainer_vae.encode_image_condition(FRAMES[0], 5)[None]
    sampling = SamplerSettings(steps, 3.5, wan_config.sampling_shift, 7, sampler)
    actual = sample_latents(
        DiffusersBackend(wan_config, experts, CPU),
        image_latent,
        sampling,
        frame_count=5,
        text=text,
        negative_text=negative_text,
        tokens=tokens,
        noise_range=noise_range,
    )

    positive, negative = (
        [[F.pad(embedding, (0, 0, 0, 512 - len(embedding)))[None], {}]] for embedding in (text, negative_text)
    )
    positive = apply_physics(
        positive, PhysicsTokens(tokens, "adapter", "mllm", ModelCompatibility(wan_config.name, noise_range)), strength
    )
    encoder = SimpleNamespace(encode=lambda images: comfy_vae.encode(images.permute(3, 0, 1, 2)[None] * 2 - 1))
    shape = (encoder, 64, 32, 5, 1, FRAMES[:1] / 255)
    if wan_config is A14B:
        positive, negative, latent = WanImageToVideo.execute(positive, negative, *shape).result
    else:
        (latent,) = Wan22ImageToVideoLatent.execute(*shape).result
    samples, noise, steps_per_expert = (
        latent["samples"],
        generate_noise(latent["samples"].shape, 7),
        steps // len(models),
    )
    for index, model in enumerate(models):
        step_options = {
            "start_step": index * steps_per_expert,
            "last_step": (index + 1) * steps_per_expert,
            "noise_mask": latent.get("noise_mask"),
        }
        settings = (steps, 3.5, sampler, "simple", positive, negative, samples)
        samples = comfy.sample.sample(model, noise * (index == 0), *settings, disable_pbar=True, **step_options)
    first_frame = int(sampler == "uni_pc")  # ComfyUI leaves its last 0.001 of noise in the conditioning frame too
    assert (
        compute_relative_error(actual[:, :, first_frame:], latent_format.process_in(samples)[:, :, first_frame:]) < 1e-4
    )


@pytest.mark.parametrize(("wan_config", "strength"), [(A14B, 0.4), (TI2V, 1.7)], ids=["i2v-a14b", "ti2v-5b"])
def test_strength_and_noise_range_match_comfyui(tmp_path, wan_config, strength, monkeypatch):
    test_sampling_with_tokens_and_loras_matches_comfyui(
        tmp_path, wan_config, "euler", 4, monkeypatch, strength, (wan_config.min_fit_sigma, 1.0)
    )
