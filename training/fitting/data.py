"""The encoded augmentations of the clips, and the augmentation and noise that each step uses."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...models.progress import Progress, no_op_progress
from ...models.wan.backend import VideoEncoder
from ...models.wan.config import WanConfig
from ...models.wan.flow_matching import EncodedTarget, NoisedSample, shift_sigma_above
from .augmentation import augment_clip, compute_loss_weights
from .clips import FitClip

TRAINING_AUGMENTATIONS, VALIDATION_AUGMENTATIONS = 12, 4
"""Totals over all clips, rounded up to a multiple of the clip count."""
VALIDATION_SAMPLES = 12
CONTROL_SPEEDS = (3 / 4, 4 / 3)
GOLDEN_RATIO_CONJUGATE = (math.sqrt(5) - 1) / 2
"""Its multiples modulo 1 are a low-discrepancy sequence: any prefix covers 0..1 evenly."""


@dataclass(frozen=True)
class FitData:
    wan_config: WanConfig
    targets: Sequence[EncodedTarget]
    validation_pairs: Sequence[tuple[EncodedTarget, EncodedTarget]]
    """Each validation target and its negative control: the same augmentation at one of `CONTROL_SPEEDS`."""
    seed: int

    @property
    def video_token_count(self) -> int:
        """The DiT token count of the largest target. A token is 2 x 2 cells of a latent frame."""
        return max(target.latents[0].numel() for target in self.targets) // 4

    def load_item(self, position: int) -> tuple[None, list[NoisedSample]]:
        target = self.targets[position % len(self.targets)]
        return None, [self._build_sample(target, (position + 1) * GOLDEN_RATIO_CONJUGATE % 1, f"step {position}")]

    def build_validation_samples(self) -> list[list[NoisedSample]]:
        """Returns [target, control] pairs that share their noise. No step uses their augmentations or noise."""
        count = max(VALIDATION_SAMPLES, len(self.validation_pairs))
        return [
            [
                self._build_sample(target, (index + 0.5) / count, f"test {index}")
                for target in self.validation_pairs[index % len(self.validation_pairs)]
            ]
            for index in range(count)
        ]

    def _build_sample(self, target: EncodedTarget, level: float, seed_label: str) -> NoisedSample:
        sigma = shift_sigma_above(self.wan_config.min_fit_sigma, level, self.wan_config.training_shift)
        return NoisedSample(target, sigma, random.Random(f"{self.seed} {seed_label}").getrandbits(62))


def encode_fit_data(
    clips: Sequence[FitClip],
    texts: Sequence[Tensor],
    encoder: VideoEncoder,
    wan_config: WanConfig,
    seed: int,
    progress: Progress = no_op_progress,
) -> FitData:
    """Augments and encodes `clips`. `texts` holds one prompt embedding for all clips, or one for each."""
    training_count = math.ceil(TRAINING_AUGMENTATIONS / len(clips))
    total_count = training_count + math.ceil(VALIDATION_AUGMENTATIONS / len(clips))
    rng = random.Random(f"{seed} views")
    targets: list[EncodedTarget] = []
    validation_pairs: list[tuple[EncodedTarget, EncodedTarget]] = []
    for augmentation_index in range(total_count):
        is_flipped, hue_shift = augmentation_index % 2 == 1, augmentation_index * GOLDEN_RATIO_CONJUGATE % 1
        for clip_index, clip in enumerate(clips):
            progress("Encoding the clips", len(targets) + len(validation_pairs), total_count * len(clips))
            frames, motion_mask = augment_clip(clip, is_flipped, hue_shift, rng)
            latents = encoder.encode(frames)
            target = EncodedTarget(
                latents=latents,
                image_latent=encoder.encode_image_condition(frames[0], len(frames)),
                text=texts[clip_index % len(texts)],
                loss_weights=compute_loss_weights(motion_mask, *latents.shape[2:]),
            )
            if augmentation_index < training_count:
                targets.append(target)
            else:
                control_frames = _change_speed(frames, CONTROL_SPEEDS[len(validation_pairs) % 2])
                validation_pairs.append((target, replace(target, latents=encoder.encode(control_frames))))
    return FitData(wan_config, targets, validation_pairs, seed)


def _change_speed(frames: Tensor, speed: float) -> Tensor:
    """Resamples `frames` at `speed` to the same length, repeating the last frame if necessary."""
    indices = (torch.arange(len(frames)) * speed).round().long()
    return frames[indices.clamp(max=len(frames) - 1)]
