"""The backend of `viper train`, `viper fit` and `viper generate`."""

import torch
from torch import Tensor

from ..backend import prepare_dit_inputs
from ..config import WanConfig
from .denoiser import Denoiser


class DiffusersBackend:
    def __init__(self, wan_config: WanConfig, experts: list[Denoiser], device: torch.device) -> None:
        self.wan_config, self.experts, self.device = wan_config, experts, device

    def predict_velocity(
        self, noisy: Tensor, sigma: Tensor, image_latent: Tensor, text: Tensor, tokens: Tensor | None
    ) -> Tensor:
        expert = self.experts[self.wan_config.select_expert(float(sigma[0]))]
        latents, timestep = prepare_dit_inputs(self.wan_config, noisy, sigma, image_latent)
        if timestep.ndim == 2:  # diffusers takes one timestep for each token
            timestep = timestep.repeat_interleave(noisy[0, 0, 0].numel() // 4, 1)
        velocity: Tensor = expert(latents, timestep, text, tokens)
        return velocity

    def project_text(self, text: Tensor) -> Tensor:
        return self.experts[0].project_text(text.to(self.device)).float()
