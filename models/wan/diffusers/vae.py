"""Wan's 16-channel and 48-channel VAEs, which convert between frames and the DiT's normalised latents."""

import re
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import torch
from diffusers import AutoencoderKLWan
from torch import Tensor

from ..backend import VideoEncoder, build_condition_video
from ..config import WanConfig
from .checkpoint_reader import CheckpointReader

# The 48-channel VAE's statistics, which its single file does not hold.
MEAN_48 = """-0.2289 -0.0052 -0.1323 -0.2339 -0.2799 0.0174 0.1838 0.1557 -0.1382 0.0542 0.2813 0.0891 0.1570 -0.0098
0.0375 -0.1825 -0.2246 -0.1207 -0.0698 0.5109 0.2665 -0.2108 -0.2158 0.2502 -0.2055 -0.0322 0.1109 0.1567 -0.0729 0.0899
-0.2799 -0.1230 -0.0313 -0.1649 0.0117 0.0723 -0.2839 -0.2083 -0.0520 0.3748 0.0152 0.1957 0.1433 -0.2944 0.3573 -0.0548
-0.1681 -0.0667"""
STD_48 = """0.4765 1.0364 0.4514 1.1677 0.5313 0.4990 0.4818 0.5013 0.8158 1.0344 0.5894 1.0901 0.6885 0.6165 0.8454
0.4978 0.5759 0.3523 0.7135 0.6804 0.5833 1.4146 0.8986 0.5659 0.7069 0.5338 0.4889 0.4917 0.4069 0.4999 0.6866 0.4093
0.5709 0.6065 0.6415 0.4944 0.5726 1.2042 0.5458 1.6887 0.3971 1.0600 0.3943 0.5537 0.5444 0.4089 0.7468 0.7744"""

# Wan's keys to diffusers'. diffusers' `convert_wan_vae_to_diffusers` does not cover the 48-channel VAE.
RENAMES = (
    (r"^conv1\.", "quant_conv."),
    (r"^conv2\.", "post_quant_conv."),
    (r"coder\.conv1\.", "coder.conv_in."),
    (r"\.head\.0\.", ".norm_out."),
    (r"\.head\.2\.", ".conv_out."),
    (r"\.middle\.0\.", ".mid_block.resnets.0."),
    (r"\.middle\.1\.", ".mid_block.attentions.0."),
    (r"\.middle\.2\.", ".mid_block.resnets.1."),
    # The 48-channel VAE nests its stages.
    (r"\.(up|down)samples\.(\d)\.\1samples\.\d\.(resample|time_conv)", r".\1_blocks.\2.\1sampler.\3"),
    (r"\.(up|down)samples\.(\d)\.\1samples\.", r".\1_blocks.\2.resnets."),
    # The 16-channel one lists its layers: in the decoder, three residual blocks and an upsampler at a time.
    (r"\.downsamples\.", ".down_blocks."),
    *(
        (re.escape(f".upsamples.{4 * stage + index}."), f".up_blocks.{stage}.{layer}.")
        for stage in range(4)
        for index, layer in enumerate(("resnets.0", "resnets.1", "resnets.2", "upsamplers.0"))
    ),
    (r"\.residual\.0\.", ".norm1."),
    (r"\.residual\.2\.", ".conv1."),
    (r"\.residual\.3\.", ".norm2."),
    (r"\.residual\.6\.", ".conv2."),
    (r"\.shortcut\.", ".conv_shortcut."),
)
MAX_UNTILED_PIXELS = 512 * 512


class VideoVae(VideoEncoder, Protocol):
    def decode(self, latents: Tensor) -> Tensor: ...


class VaeFile:
    """A VAE checkpoint whose headers are validated and whose weights are not yet loaded."""

    def __init__(self, path: Path, setting: str, wan_config: WanConfig) -> None:
        self.reader, self.wan_config = CheckpointReader(path, setting, RENAMES), wan_config
        name = "wan_2.1_vae" if wan_config.latent_channels == 16 else "wan2.2_vae"
        description = f"the VAE of {wan_config.name}, which is {name}"
        self._build_meta_model = partial(self.reader.build_meta_model, description, self._build_model)
        self._build_meta_model()

    def load(self, device: torch.device) -> VideoVae:
        model = self._build_meta_model()
        self.reader.load_into(model, device, lambda _: torch.float32)
        return _WanVae(model, self.wan_config, device)

    def _build_model(self) -> torch.nn.Module:
        base, decoder = (self.reader.shapes[name][0] for name in ("encoder.conv_in.bias", "decoder.norm_out.gamma"))
        if self.wan_config.latent_channels == 16:
            return AutoencoderKLWan(base)
        mean, std = ([float(value) for value in text.split()] for text in (MEAN_48, STD_48))
        sizes = {"in_channels": 12, "out_channels": 12, "patch_size": 2, "scale_factor_spatial": 16}
        return AutoencoderKLWan(base, decoder, 48, latents_mean=mean, latents_std=std, is_residual=True, **sizes)


class _WanVae:
    def __init__(self, model: Any, wan_config: WanConfig, device: torch.device) -> None:
        self.model, self.wan_config, self.device = model, wan_config, device
        self.mean, self.std = (
            torch.tensor(values).view(-1, 1, 1, 1) for values in (model.config.latents_mean, model.config.latents_std)
        )

    @torch.no_grad()
    def encode(self, frames: Tensor) -> Tensor:
        pixels = frames.to(self.device) / 127.5 - 1
        latents: Tensor = self.model.encode(pixels.permute(3, 0, 1, 2)[None]).latent_dist.mode()[0].cpu()
        return (latents - self.mean) / self.std

    def encode_image_condition(self, image: Tensor, frame_count: int) -> Tensor:
        return self.encode(build_condition_video(self.wan_config, image, frame_count))

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        latents = (latents.cpu() * self.std + self.mean)[None].to(self.device)
        if latents[0, 0, 0].numel() * (self.wan_config.pixels_per_token // 2) ** 2 > MAX_UNTILED_PIXELS:
            self.model.enable_tiling(512, 512, 384, 384)
        pixels: Tensor = self.model.decode(latents).sample[0].cpu()
        self.model.disable_tiling()
        return ((pixels.permute(1, 2, 3, 0) + 1) * 127.5).round().clamp(0, 255).byte()
