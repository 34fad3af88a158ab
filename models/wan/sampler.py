"""Samples a video's latents from noise, as ComfyUI's samplers do."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor

from ..motion.guidance import TimeToMoveGuidance
from ..progress import Progress, no_op_progress
from . import unipc
from .backend import Backend
from .compatibility import FULL_NOISE_RANGE
from .config import WanConfig
from .flow_matching import generate_noise, shift_sigma


@dataclass(frozen=True)
class SamplerSettings:
    steps: int
    cfg: float
    shift: float
    seed: int = 0
    sampler: str = "euler"

    @classmethod
    def from_wan_config(cls, wan_config: WanConfig, seed: int = 0) -> Self:
        """Returns the model's default settings."""
        return cls(wan_config.steps, wan_config.cfg, wan_config.sampling_shift, seed, wan_config.sampler)

    @property
    def sigmas(self) -> list[float]:
        """ComfyUI's simple schedule. For uni_pc it schedules one extra step, and merges the last two."""
        is_euler = self.sampler == "euler"
        schedule_length = self.steps if is_euler else min(self.steps + 1, 1000)
        sigmas = [shift_sigma(1 - step * 1000 // schedule_length / 1000, self.shift) for step in range(self.steps)]
        return [*sigmas, 0.0 if is_euler else min(unipc.MIN_SIGMA, sigmas[-1] / 2)]


@torch.no_grad()
def sample_latents(
    backend: Backend,
    image_latent: Tensor,
    sampling: SamplerSettings,
    *,
    frame_count: int,
    text: Tensor,
    negative_text: Tensor,
    tokens: Tensor | None = None,
    noise_range: tuple[float, float] = FULL_NOISE_RANGE,
    guidance: TimeToMoveGuidance | None = None,
    progress: Progress = no_op_progress,
) -> Tensor:
    """Returns latents [batch, channels, time, height, width] for the batch of `image_latent`.

    `text` and `negative_text` are [length, 4096]. `tokens` [batch, queries, dim] apply to the positive prompt, at the
    sigmas within `noise_range`.
    """
    wan_config, device, batch_size = backend.wan_config, backend.device, len(image_latent)
    shape = batch_size, wan_config.latent_channels, wan_config.count_latent_frames(frame_count), *image_latent.shape[3:]
    latents, image_latent = generate_noise(shape, sampling.seed).to(device), image_latent.to(device)
    text, negative_text = (embeddings.to(device).expand(batch_size, -1, -1) for embeddings in (text, negative_text))
    tokens = None if tokens is None else tokens.to(device)
    sigmas = sampling.sigmas
    if guidance:
        if tokens is not None:
            guidance.check_token_range(noise_range, sigmas)
        guidance = guidance.to(device)
        sigmas = guidance.truncate_schedule(sigmas)
        latents = guidance.add_noise(latents, sigmas[0])

    def predict_velocity(noisy: Tensor, sigma: float) -> Tensor:
        progress("Sampling", sigmas.index(sigma), len(sigmas) - 1)
        batch_sigma = torch.full((batch_size,), sigma, dtype=torch.float64)
        active_tokens = tokens if noise_range[0] <= sigma <= noise_range[1] else None
        positive = backend.predict_velocity(noisy, batch_sigma, image_latent, text, active_tokens)
        if sampling.cfg == 1:
            return positive
        negative = backend.predict_velocity(noisy, batch_sigma, image_latent, negative_text, None)
        return torch.lerp(negative, positive, sampling.cfg)

    def denoise(noisy: Tensor, sigma: float) -> Tensor:
        denoised = noisy - sigma * predict_velocity(noisy, sigma)
        return guidance.blend_prediction(denoised, sigma, sigmas) if guidance else denoised

    if sampling.sampler == "uni_pc":
        latents = unipc.solve_ode(denoise, latents, sigmas) / (1 - sigmas[-1])
    else:
        for sigma, next_sigma in pairwise(sigmas):
            velocity = (latents - denoise(latents, sigma)) / sigma if guidance else predict_velocity(latents, sigma)
            latents = latents + (next_sigma - sigma) * velocity
    return latents if wan_config.concatenates_image_latent else torch.cat([image_latent, latents[:, :, 1:]], 2)
