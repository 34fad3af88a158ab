"""Tokens apply only to the model type, LoRAs and noise range in their `ModelCompatibility`."""

from dataclasses import replace

import comfy.sd
import pytest
import torch
from comfy_extras.nodes_model_advanced import ModelSamplingSD3

import nodes as stock
from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.wan.compatibility import HASHED_LAYER, ModelCompatibility, RequiredLora, compute_lora_hash
from support.mllms import make_seeded_noise
from support.oracle import apply_physics, make_conditioning, make_raw_embeddings, project_to_physics, run_sampler
from support.wan import load_dit

TEXT = make_conditioning("text")


@pytest.fixture(scope="module")
def model():
    return load_dit()


def make_restricted_conditioning(model, *compatibility_fields, **options):
    return apply_physics(
        TEXT,
        replace(project_to_physics(model, make_raw_embeddings()), made_for=ModelCompatibility(*compatibility_fields)),
        **options,
    )


def make_lora_factors(name):
    return 0.1 * make_seeded_noise(name + "down", 2, 128), 0.1 * make_seeded_noise(name + "up", 128, 2)


def apply_lora(model, name, strength=1.0):
    lora = {
        f"{HASHED_LAYER}.lora_{part}.weight": factor for part, factor in zip("AB", make_lora_factors(name), strict=True)
    }
    return comfy.sd.load_lora_for_models(model, None, lora, strength, 0)[0]


def test_tokens_apply_only_in_their_noise_range(model):
    """At Wan's default shift of 8, the sigmas of three steps are 1, 0.94 and 0.8."""
    ranged = run_sampler(model, make_restricted_conditioning(model, "i2v-a14b", (0.9, 1.0)))
    assert torch.equal(ranged, run_sampler(model, make_restricted_conditioning(model, end=0.5)))
    assert not torch.equal(ranged, run_sampler(model, make_restricted_conditioning(model)))
    narrowed = run_sampler(model, make_restricted_conditioning(model, "i2v-a14b", (0.9, 1.0), start=0.2))
    assert torch.equal(narrowed, run_sampler(model, make_restricted_conditioning(model, start=0.2, end=0.5)))
    assert not torch.equal(narrowed, ranged)


def create_fitted_physics(model, seed):
    """Each test needs its own `seed`, because the pack remembers which tokens a sampler has applied."""
    physics = project_to_physics(model, make_raw_embeddings(seed))
    return replace(physics, made_for=ModelCompatibility("i2v-a14b", (0.9, 1.0)), file_name="drop.safetensors")


@torch.inference_mode()
def sample_two_experts(model, first_positive, second_positive=None):
    """Four steps at shift 5, whose sigmas are 1, 0.94, 0.83 and 0.63."""
    model, latent = ModelSamplingSD3().patch(model, 5.0)[0], {"samples": torch.zeros(1, 16, 2, 4, 4)}
    for noise, step, positive in (("enable", 0, first_positive), ("disable", 2, second_positive or first_positive)):
        arguments = 0, 4, 1.0, "euler", "simple", positive, TEXT, latent, step, step + 2, noise
        (latent,) = stock.KSamplerAdvanced().sample(model, noise, *arguments)
    return latent["samples"]


@pytest.mark.parametrize("start_percent", [0.26, 0.3, 0.35])
def test_range_clipped_to_partial_step_applies_to_that_step(model, start_percent):
    physics = create_fitted_physics(model, "part of a step")
    actual = sample_two_experts(model, apply_physics(TEXT, physics, start=start_percent))
    assert torch.equal(actual, sample_two_experts(model, apply_physics(TEXT, physics, start=0.2)))
    assert not torch.equal(actual, sample_two_experts(model, TEXT))


def test_range_outside_noise_range_is_rejected(model):
    physics = create_fitted_physics(model, "never reached")
    with pytest.raises(ViperError, match=r"drop\.safetensors applies only from 0 to 0\.35 .* Set start_percent to 0 "):
        sample_two_experts(model, apply_physics(TEXT, physics, start=0.36))
    with pytest.raises(ViperError, match=r"drop\.safetensors applies up to 0\.47 .* Raise denoise to 1"):
        run_sampler(model, apply_physics(TEXT, physics), denoise=0.4)


def test_fitted_tokens_on_low_noise_sampler_alone_are_rejected(model):
    positive = apply_physics(TEXT, create_fitted_physics(model, "second sampler"))
    with pytest.raises(ViperError, match="Connect Physics Conditioning to the first sampler"):
        sample_two_experts(model, TEXT, positive)
    assert torch.equal(sample_two_experts(model, positive), sample_two_experts(model, positive, TEXT))


@pytest.mark.parametrize("start_percent", [0.3, 0.5])
def test_timestep_range_excluding_tokens_is_rejected(model, start_percent):
    positive = apply_physics(TEXT, create_fitted_physics(model, "timestep range"))

    def limit_range(start, end):
        return TEXT + stock.ConditioningSetTimestepRange().set_range(positive, start, end)[0]

    with pytest.raises(ViperError, match=r"Set that node's start to 0 and its end to 0\.36"):
        sample_two_experts(model, limit_range(start_percent, 1.0))
    assert not torch.equal(sample_two_experts(model, limit_range(0.0, 0.36)), sample_two_experts(model, TEXT))


@pytest.mark.parametrize(("kind", "name"), [("5b", "ti2v-5b"), ("t2v", "another Wan"), ("wan21_i2v", "another Wan")])
def test_other_model_type_with_same_dim_is_rejected(model, kind, name):
    other = load_dit(kind=kind)
    with pytest.raises(ViperError, match=f"made for i2v-a14b, and this model is {name}. Load i2v-a14b"):
        run_sampler(other, make_restricted_conditioning(model, "i2v-a14b"), steps=1)
    assert run_sampler(other, make_restricted_conditioning(model), steps=1).isfinite().all()


def test_each_expert_requires_its_own_lora(model):
    required_loras = tuple(
        RequiredLora(f"{name}.safetensors", compute_lora_hash(*make_lora_factors(name))) for name in ("high", "low")
    )
    positive = make_restricted_conditioning(model, "i2v-a14b", (0.0, 1.0), required_loras)
    for incompatible_model in (
        model,
        apply_lora(model, "style"),
        apply_lora(model, "low"),
        apply_lora(model, "high", 0.0),
    ):
        with pytest.raises(ViperError, match=r"with it, high.safetensors, and .* LoraLoaderModelOnly"):
            run_sampler(incompatible_model, positive, steps=1)
    assert run_sampler(apply_lora(apply_lora(model, "high"), "style"), positive, steps=1).isfinite().all()
    assert run_sampler(apply_lora(model, "low"), positive, start_step=2).isfinite().all()
    with pytest.raises(ViperError, match=r"low\.safetensors"):
        run_sampler(model, positive, start_step=2)
