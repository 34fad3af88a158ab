"""MotionGuidance refuses inputs and chains of samplers that would lose the guide, and accepts those that keep it."""

from types import SimpleNamespace

import comfy.latent_formats
import comfy.model_sampling
import pytest
import torch

import nodes as stock
from comfyui_viper.models.errors import ViperError
from comfyui_viper.nodes.guidance import MotionGuidance
from support.compare import compute_relative_error
from support.guided_wan import NEGATIVE, TEXT, load_experts, make_guide, run_guidance_node, run_samplers

LATE_RELEASE = {"foreground_sigma": 0.7}
"""In step 13 of 20."""


@pytest.fixture(autouse=True)
def _use_inference_mode():
    with torch.inference_mode():
        yield


@pytest.fixture
def models():
    return load_experts()


@pytest.fixture
def guide(request):
    """Each test has its own, since the pack remembers the samplers that ran with a guide."""
    return make_guide(seed=request.node.name)


def test_a_first_sampler_on_the_plain_model_is_refused_even_after_a_correct_run(models, guide):
    guided = run_guidance_node(models, *guide)
    for _ in range(2):
        with pytest.raises(ViperError, match="does not come straight from a guided sampler"):
            run_samplers([models[0], guided[1]], guide[0], 20, 10)
        run_samplers(guided, guide[0], 20, 10)


def test_an_unguided_middle_sampler_before_the_release_is_refused(models, guide):
    guided = run_guidance_node(models, *guide, **LATE_RELEASE)
    with pytest.raises(ViperError, match="does not come straight from a guided sampler"):
        run_samplers([guided[0], models[0], guided[1]], guide[0], 20, 4, 10)


def test_a_guided_middle_sampler_changes_nothing(models, guide):
    guided = run_guidance_node(models, *guide, **LATE_RELEASE)
    actual = run_samplers([guided[0], *guided], guide[0], 20, 4, 10)
    assert compute_relative_error(actual, run_samplers(guided, guide[0], 20, 10)) < 1e-4


def test_samplers_after_the_release_need_no_guidance(models, guide):
    guided = run_guidance_node(models, *guide, foreground_sigma=0.96)
    actual = run_samplers([guided[0], models[0], guided[1]], guide[0], 20, 5, 10)
    assert compute_relative_error(actual, run_samplers(guided, guide[0], 20, 10)) < 1e-4
    assert compute_relative_error(actual, run_samplers([guided[0], models[1]], guide[0], 20, 10)) < 1e-4


def test_a_cached_first_sampler_is_accepted_by_a_recreated_guided_model(models, guide):
    guided, recreated = (run_guidance_node(models, *guide, **LATE_RELEASE) for _ in range(2))
    actual = run_samplers([guided[0], recreated[1]], guide[0], 20, 10)
    assert torch.equal(actual, run_samplers(guided, guide[0], 20, 10))


def test_a_last_guided_sampler_that_stops_before_the_release_is_refused(models, guide):
    guided = run_guidance_node(models[:1], *guide, **LATE_RELEASE)
    with pytest.raises(ViperError, match=r"stops at sigma 0\.833.*down to 0\.700.*as low_noise"):
        run_samplers([guided[0], models[1]], guide[0], 20, 10)


def test_a_partial_denoise_is_refused(models, guide):
    model = run_guidance_node(models[:1], *guide)[0]
    with pytest.raises(ViperError, match=r"would miss the guide: it starts at sigma 0\.833"):
        stock.KSampler().sample(model, 0, 4, 1.0, "euler", "simple", TEXT, NEGATIVE, {"samples": guide[0]}, 0.5)


def test_a_single_step_is_refused(models, guide):
    with pytest.raises(ViperError, match="at least 2 steps"):
        run_samplers(run_guidance_node(models, *guide), guide[0], 1)


def test_a_video_of_another_size_is_refused(models, guide):
    with pytest.raises(ViperError, match="The guide is 48 x 48 with 2 latent frames, and the video 32 x 48"):
        run_samplers(run_guidance_node(models, *guide), guide[0][..., :4], 4, 2)


def test_a_second_guide_is_refused(models, guide):
    with pytest.raises(ViperError, match="already follows a guide"):
        run_guidance_node(run_guidance_node(models, *guide), *guide)


def test_another_models_vae_is_refused(models, guide):
    with pytest.raises(ViperError, match=r"not the model's: .* \[1, 48, 2, 6, 6\], .* of 16 channels"):
        run_guidance_node(models, make_guide(channels=48)[0], guide[1])


def test_an_audio_vae_is_refused_before_it_encodes(models, guide):
    with pytest.raises(ViperError, match="audio or image VAE"):
        MotionGuidance.execute(models[0], SimpleNamespace(latent_dim=2), torch.zeros(*guide[1].shape, 3), guide[1])


@pytest.mark.parametrize("marked_indices", [[], [0], [2, 3]])
def test_a_mask_that_guides_no_motion_is_refused(models, guide, marked_indices):
    masks = torch.zeros_like(guide[1])
    masks[marked_indices] = guide[1][marked_indices]
    with pytest.raises(ViperError, match="mark the subject"):
        run_guidance_node(models, guide[0], masks)


def test_a_nearly_full_noise_mask_keeps_the_guide(models, guide):
    guided = run_guidance_node(models[:1], *guide, background_sigma=0.6, foreground_sigma=0.5)
    latent = {"samples": torch.zeros_like(guide[0]), "noise_mask": torch.full((1, 1, 48, 48), 0.99)}
    actual = run_samplers(guided, guide[0], 10, latent=latent)
    assert compute_relative_error(actual, run_samplers(guided, guide[0], 10)) < 0.05


@pytest.mark.parametrize("length", [10, 11, 12])
def test_a_length_between_two_valid_ones_is_refused(models, length):
    with pytest.raises(ViperError, match=rf"length is {length}, but .* takes 4n\+1 frames\. Use 9 or 13.*model_family"):
        run_guidance_node(models, torch.zeros(1, 16, 3, 2, 2), torch.ones(length, 16, 16))


@pytest.mark.parametrize("name", ["EPS", "V_PREDICTION_DDPM", "COSMOS_RFLOW", "IMG_TO_IMG_FLOW"])
def test_other_parameterisations_are_refused_by_name(models, guide, name):
    bases = comfy.model_sampling.ModelSamplingDiscreteFlow, getattr(comfy.model_sampling, name)
    models[0].add_object_patch("model_sampling", type("ModelSampling", bases, {})())
    with pytest.raises(ViperError, match=f"WAN2\\w+ uses the {name} parameterisation"):
        run_guidance_node(models, *guide)


def test_an_image_model_is_refused(models, guide):
    models[0].add_object_patch("latent_format", comfy.latent_formats.Flux())
    with pytest.raises(ViperError, match="needs a video model"):
        run_guidance_node(models, *guide)
