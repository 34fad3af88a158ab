"""Generates videos from images, a prompt and physics tokens, with one model in memory at a time."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...devices import release_memory
from ...errors import ViperError
from ...motion.config.guidance import GuidanceSettings
from ...motion.frame_grid import FrameGrid
from ...motion.guidance import TimeToMoveGuidance
from ...motion.rendering.guide import Guide
from ...progress import Progress, no_op_progress
from ..compatibility import FULL_NOISE_RANGE, ModelCompatibility
from ..sampler import SamplerSettings, sample_latents
from .loader import WanLoader
from .lora import LoraFile

DEFAULT_GUIDANCE_SETTINGS = GuidanceSettings()


def check_token_compatibility(
    name: str, made_for: ModelCompatibility, token_dim: int, wan: WanLoader, loras: Sequence[LoraFile]
) -> None:
    """Raises unless the tokens of the file `name` are compatible with `wan` and `loras`."""
    made_for.check_model(name, wan.wan_config.name)
    if token_dim != wan.dim:
        raise ViperError(f"{name} is for a DiT of width {token_dim}, and this one has {wan.dim}. Choose another.")
    for expert in range(len(made_for.loras)):
        lora_hashes = [lora.lora_hash for lora in loras[expert : expert + 1]]
        made_for.check_loras(name, lora_hashes, "Name it with --lora.", [expert])


def generate_videos(
    wan: WanLoader,
    images: Sequence[Tensor],
    prompt: str,
    sampling: SamplerSettings,
    *,
    frame_count: int,
    negative_prompt: str = "",
    tokens: Tensor | None = None,
    token_strength: float = 1.0,
    noise_range: tuple[float, float] = FULL_NOISE_RANGE,
    loras: Sequence[LoraFile] = (),
    guides: Sequence[Guide] = (),
    guidance_settings: GuidanceSettings = DEFAULT_GUIDANCE_SETTINGS,
    progress: Progress = no_op_progress,
) -> Tensor:
    """Returns a video for each of `images`, as [videos, frames, height, width, 3] in uint8.

    `tokens` [videos, queries, dim] apply at `token_strength`, at the sigmas within `noise_range`. `loras` belong to the
    first experts, in order. `guides` is empty or has one guide for each image.
    """
    progress("Encoding the prompt and the image", 0, 1)
    release_memory()  # of the models that made the tokens and the guides
    text, negative_text = map(wan.load_text_encoder(), (prompt, negative_prompt))
    release_memory()
    vae = wan.load_vae()
    image_latents = torch.stack([vae.encode_image_condition(image, frame_count) for image in images])
    guidance = None
    if guides:
        guide_latents = torch.stack([vae.encode(guide.frames * 255) for guide in guides])
        masks = torch.stack([guide.masks for guide in guides])
        frame_grid = FrameGrid(wan.wan_config.name, wan.wan_config.temporal_stride)
        guidance = TimeToMoveGuidance.from_masks(guide_latents, masks, frame_grid, guidance_settings)
    progress("Loading the DiT", 0, 1)
    backend = wan.load_backend()
    for lora, expert in zip(loras, backend.experts, strict=False):
        lora.apply_to(expert)
    if token_strength != 1:
        for expert in backend.experts:
            expert.set_token_strength(token_strength)
    latents = sample_latents(
        backend,
        image_latents,
        sampling,
        frame_count=frame_count,
        text=text,
        negative_text=negative_text,
        tokens=tokens,
        noise_range=noise_range,
        guidance=guidance,
        progress=progress,
    )
    backend.experts.clear()
    release_memory()
    progress("Decoding", 0, 1)
    return torch.stack([vae.decode(video) for video in latents])
