"""Generates the miniature's videos, with its fixed prompt and length."""

from collections.abc import Sequence

from torch import Tensor

from ..models.motion.rendering.guide import Guide
from ..models.progress import Progress, no_op_progress
from ..models.wan.compatibility import FULL_NOISE_RANGE
from ..models.wan.config import MINIATURE
from ..models.wan.diffusers.generate import generate_videos
from ..models.wan.diffusers.loader import WanLoader
from ..models.wan.diffusers.lora import LoraFile
from ..models.wan.sampler import SamplerSettings
from . import GUIDANCE_SETTINGS, simulator

SAMPLING = SamplerSettings.from_wan_config(MINIATURE)
FITTED_NOISE_RANGE = (MINIATURE.min_fit_sigma, 1.0)


def generate_ball_videos(
    wan: WanLoader,
    images: Tensor,
    *,
    tokens: Tensor | None = None,
    noise_range: tuple[float, float] = FULL_NOISE_RANGE,
    loras: Sequence[LoraFile] = (),
    guides: Sequence[Guide] = (),
    sampling: SamplerSettings = SAMPLING,
    progress: Progress = no_op_progress,
) -> Tensor:
    """Animates uint8 `images` [count, height, width, 3]. Returns uint8 [count, frames, height, width, 3]."""
    return generate_videos(
        wan,
        list(images),
        simulator.PROMPT,
        sampling,
        frame_count=simulator.FRAME_COUNT,
        tokens=tokens,
        noise_range=noise_range,
        loras=loras,
        guides=guides,
        guidance_settings=GUIDANCE_SETTINGS,
        progress=progress,
    )
