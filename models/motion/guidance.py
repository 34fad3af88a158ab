"""Time-to-Move's dual-clock denoising, for flow models whose noised latent is (1 - sigma) * clean + sigma * noise.

The published method starts from the noised guide at `background_sigma`, and resets the subject's cells to it after
every step down to `foreground_sigma`. A step whose prediction is the guide arrives at the same state, so this module
replaces predictions instead, which works with any sampler.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import ViperError, check_range
from .config import STRENGTH_LIMITS
from .config.guidance import AUTOMATIC_SIGMA, GUIDANCE, SIGMA_LIMITS, GuidanceSettings
from .frame_grid import FrameGrid


class GuidanceError(ViperError):
    """The frontend shows an error of this type on Motion Guidance, even if a sampler raises it."""


@dataclass(frozen=True, eq=False)
class TimeToMoveGuidance:
    latents: Tensor
    """The encoded guide in the model's latent space, [batch or 1, channels, time, rows, columns]."""
    mask: Tensor
    """The subject's cells, bool [batch or 1, 1, time, rows, columns]."""
    background_sigma: float
    """The noise level at which the model takes over the background."""
    foreground_sigma: float
    """The noise level at which it takes over the subject."""

    @classmethod
    def from_masks(cls, latents: Tensor, masks: Tensor, frame_grid: FrameGrid, settings: GuidanceSettings) -> Self:
        """`masks` is [batch, frames, height, width] in 0..1. The smallest subject in the batch sets the levels."""
        _, channels, _, rows, columns = latents.shape
        frames = masks[:, frame_grid.get_first_frame_indices(masks.shape[1])] > GUIDANCE.mask_threshold
        mask = sample_latent_mask(frames, rows, columns)
        if not mask[:, 1:].flatten(1).any(1).all():
            raise GuidanceError(
                "mask has to mark the subject in the guide's frames, and it marks none that guides a latent frame "
                "after the first. Connect guide and mask from the same Retarget Motion."
            )
        cell_count = mask.sum((1, 2, 3)) / mask.any(3).any(2).sum(1)
        return cls(latents, mask[:, None], *compute_levels(channels * float(cell_count.min()), settings))

    def to(self, device: torch.device) -> Self:
        return replace(self, latents=self.latents.to(device), mask=self.mask.to(device))

    def truncate_schedule(self, sigmas: Sequence[float]) -> list[float]:
        """Returns `sigmas` from `background_sigma` down, in no more steps than before.

        The result has no step if `sigmas` ends above that level. The final step cannot be guided, so if
        `foreground_sigma` lies in it, a step that was saved at the start splits it there.
        """
        start = self.background_sigma
        remaining = [sigma for sigma in sigmas if sigma < start - GUIDANCE.sigma_tolerance]
        if not remaining:
            return [sigmas[-1]]
        if len(remaining) == len(sigmas):
            return list(sigmas)
        step_length = sigmas[-len(remaining) - 1] - remaining[0]
        if len(remaining) > 2 and start - remaining[0] < GUIDANCE.min_first_step * step_length:
            remaining = remaining[1:]
        result = [start, *remaining]
        if len(result) < len(sigmas) and result[-1] < GUIDANCE.max_final_sigma:
            final_start, release = result[-2], self.foreground_sigma
            if result[-1] < release < (1 - GUIDANCE.min_split_step) * final_start:
                result.insert(-1, release)
        return result

    def add_noise(self, noise: Tensor, sigma: float) -> Tensor:
        """Returns the guide at the noise level `sigma`."""
        return torch.lerp(self.latents.to(noise), noise, sigma)

    def blend_prediction(self, denoised: Tensor, sigma: float, sigmas: Sequence[float]) -> Tensor:
        """Returns the clean latents to step towards from `sigma`, given the model's prediction `denoised`.

        A step that contains a level mixes guide and prediction, so that the guide's contribution to the latents does
        not depend on the number of steps in `sigmas`.
        """
        # Second-order samplers also predict at their final sigma, which has no lower one in `sigmas`.
        upper_bound = sigma - GUIDANCE.sigma_tolerance
        next_sigma = max((level for level in sigmas if level < upper_bound), default=upper_bound)
        if next_sigma < GUIDANCE.max_final_sigma or sigma <= self.foreground_sigma:
            return denoised
        # A step adds its prediction to latents / sigma with the weight 1 / next_sigma - 1 / sigma.
        foreground_weight, background_weight = (
            min(max((1 / level - 1 / sigma) / (1 / next_sigma - 1 / sigma), 0.0), 1.0)
            for level in (self.foreground_sigma, self.background_sigma)
        )
        weight = torch.where(self.mask.to(denoised.device), foreground_weight, background_weight)
        return torch.lerp(denoised, self.latents.to(denoised), weight.to(denoised.dtype))

    def check_token_range(self, sigma_range: tuple[float, float], sigmas: Sequence[float]) -> None:
        """Raises if physics tokens that act in `sigma_range`, (min, max), meet only steps that truncation removes."""
        min_sigma, max_sigma = sigma_range
        steps = self.truncate_schedule(sigmas)[:-1]
        if min_sigma <= min(sigmas[-1], self.background_sigma) and sigmas[-1] > GUIDANCE.max_final_sigma:
            return  # they can act in the next sampler
        if any(min_sigma <= sigma <= max_sigma for sigma in steps):
            return
        if not any(min_sigma <= sigma <= max_sigma for sigma in sigmas[:-1]):
            return  # they miss this sampler without guidance too
        remedy = "Widen the physics' range from start_percent to end_percent"
        if min_sigma > self.background_sigma:
            percent = int(100 * compute_snr(min_sigma) / compute_snr(self.background_sigma))
            remedy = f"Lower the guide's strength to {percent}% of its value, raise end_percent if it is below 1"
        raise GuidanceError(
            "The motion guide replaces the model in every step in which the physics applies, so the physics would "
            f"never act. {remedy}, or leave out one of the two."
        )


def sample_latent_mask(frames: Tensor, rows: int, columns: int) -> Tensor:
    """Downsamples bool [batch, time, height, width] by nearest neighbour, as the published method does.

    A subject that falls between the samples of a frame keeps the cell that it covers most.
    """
    mask = F.interpolate(frames.float(), (rows, columns), mode="nearest") > 0
    coverage = F.adaptive_avg_pool2d(frames.float(), (rows, columns))
    is_peak = (coverage == coverage.amax((2, 3), keepdim=True)) & (coverage > 0)
    return torch.where(mask.any(3, keepdim=True).any(2, keepdim=True), mask, is_peak)


def compute_snr(sigma: float) -> float:
    """The amplitude of the signal over that of the noise."""
    return (1 - sigma) / sigma


def compute_levels(subject_values: float, settings: GuidanceSettings) -> tuple[float, float]:
    """The background's and the subject's sigma, for a subject that covers `subject_values` latent values a frame.

    A subject below the smallest published one is released later, where its summed signal-to-noise ratio is the same.
    """
    check_settings(settings)
    background, foreground = settings.background_sigma, settings.foreground_sigma
    if background == AUTOMATIC_SIGMA:
        background = max(GUIDANCE.background_sigma, foreground)
    if foreground == AUTOMATIC_SIGMA:
        size_gain = max(1.0, GUIDANCE.min_published_values / max(subject_values, 1.0)) ** 0.5
        foreground = min(1 / (1 + size_gain * compute_snr(GUIDANCE.foreground_sigma)), background)
    return 1 / (1 + settings.strength * compute_snr(background)), 1 / (1 + settings.strength * compute_snr(foreground))


def check_settings(settings: GuidanceSettings) -> None:
    check_range("strength", settings.strength, *STRENGTH_LIMITS)
    check_range("background_sigma", settings.background_sigma, *SIGMA_LIMITS)
    check_range("foreground_sigma", settings.foreground_sigma, *SIGMA_LIMITS)
    if AUTOMATIC_SIGMA < settings.background_sigma < settings.foreground_sigma:
        raise GuidanceError(
            f"foreground_sigma is {settings.foreground_sigma:g}, but the subject follows the guide at least as far as "
            f"the background does. Set it to at most background_sigma, {settings.background_sigma:g}, or to 0."
        )
    if settings.foreground_sigma == SIGMA_LIMITS[1]:
        raise GuidanceError("foreground_sigma is 1, at which nothing follows the guide. Lower it, or set it to 0.")
