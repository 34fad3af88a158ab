"""The protocols through which the loss, the sampler and fitting use a loaded Wan, and the DiT's input format."""

from typing import Protocol

import torch
from torch import Tensor

from .config import WanConfig


class Backend(Protocol):
    wan_config: WanConfig
    device: torch.device

    def predict_velocity(
        self, noisy: Tensor, sigma: Tensor, image_latent: Tensor, text: Tensor, tokens: Tensor | None
    ) -> Tensor:
        """Predicts the velocity (noise minus clean latents) in float32, differentiably in `tokens`.

        `noisy` and `image_latent` are [batch, channels, time, height, width]. `sigma` is [batch] on the CPU, and all
        its values must select the same expert. `text` is [batch, length, 4096] without padding, and `tokens` is [batch,
        queries, dim].
        """

    def project_text(self, text: Tensor) -> Tensor:
        """Projects `text` [length, 4096] to the first expert's cross-attention context, [length, dim] in float32."""


class VideoEncoder(Protocol):
    """Encodes uint8 frames [count, height, width, 3] to float32 latents [channels, time, height, width]."""

    def encode(self, frames: Tensor) -> Tensor: ...

    def encode_image_condition(self, image: Tensor, frame_count: int) -> Tensor:
        """Encodes `image` [height, width, 3] as the first-frame condition of a video of `frame_count` frames."""


def build_condition_video(wan_config: WanConfig, image: Tensor, frame_count: int) -> Tensor:
    """Builds the VAE input that conditions on `image`, [frames, height, width, 3] in floats from 0 to 255.

    For I2V, grey frames follow the image, as in ComfyUI's WanImageToVideo. For TI2V, the image is the only frame.
    """
    video = torch.full((frame_count if wan_config.concatenates_image_latent else 1, *image.shape), 127.5)
    video[0] = image
    return video


def concatenate_image_latent(noisy: Tensor, image_latent: Tensor) -> Tensor:
    """Builds an I2V model's input channels: `noisy`, a 4-channel mask of the first frame, and `image_latent`."""
    frame_mask = torch.zeros_like(noisy[:, :4])
    frame_mask[:, :, 0] = 1
    return torch.cat([noisy, frame_mask, image_latent], 1)


def prepare_dit_inputs(
    wan_config: WanConfig, noisy: Tensor, sigma: Tensor, image_latent: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the DiT's latent input and its timestep, from 0 to 1000.

    The timestep is [batch] for I2V. For TI2V it is [batch, time], with 0 for the noise-free first frame.
    """
    timestep = 1000 * sigma.to(noisy.device, torch.float32)
    if wan_config.concatenates_image_latent:
        return concatenate_image_latent(noisy, image_latent), timestep
    timestep = timestep[:, None].repeat(1, noisy.shape[2])
    timestep[:, 0] = 0
    return torch.cat([image_latent, noisy[:, :, 1:]], 2), timestep
