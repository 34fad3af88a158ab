"""Reference clips, and the cache of their MLLM prefixes."""

import time
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.mllm import MLLM, PrefixKVCache
from ...models.motion.tracking.activity import sample_active_segment
from ...models.physics.adapter import AdapterSettings
from ...models.physics.encode import build_encoder_prompt
from ...models.sampled_frames import FrameSizeFn, SampledFrames
from ...models.video.reader import FileVideoReader, TimeSpan
from .color import build_hue_matrix


@dataclass(frozen=True)
class ReferenceClip:
    clip: Path
    augmentation_seed: int | None = None
    """The seed for `augment_appearance`, or None for no augmentation."""
    span: TimeSpan | None = None
    """The time span to read. None selects the active segment, as EncodePhysics does."""

    def read_frames(self, frame_count: int, size: FrameSizeFn) -> SampledFrames:
        reader = FileVideoReader(self.clip)
        if self.span:
            sampled = reader.sample_uniform(frame_count, size, span=self.span)
        else:
            sampled = sample_active_segment(reader, frame_count, size)
        if self.augmentation_seed is None:
            return sampled
        return SampledFrames(augment_appearance(sampled.frames, self.augmentation_seed), sampled.times)


class PrefixCache:
    """Keeps the first prefixes that fit in `max_bytes`. Access is shuffled, so eviction would gain nothing."""

    def __init__(self, mllm: MLLM, settings: AdapterSettings, max_bytes: float) -> None:
        self.mllm, self.settings, self.max_bytes = mllm, settings, max_bytes
        self.entries: dict[ReferenceClip, PrefixKVCache] = {}
        self.size = 0
        self.read_count, self.read_bytes, self.read_seconds = 0, 0, 0.0
        """Totals over the cache misses."""

    def get_prefix(self, reference: ReferenceClip) -> PrefixKVCache:
        if reference in self.entries:
            return self.entries[reference]
        start_time = time.monotonic()
        prefix = self.mllm.prefill(build_encoder_prompt(self.mllm, self.settings, reference.read_frames)[0])
        self.read_count += 1
        self.read_bytes += prefix.cache.nbytes
        self.read_seconds += time.monotonic() - start_time
        if self.size + prefix.cache.nbytes <= self.max_bytes:
            self.entries[reference] = prefix
            self.size += prefix.cache.nbytes
        return prefix

    def clear(self) -> None:
        self.entries, self.size = {}, 0


def augment_appearance(frames: Tensor, seed: int) -> Tensor:
    """Applies color jitter, blur and a random flip to uint8 `frames` [frames, height, width, 3].

    Every frame gets the same transform, which preserves the motion.
    """
    generator = torch.Generator().manual_seed(seed)
    hue, saturation, contrast, gamma, blur, flip, invert = torch.rand(7, generator=generator).tolist()
    pixels = (frames / 255) ** (2 ** (gamma - 0.5)) @ build_hue_matrix(hue, 1.5 * saturation)
    pixels = 0.5 + (pixels - 0.5) * (0.6 + 0.5 * contrast) * (-1 if invert < 0.2 else 1)
    pixels = (pixels + 0.2 * (torch.rand(3, generator=generator) - 0.5)).permute(0, 3, 1, 2)
    downscaled = F.interpolate(pixels, scale_factor=1 - 0.6 * blur, mode="bilinear", antialias=True)
    pixels = F.interpolate(downscaled, pixels.shape[2:], mode="bilinear").permute(0, 2, 3, 1)
    return ((pixels.flip(2) if flip < 0.5 else pixels) * 255).round().clamp(0, 255).byte()
