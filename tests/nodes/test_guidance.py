"""MotionGuidance in the stock samplers, against a plain implementation of Time-to-Move."""

from itertools import pairwise

import comfy.sample
import comfy.samplers
import pytest
import torch
from comfy_extras.nodes_easycache import LazyCacheNode

import nodes as stock
from comfyui_viper.models.errors import ViperError
from comfyui_viper.nodes.guidance import MotionGuidance
from support.compare import compute_relative_error
from support.guided_miniature import MAX_GRAVITY_ERROR, MAX_RESTITUTION_ERROR, GuidedMiniature
from support.guided_wan import (
    CELL_SIZE,
    CFG,
    NEGATIVE,
    TEXT,
    compute_sigmas,
    load_experts,
    make_guide,
    record_model_calls,
    run_guidance_node,
    run_samplers,
)
from support.oracle import append_embeddings, apply_physics, make_raw_embeddings, project_to_physics

EARLY_STOPPING_SAMPLERS = ("dpm_fast", "dpm_adaptive")


@pytest.fixture(autouse=True)
def _use_inference_mode():
    with torch.inference_mode():
        yield


@pytest.fixture(scope="module")
def miniature():
    with torch.inference_mode():
        return GuidedMiniature(2)


def predict_velocity(model, latents, sigma, image_latent=None):
    """With classifier-free guidance. 5B's first frame is the clean `image_latent`, at timestep 0."""
    dit, timestep = model.model.diffusion_model, torch.tensor([1000 * sigma])
    if image_latent is None:
        latents = torch.cat([latents, torch.zeros(1, 20, *latents.shape[2:])], 1)
    else:
        latents, timestep = torch.cat([image_latent, latents[:, :, 1:]], 2), torch.tensor([[0, 1000 * sigma]])
    positive, negative = (dit(latents, timestep, context=text[0][0]) for text in (TEXT, NEGATIVE))
    return negative + CFG * (positive - negative)


def sample_published_mask(masks):
    """Frame 0 and every fourth from frame 1, at each cell's first pixel."""
    return torch.cat([masks[:1], masks[1::4]])[:, ::CELL_SIZE, ::CELL_SIZE] > 0.5


def run_time_to_move(models, latents, masks, sigmas, split, weak_step, strong_step, has_image_frame=False):
    """Starts from the noised guide at `weak_step`, and resets the masked cells to it up to `strong_step`."""
    clean, noise = models[0].model.process_latent_in(latents), comfy.sample.prepare_noise(latents, 0)
    image_latent = clean[:, :, :1] if has_image_frame else None
    state = (1 - sigmas[weak_step]) * clean + sigmas[weak_step] * noise
    for step, (sigma, next_sigma) in list(enumerate(pairwise(sigmas)))[weak_step:]:
        state = state + (next_sigma - sigma) * predict_velocity(models[step >= split], state, sigma, image_latent)
        if step < strong_step:
            state = torch.where(sample_published_mask(masks), (1 - next_sigma) * clean + next_sigma * noise, state)
    return state if image_latent is None else torch.cat([image_latent, state[:, :, 1:]], 2)


def apply_step_levels(models, latents, masks, sigmas, weak_step, strong_step):
    levels = {"background_sigma": sigmas[weak_step], "foreground_sigma": sigmas[strong_step]}
    return run_guidance_node(models, latents, masks, **levels)


@pytest.mark.parametrize(("cell_count", "side"), [(150, 16), (730, 30)])
def test_the_defaults_are_the_published_method_at_its_own_settings(cell_count, side):
    models, (latents, masks) = load_experts(3.0), make_guide(cell_count, side)
    assert sample_published_mask(masks).sum((1, 2)).tolist() == [cell_count] * 2
    expected = run_time_to_move(models, latents, masks, compute_sigmas(models[0], 50), 13, 3, 7)
    actual = run_samplers(run_guidance_node(models, latents, masks), latents, 50, 13)
    assert compute_relative_error(actual, expected) < 1e-4


@pytest.mark.parametrize(
    ("steps", "weak_step", "strong_step"), [(20, 2, 4), (20, 5, 13), (20, 10, 13), (20, 12, 15), (4, 1, 2), (4, 1, 3)]
)
def test_two_experts_match_the_method_wherever_the_levels_lie(steps, weak_step, strong_step):
    models, (latents, masks) = load_experts(), make_guide()
    sigmas, split = compute_sigmas(models[0], steps), steps // 2
    expected = run_time_to_move(models, latents, masks, sigmas, split, weak_step, strong_step)
    actual = run_samplers(
        apply_step_levels(models, latents, masks, sigmas, weak_step, strong_step), latents, steps, split
    )
    assert compute_relative_error(actual, expected) < 1e-4
    released_earlier = run_time_to_move(models, latents, masks, sigmas, split, weak_step, strong_step - 1)
    assert compute_relative_error(released_earlier, expected) > 1e-3


def test_5b_matches_the_method_and_keeps_its_image():
    models, (latents, masks) = load_experts(8.0, "5b"), make_guide(channels=48)
    sigmas, noise_mask = compute_sigmas(models[0], 20), torch.ones(1, 1, 2, 6, 6)
    noise_mask[:, :, 0] = 0
    empty = models[0].model.process_latent_out(torch.zeros_like(latents))
    latent = {"samples": torch.lerp(latents, empty, noise_mask), "noise_mask": noise_mask}
    actual = run_samplers(apply_step_levels(models, latents, masks, sigmas, 3, 8), latents, 20, latent=latent)
    expected = run_time_to_move(models, latents, masks, sigmas, 20, 3, 8, has_image_frame=True)
    assert compute_relative_error(actual, expected) < 1e-4


@pytest.mark.parametrize(("steps", "shift", "expected_count"), [(4, 5.0, 4), (6, 8.0, 5), (20, 5.0, 18)])
def test_the_first_model_call_sees_the_noised_guide_and_no_call_is_added(steps, shift, expected_count):
    calls, (latents, masks) = [], make_guide(150, 14)
    models = [record_model_calls(model, calls) for model in load_experts(shift)]
    run_samplers(run_guidance_node(models, latents, masks), latents, steps, steps // 2)
    sigma, first_input = calls[0]
    noised_guide = torch.lerp(models[0].model.process_latent_in(latents), comfy.sample.prepare_noise(latents, 0), sigma)
    assert sigma == pytest.approx(0.979, abs=5e-4)
    assert compute_relative_error(first_input, noised_guide) < 1e-6
    assert len(calls) == expected_count


@pytest.mark.parametrize("sampler", ["euler_cfg_pp", "dpmpp_2m", "res_multistep", "res_multistep_cfg_pp"])
def test_the_subject_is_the_noised_guide_at_its_release_in_other_deterministic_samplers(sampler):
    models, (latents, masks) = load_experts(), make_guide()
    sigmas = compute_sigmas(models[0], 20)
    guided = apply_step_levels(models[:1], latents, masks, sigmas, 2, 6)
    actual = (1 - sigmas[6]) * run_samplers(guided, latents, 20, sampler=sampler, last_step=6)
    expected = torch.lerp(models[0].model.process_latent_in(latents), comfy.sample.prepare_noise(latents, 0), sigmas[6])
    mask = sample_published_mask(masks)
    assert compute_relative_error(actual[..., mask], expected[..., mask]) < 1e-4
    assert compute_relative_error(actual[..., ~mask], expected[..., ~mask]) > 1e-2


@pytest.mark.parametrize("sampler", comfy.samplers.SAMPLER_NAMES)
def test_every_stock_sampler_runs_two_guided_experts(sampler):
    models, (latents, masks) = load_experts(8.0), make_guide(4, 2)
    outputs = [
        run_samplers(run_guidance_node(models, guide, masks, foreground_sigma=0.93), guide, 6, 3, sampler=sampler)
        for guide in (latents, -latents)
    ]
    assert outputs[0].isfinite().all()
    assert compute_relative_error(*outputs) > 1e-3


@pytest.mark.parametrize("sampler", ["uni_pc", "dpmpp_3m_sde", "sa_solver", "deis", "lms"])
def test_a_multistep_sampler_accepts_a_schedule_truncated_to_one_step(sampler):
    models, (latents, masks) = load_experts(), make_guide(4, 2)
    guided = run_guidance_node(models, latents, masks, background_sigma=0.9, foreground_sigma=0.8)
    assert run_samplers(guided, latents, 4, 2, sampler=sampler).isfinite().all()


@pytest.mark.parametrize("sampler", sorted(set(comfy.samplers.SAMPLER_NAMES) - set(EARLY_STOPPING_SAMPLERS)))
def test_the_miniature_follows_its_guide_in_every_stock_sampler(miniature, sampler):
    restitution_error, gravity_error = miniature.measure_errors(sampler, "simple", 6)
    assert restitution_error < MAX_RESTITUTION_ERROR
    assert gravity_error < MAX_GRAVITY_ERROR


@pytest.mark.parametrize("sampler", EARLY_STOPPING_SAMPLERS)
def test_a_sampler_that_would_stop_before_the_release_is_refused(miniature, sampler):
    with pytest.raises(ViperError, match=f"{sampler} would stop at sigma 0.300"):
        miniature.measure_errors(sampler, "simple", 6)


@pytest.mark.parametrize(
    ("sampler", "scheduler", "shift"),
    [("euler", "simple", 5.0), ("uni_pc", "simple", 5.0), ("euler", "simple", 8.0), ("euler", "linear_quadratic", 5.0)],
)
def test_four_steps_keep_the_miniatures_gravity_within_8_percent(miniature, sampler, scheduler, shift):
    assert miniature.measure_errors(sampler, scheduler, 4, shift)[1] < 0.08


def test_lazy_cache_skips_the_same_steps_before_and_after_the_node():
    calls, (latents, masks) = [], make_guide(100, 12)
    model = record_model_calls(load_experts()[0], calls)

    def add_cache(model):
        return LazyCacheNode.execute(model, 1.0, 0.0, 0.95, False).result[0]

    expected = run_samplers([add_cache(run_guidance_node([model], latents, masks)[0])], latents, 20)
    expected_count = len(calls)
    calls.clear()
    actual = run_samplers(run_guidance_node([add_cache(model)], latents, masks), latents, 20)
    assert 3 < expected_count < 18
    assert len(calls) == expected_count
    assert torch.equal(actual, expected)


def test_it_combines_with_physics_tokens():
    (model, _), (latents, masks), embeddings = load_experts(), make_guide(), make_raw_embeddings()
    guided = run_guidance_node([model], latents, masks)
    text = apply_physics(TEXT, project_to_physics(model, embeddings))
    actual = run_samplers(guided, latents, 8, text=text)
    expected = run_samplers(guided, latents, 8, text=append_embeddings(TEXT, embeddings))
    assert compute_relative_error(actual, expected) < 1e-4
    assert compute_relative_error(actual, run_samplers(guided, latents, 8)) > 1e-3
    assert compute_relative_error(actual, run_samplers([model], latents, 8, text=text)) > 1e-3


def test_physics_that_ends_above_the_background_level_is_refused_with_a_strength_that_works():
    models, (latents, masks) = load_experts(), make_guide()
    physics, guided = project_to_physics(models[0], make_raw_embeddings()), run_guidance_node(models, latents, masks)
    early_text = apply_physics(TEXT, physics, end=0.05)
    with pytest.raises(ViperError, match="would never act") as raised:
        run_samplers(guided, latents, 8, 4, text=early_text)
    weaker = run_guidance_node(models, latents, masks, int(str(raised.value).partition("%")[0].split()[-1]) / 100)
    actual = run_samplers(weaker, latents, 8, 4, text=early_text)
    assert not torch.equal(actual, run_samplers(weaker, latents, 8, 4))
    actual = run_samplers(guided, latents, 8, 4, text=apply_physics(TEXT, physics, end=0.8))
    assert compute_relative_error(actual, run_samplers(guided, latents, 8, 4)) > 1e-3


def test_physics_that_ends_before_a_partial_denoise_starts_is_refused():
    (model, _), (latents, _) = load_experts(), make_guide()

    def sample_with_physics(*end_percents):
        text = TEXT
        for end_percent in end_percents:
            text = apply_physics(text, project_to_physics(model, make_raw_embeddings()), end=end_percent)
        settings = 0, 4, 1.0, "euler", "simple", text, NEGATIVE, {"samples": latents}, 0.5
        return stock.KSampler().sample(model, *settings)[0]["samples"]

    for end_percents in ([0.3], [0.3, 1.0], [1.0, 0.3]):
        with pytest.raises(ViperError, match=r"Raise end_percent to 0\.5"):
            sample_with_physics(*end_percents)
    assert compute_relative_error(sample_with_physics(0.6), sample_with_physics(1.0)) > 1e-3


def test_strength_0_is_stock_and_the_input_models_are_unchanged():
    models, (latents, masks) = load_experts(), make_guide()
    expected = run_samplers(models, latents, 4, 2)
    assert not torch.equal(run_samplers(run_guidance_node(models, latents, masks), latents, 4, 2), expected)
    assert torch.equal(run_samplers(run_guidance_node(models, latents, masks, 0), latents, 4, 2), expected)
    assert MotionGuidance.check_lazy_status(strength=0.0, guide=None) == []
