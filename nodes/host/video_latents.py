"""What guidance needs to know of a MODEL: its noise form, its latent format and how that groups frames."""

from typing import Any

import torch
from comfy.latent_formats import MiniMaxH3Video
from comfy.model_sampling import CONST
from torch import Tensor

from ...models.errors import ViperError
from ...models.motion.frame_grid import MINIMAX_H3, FrameGrid
from ...models.motion.guidance import GuidanceError

VIDEO_DIMENSIONS = 3


def check_flow_video_model(model: Any) -> None:
    """Raises unless the patcher `model` denoises video latents of the form (1 - sigma) * clean + sigma * noise."""
    name, sampling = type(model.model).__name__, model.get_model_object("model_sampling")
    remedy = "Use a model such as Wan, LTX-2, MiniMax H3 or HunyuanVideo 1.5, or bypass Motion Guidance."
    if model.get_model_object("latent_format").latent_dimensions != VIDEO_DIMENSIONS:
        raise GuidanceError(f"Motion Guidance needs a video model, and {name} is not one. {remedy}")
    sigma = torch.tensor(0.25)
    # Subclasses of CONST that start from the input latent, and not from noise, weight it differently.
    if not isinstance(sampling, CONST) or sampling.noise_scaling(sigma, torch.zeros(1), torch.ones(1)) != 1 - sigma:
        bases = (base.__name__ for base in type(sampling).__mro__ if "calculate_denoised" in vars(base))
        raise GuidanceError(
            f"Motion Guidance needs a flow model that starts from noise, and {name} uses the "
            f"{next(bases, type(sampling).__name__)} parameterisation. {remedy}"
        )


def encode_guide(model: Any, vae: Any, guide: Tensor) -> tuple[Tensor, FrameGrid]:
    """Returns the IMAGE `guide` in the latent space of `model`, and the grid that maps its frames to latent frames."""
    latent_format, name = model.get_model_object("latent_format"), type(model.model).__name__
    if getattr(vae, "latent_dim", VIDEO_DIMENSIONS) != VIDEO_DIMENSIONS:
        raise GuidanceError("vae is an audio or image VAE. Connect the VAE that decodes the video.")
    latents = vae.encode(guide[..., :3]).float()
    if isinstance(latent_format, MiniMaxH3Video):
        # The audio-video format reports the larger channel count of its two streams, and no format gives the chunks.
        channel_count, grid = MiniMaxH3Video.latent_channels, MINIMAX_H3
    else:
        is_compressed = latents.shape[2] != len(guide) or len(guide) == 1
        channel_count = latent_format.latent_channels
        grid = FrameGrid(name, latent_format.temporal_downscale_ratio if is_compressed else 1)
    if latents.ndim != 2 + VIDEO_DIMENSIONS or latents.shape[1] != channel_count:
        raise GuidanceError(
            f"This VAE is not the model's: it gives latents of shape {list(latents.shape)}, and {name} takes video "
            f"latents of {channel_count} channels. Connect the VAE that decodes the video."
        )
    _check_frame_grid(guide, grid)
    if latents.shape[2] != (expected_count := len(grid.get_first_frame_indices(len(guide)))):
        raise GuidanceError(
            f"This VAE is not the model's: it gives {latents.shape[2]} latent frames for the guide, and {name} takes "
            f"{expected_count}. Connect the VAE that decodes the video."
        )
    return latent_format.process_in(latents), grid


def _check_frame_grid(guide: Tensor, grid: FrameGrid) -> None:
    """The other models pad a latent to their patch size, and H3 does not."""
    try:
        grid.check_length(len(guide), "The guide's length")
        if grid is MINIMAX_H3:
            grid.check_size(guide.shape[2], guide.shape[1])
    except ViperError as error:
        raise GuidanceError(f"{error} Set Retarget Motion's model_family to this model first.") from None
