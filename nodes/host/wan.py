"""Identifies a MODEL's Wan variant and LoRAs, and adapts ComfyUI's VAE and CONDITIONING for a fit.

ComfyUI has no API for a MODEL's file name or LoRAs, so they are read from the patcher's internal `cached_patcher_init`
and `patches`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from comfy.model_base import WAN21
from torch import Tensor

from ...models.errors import ViperError
from ...models.wan.backend import build_condition_video
from ...models.wan.compatibility import HASHED_LAYER, compute_lora_hash
from ...models.wan.config import TEXT_DIM, TEXT_LENGTH, WAN_CONFIGS, WanConfig
from .tagged_embedding import strip_tags


def detect_wan_config(model: Any) -> WanConfig | None:
    """`model` is a patcher's inner model. Returns None for any other Wan, such as 2.1's I2V, text-to-video or VACE."""
    if not isinstance(model, WAN21) or model.model_config.unet_config.get("model_type") != "t2v":
        return None  # ComfyUI classifies Wan2.2's I2V as "t2v", because it has no image attention
    dit = model.diffusion_model
    shape = dit.in_dim, dit.out_dim, dit.dim // dit.num_heads
    return next(
        (
            config
            for config in WAN_CONFIGS.values()
            if (config.input_channels, config.latent_channels, config.head_dim) == shape
        ),
        None,
    )


def get_fit_config(patcher: Any) -> WanConfig:
    wan_config = detect_wan_config(patcher.model)
    if not wan_config:
        raise ViperError(
            "Tokens can be fitted only on a Wan2.2 image-to-video model, and this is another. Connect I2V-A14B's "
            "high-noise expert, or TI2V-5B."
        )
    _, (path, *_), *_ = patcher.cached_patcher_init or (None, [""])
    if wan_config.matches_expert_name("low_noise", name := Path(str(path)).name):
        raise ViperError(
            f"{name} is the low-noise expert, and motion is determined at higher noise. Connect the high-noise one."
        )
    return wan_config


def get_single_value[T](name: str, values: Sequence[T]) -> T:
    if len(values) != 1:
        raise ViperError(
            f"{name} is a list of {len(values)}, and a fit takes one. Only clips and prompts may be lists."
        )
    return values[0]


def get_prompt_embedding(conditioning: Sequence[Any]) -> Tensor:
    """Returns the embedding of a single prompt as [length, 4096], without its zero padding."""
    texts = [strip_tags(text) for text, _ in conditioning]
    if len(texts) != 1 or texts[0].ndim != 3 or texts[0].shape[::2] != (1, TEXT_DIM):
        raise ViperError("conditioning is not one Wan prompt. Connect it directly from a CLIP Text Encode with umT5.")
    embedding: Tensor = texts[0][0].float().cpu()
    if len(embedding) > TEXT_LENGTH:
        return embedding
    return embedding[: max(embedding.any(1).nonzero().flatten().tolist(), default=0) + 1]


def compute_lora_hashes(patcher: Any) -> set[str]:
    """Hashes the LoRAs that a stock loader has added to `patcher` at a nonzero strength."""
    hashes = set()
    for strength, patch, *_ in patcher.patches.get(f"{HASHED_LAYER}.weight", ()):
        if strength and getattr(patch, "name", None) == "lora":
            up, down, *_ = patch.weights
            hashes.add(compute_lora_hash(down, up))
    return hashes


@dataclass(frozen=True)
class VaeEncoder:
    vae: Any
    model: Any
    wan_config: WanConfig

    def __post_init__(self) -> None:
        if self.vae.latent_channels != self.wan_config.latent_channels or self.vae.latent_dim != 3:
            raise ViperError(
                f"This is not the VAE of {self.wan_config.name}. 14B takes wan_2.1_vae, and 5B takes wan2.2_vae."
            )

    def encode(self, frames: Tensor) -> Tensor:
        latents: Tensor = self.model.process_latent_in(self.vae.encode(frames / 255).float().cpu())
        return latents[0]

    def encode_image_condition(self, image: Tensor, frame_count: int) -> Tensor:
        return self.encode(build_condition_video(self.wan_config, image, frame_count))
