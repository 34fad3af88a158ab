"""The shapes and defaults of each Wan model, and the registry of model types."""

import re
from dataclasses import dataclass

from ..errors import ViperError
from ..pixel_budget import fit_size_to_pixel_budget

FRAME_COUNT_LIMITS = (5, 1001)
AREA_LIMITS = (256, 1 << 22)
TEXT_LENGTH = 512
"""Wan pads a prompt with zeros to this many tokens, and attends to all of them."""
TEXT_DIM = 4096
SAMPLERS = ("euler", "uni_pc")
DEFAULT_NEGATIVE_PROMPT = (
    "色调艳丽，过曝，静态，细节模糊不清，字幕，风格，作品，画作，画面，静止，整体发灰，最差质量，低质"  # noqa: RUF001
    "量，JPEG压缩残留，丑陋的，残缺的，多余的手指，画得不好的手部，画得不好的脸部，畸形的，毁容的"  # noqa: RUF001
    "，形态畸形的肢体，手指融合，静止不动的画面，杂乱的背景，三条腿，背景人很多，倒着走"  # noqa: RUF001
)
"""The default negative prompt of Wan2.2's own pipeline (Apache-2.0). It also discourages static videos."""


@dataclass(frozen=True, kw_only=True)
class WanConfig:
    name: str
    """The model type, as configs, commands and files' metadata spell it."""
    experts: tuple[str, ...]
    """The config keys that name its DiT files, from high noise to low."""
    latent_channels: int
    concatenates_image_latent: bool
    """If true, the image latent is extra input channels. Otherwise it is the first latent frame, without noise."""
    fps: int
    frame_count: int
    """The default video length."""
    temporal_stride: int
    """Video frames for each latent frame after the first."""
    max_pixels: int
    """The default frame area."""
    pixels_per_token: int
    """The side of a DiT token's patch, in pixels."""
    head_dim: int = 128
    """With the channel counts, the attention head size identifies the type of a loaded DiT."""
    expert_boundary: float = 0.9
    """The high-noise expert serves this sigma and above."""
    steps: int
    cfg: float
    sampler: str = "euler"
    sampling_shift: float = 5.0
    negative_prompt: str = ""
    training_shift: float = 5.0
    """The sigma shift of fitting, and of training runs with legacy defaults. Sampling never uses it."""
    min_fit_sigma: float = 0.9
    """Fitted tokens apply from this sigma up, where motion is determined and appearance is not yet."""

    @property
    def input_channels(self) -> int:
        return 2 * self.latent_channels + 4 if self.concatenates_image_latent else self.latent_channels

    def select_expert(self, sigma: float) -> int:
        """Returns the index of the expert that serves `sigma`."""
        return int(len(self.experts) > 1 and sigma < self.expert_boundary)

    def matches_expert_name(self, expert: str, file_name: str) -> bool:
        """Whether `file_name` names `expert`. The experts have the same shapes, so nothing else distinguishes them."""
        return expert in self.experts and bool(re.search(expert.replace("_", ".?"), file_name, re.IGNORECASE))

    def get_noise_range(self, first: int, last: int) -> tuple[float, float]:
        """Returns the minimum and maximum sigma of the experts from index `first` to `last`, inclusive."""
        return self.expert_boundary if last < len(self.experts) - 1 else 0.0, self.expert_boundary if first else 1.0

    def compute_frame_size(self, height: int, width: int, max_pixels: int) -> tuple[int, int]:
        """Returns (height, width) in whole tokens within `max_pixels`, near that aspect ratio. It never upscales."""
        return fit_size_to_pixel_budget(height, width, self.pixels_per_token, max_pixels, shrink_first=True)

    def compute_video_size(self, height: int, width: int, max_pixels: int) -> tuple[int, int]:
        """Like `compute_frame_size`, but upscales a small image, because Wan fails far below its native size."""
        return self.compute_frame_size(height * max_pixels, width * max_pixels, max_pixels)

    def floor_frame_count(self, frame_count: int) -> int:
        """Rounds `frame_count` down to a length that the VAE accepts."""
        return frame_count - (frame_count - 1) % self.temporal_stride

    def count_latent_frames(self, frame_count: int) -> int:
        return (frame_count - 1) // self.temporal_stride + 1

    def check_frame_count(self, setting: str, frame_count: int) -> None:
        if frame_count != (valid_count := self.floor_frame_count(frame_count)):
            raise ViperError(f"{setting} is {frame_count}, but Wan takes 4n+1 frames. Use {valid_count}.")


A14B = WanConfig(
    name="i2v-a14b",
    experts=("high_noise", "low_noise"),
    latent_channels=16,
    concatenates_image_latent=True,
    fps=16,
    frame_count=81,
    temporal_stride=4,
    max_pixels=832 * 480,
    pixels_per_token=16,
    steps=20,
    cfg=3.5,
    negative_prompt=DEFAULT_NEGATIVE_PROMPT,
)
TI2V = WanConfig(
    name="ti2v-5b",
    experts=("dit",),
    latent_channels=48,
    concatenates_image_latent=False,
    fps=24,
    frame_count=121,
    temporal_stride=4,
    max_pixels=1280 * 704,
    pixels_per_token=32,
    steps=20,
    cfg=5.0,
    sampler="uni_pc",
    sampling_shift=8.0,
    negative_prompt=DEFAULT_NEGATIVE_PROMPT,
    min_fit_sigma=0.8,
)
MINIATURE = WanConfig(
    name="miniature",
    experts=("dit",),
    latent_channels=16,
    concatenates_image_latent=True,
    fps=8,
    frame_count=13,
    temporal_stride=1,
    max_pixels=32 * 16,
    pixels_per_token=8,
    head_dim=32,
    steps=10,
    cfg=1.0,
    min_fit_sigma=0.6,
)
"""The demo's toy model. The nodes recognise its DiT by these shapes, and `demo/` has its loader."""
WAN_CONFIGS = {config.name: config for config in (A14B, TI2V, MINIATURE)}
