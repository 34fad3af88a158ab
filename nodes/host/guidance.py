"""Applies `TimeToMoveGuidance` to a MODEL through three of ComfyUI's wrappers, for any sampler."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from comfy.patcher_extension import WrappersMP
from comfy.utils import pack_latents, unpack_latents
from torch import Tensor

from ...models.motion.config.guidance import GUIDANCE
from ...models.motion.guidance import GuidanceError, TimeToMoveGuidance, compute_snr
from . import control
from .pickling import register_global
from .sampler_chain import SamplerRecord, compute_digest, is_guided_latent, record_sampler
from .video_latents import check_flow_video_model

KEY = "viper_motion"
POST_CFG_KEY = "sampler_post_cfg_function"
EARLY_STOPPING_SAMPLERS = {"dpm_fast_function": "dpm_fast", "dpm_adaptive_function": "dpm_adaptive"}
"""By function name, the stock samplers that leave out a schedule's final step to sigma 0."""

register_global(GuidanceError)


def apply_guidance(model: Any, guidance: TimeToMoveGuidance, has_next_model: bool) -> Any:
    """Returns a guided clone of `model`. Only with `has_next_model` may its sampler stop before the release."""
    if model.get_wrappers(WrappersMP.PREDICT_NOISE, KEY):
        raise GuidanceError(
            "This model already follows a guide, and a video can follow only one. Bypass one of the two."
        )
    model = model.clone()
    for wrapper_type, wrapper in (
        (WrappersMP.OUTER_SAMPLE, partial(_check_sampler, guidance, compute_digest(guidance.latents), has_next_model)),
        (WrappersMP.SAMPLER_SAMPLE, partial(_sample_from_guide, guidance)),
        (WrappersMP.PREDICT_NOISE, _predict_guided),
    ):
        # First in order is outermost. A step cache outside it would take the constant guide for a converged model.
        model.wrappers[wrapper_type] = {KEY: [wrapper], **model.wrappers.get(wrapper_type, {})}
    return model


@dataclass(frozen=True, eq=False)
class GuidedRun:
    """One sampler's guidance."""

    guidance: TimeToMoveGuidance
    sigmas: list[float]
    latent_shapes: Sequence[torch.Size]
    """Of the video stream, and then of any audio stream that is packed with it."""
    post_cfg_count: int
    """The model's own post-CFG functions. Any after them belong to the sampler."""

    def map_video(self, latents: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Applies `function` to the guide's frames in `latents`, and leaves audio and appended keyframes unchanged."""
        video, *other_streams = unpack_latents(latents, self.latent_shapes)
        frame_count = self.guidance.latents.shape[2]
        result = function(video[:, :, :frame_count])
        if video.shape[2] > frame_count:
            result = torch.cat([result, video[:, :, frame_count:]], 2)
        return pack_latents([result, *other_streams])[0] if other_streams else result

    def blend_prediction(self, denoised: Tensor, sigma: float) -> Tensor:
        return self.map_video(denoised, partial(self.guidance.blend_prediction, sigma=sigma, sigmas=self.sigmas))


def _check_sampler(
    guidance: TimeToMoveGuidance,
    guide_digest: str,
    has_next_model: bool,
    executor: Any,
    noise: Tensor,
    latents: Tensor,
    sampler: Any,
    sigmas: Tensor,
    denoise_mask: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """The OUTER_SAMPLE wrapper. Refuses a run that would lose the guide, before the model is loaded."""
    patcher, levels = executor.class_obj.model_patcher, sigmas.tolist()
    check_flow_video_model(patcher)
    scale = patcher.get_model_object("latent_format").spacial_downscale_ratio
    _check_shape(guidance, kwargs["latent_shapes"], denoise_mask, scale)
    if noise.any() and levels[0] > guidance.background_sigma - GUIDANCE.sigma_tolerance:
        if len(levels) < 2 or levels[1] < GUIDANCE.max_final_sigma:
            raise GuidanceError("The last step is always the model's, so guidance needs at least 2 steps.")
    elif not is_guided_latent(guide_digest, latents, levels[0]):
        raise _create_late_start_error(guidance, levels[0], bool(noise.any()))
    is_released = levels[-1] < guidance.foreground_sigma + GUIDANCE.sigma_tolerance
    if not is_released and not has_next_model:
        raise GuidanceError(
            f"This sampler stops at sigma {levels[-1]:.3f}, but the subject has to follow the guide down to "
            f"{guidance.foreground_sigma:.3f}. Pass the last sampler's model through the same Motion Guidance as "
            "low_noise, and connect that output to it. Earlier samplers take the model output."
        )
    output = executor(noise, latents, sampler, sigmas, denoise_mask, *args, **kwargs)
    record_sampler(SamplerRecord(guide_digest, compute_digest(output), levels[-1], is_released))
    return output


def _sample_from_guide(
    guidance: TimeToMoveGuidance,
    executor: Any,
    guider: Any,
    sigmas: Tensor,
    extra_args: dict[str, Any],
    callback: Any,
    noise: Tensor,
    latents: Tensor,
    denoise_mask: Tensor | None,
    *args: Any,
) -> Tensor:
    """The SAMPLER_SAMPLE wrapper. Starts the sampler from the noised guide, at the background's level."""
    options, shapes, levels = extra_args["model_options"], guider.inner_model.latent_shapes, sigmas.tolist()
    for _, max_sigma, min_sigma in options["transformer_options"].get(control.PHYSICS_KEY, ()):
        guidance.check_token_range((min_sigma, max_sigma), levels)
    # An audio stream has no guide to stand in for the early steps, so it keeps them all.
    schedule = levels if len(shapes) > 1 else guidance.truncate_schedule(levels)
    _check_final_step(guidance, executor.class_obj, schedule)
    run = GuidedRun(guidance.to(noise.device), schedule, shapes, len(options.get(POST_CFG_KEY, ())))
    if levels[0] > guidance.background_sigma - GUIDANCE.sigma_tolerance:
        start = run.map_video(latents, partial(_compute_start_latents, run, levels[0], bool(noise.any())))
        latents = start if denoise_mask is None else torch.lerp(latents, start, denoise_mask.to(latents))
    sigmas = sigmas.new_tensor(schedule)
    if len(schedule) == 1:
        sampling = guider.inner_model.model_sampling
        return sampling.inverse_noise_scaling(sigmas[0], sampling.noise_scaling(sigmas[0], noise, latents))
    options["transformer_options"] |= {KEY: run, "sample_sigmas": sigmas}
    return executor(guider, sigmas, extra_args, callback, noise, latents, denoise_mask, *args)


def _compute_start_latents(run: GuidedRun, sigma: float, adds_noise: bool, latents: Tensor) -> Tensor:
    """The input latents from which ComfyUI's noise scaling makes the noised guide at the run's first sigma.

    Without `adds_noise`, `latents` is an earlier sampler's output at `sigma`: the guide plus noise / snr(sigma).
    """
    guide = run.guidance.latents.expand_as(latents)
    if adds_noise:
        return guide
    if sigma == run.sigmas[0]:
        return latents
    return torch.lerp(guide, latents, compute_snr(sigma) / compute_snr(run.sigmas[0]))


def _predict_guided(
    executor: Any, latents: Tensor, sigma: Tensor, model_options: dict[str, Any], seed: int | None = None
) -> Tensor:
    """The PREDICT_NOISE wrapper."""
    run: GuidedRun | None = model_options["transformer_options"].get(KEY)
    if run is None or latents[0].numel() != sum(math.prod(shape[1:]) for shape in run.latent_shapes):
        raise GuidanceError(
            "This sampler bypasses ComfyUI's sampler wrappers or denoises the video in parts, so it cannot follow "
            "the guide. Use a stock sampler, without sequential context windows."
        )
    blend = partial(run.blend_prediction, sigma=float(sigma[0]))
    # CFG++ samplers add a post-CFG function to read the unconditional prediction, and step along that too.
    functions = model_options.get(POST_CFG_KEY, [])
    wrapped = [partial(_call_with_blended_uncond, function, blend) for function in functions[run.post_cfg_count :]]
    if wrapped:
        model_options = model_options | {POST_CFG_KEY: functions[: run.post_cfg_count] + wrapped}
    return blend(executor(latents, sigma, model_options, seed))


def _call_with_blended_uncond(
    function: Callable[[dict[str, Any]], Tensor], blend: Callable[[Tensor], Tensor], args: dict[str, Any]
) -> Tensor:
    return function(args | {"uncond_denoised": blend(args["uncond_denoised"])})


def _check_shape(
    guidance: TimeToMoveGuidance, shapes: Sequence[torch.Size], denoise_mask: Tensor | None, scale: int
) -> None:
    """The video may end in extra frames that `denoise_mask` protects, as LTX-2's keyframes are."""
    expected, actual = guidance.latents.shape, shapes[0]
    frame_count = actual[2]
    if denoise_mask is not None and frame_count > expected[2]:
        appended_mask = unpack_latents(denoise_mask, shapes)[0][:, :, expected[2] :]
        frame_count = expected[2] if (appended_mask < 1).all() else frame_count
    if (actual[1], frame_count, *actual[3:]) != expected[1:]:
        guide_size, video_size = (
            f"{shape[-1] * scale} x {shape[-2] * scale} with {shape[2]} latent frames" for shape in (expected, actual)
        )
        raise GuidanceError(
            f"The guide is {guide_size}, and the video {video_size}. Give the guide the same width, height and length "
            "as this sampler's latent. A latent with added reference frames, as VACE's, cannot be guided. A sampler "
            "that upscales takes the model without Motion Guidance."
        )


def _check_final_step(guidance: TimeToMoveGuidance, sampler: Any, sigmas: list[float]) -> None:
    name = EARLY_STOPPING_SAMPLERS.get(getattr(getattr(sampler, "sampler_function", None), "__name__", ""))
    if name and sigmas[-1] == 0 and sigmas[-2] > guidance.foreground_sigma - GUIDANCE.sigma_tolerance:
        raise GuidanceError(
            f"{name} would stop at sigma {sigmas[-2]:.3f}, before the model takes over the subject at "
            f"{guidance.foreground_sigma:.3f}. Use more steps, or another sampler such as euler."
        )


def _create_late_start_error(guidance: TimeToMoveGuidance, sigma: float, adds_noise: bool) -> GuidanceError:
    if adds_noise:
        return GuidanceError(
            f"This sampler would miss the guide: it starts at sigma {sigma:.3f}, below background_sigma, "
            f"{guidance.background_sigma:.3f}. Start at step 0 with denoise 1 and a scheduler that starts at full "
            "noise, such as simple. A sampler that only refines takes the model without Motion Guidance."
        )
    return GuidanceError(
        "This sampler would miss the guide: its latent does not come straight from a guided sampler. Connect Motion "
        "Guidance's model output to every earlier sampler, and enable add_noise on the first. If the latent is "
        "changed on the way after guidance has ended, give this sampler the model without Motion Guidance."
    )
