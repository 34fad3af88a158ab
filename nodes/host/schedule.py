"""Maps PhysicsConditioning's percent range onto a sampler's steps, and rejects a range that applies to none."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch

from ...models.errors import ViperError
from ...models.physics.tokens import PhysicsTokens

SUGGESTED_PERCENTS = [index / 100 for index in range(101)]
"""The values that error messages suggest."""


@dataclass(frozen=True)
class Schedule:
    model_sampling: Any
    sigmas: list[float]
    """One sampler's sigmas, which may cover only part of the denoising."""

    def get_sigma(self, percent: float) -> float:
        return _round_to_float32(float(self.model_sampling.percent_to_sigma(percent)))

    def find_last_percent(self, sigma: float) -> float:
        """Returns the highest of `SUGGESTED_PERCENTS` whose sigma is at least `sigma`."""
        index = bisect_left(SUGGESTED_PERCENTS, True, key=lambda percent: self.get_sigma(percent) < sigma)
        return SUGGESTED_PERCENTS[max(0, index - 1)]

    def find_first_percent(self, sigma: float) -> float:
        """Returns the lowest of `SUGGESTED_PERCENTS` whose sigma is below `sigma`."""
        return min(1.0, round(self.find_last_percent(sigma) + SUGGESTED_PERCENTS[1], 2))

    def compute_sigma_range(
        self, physics: PhysicsTokens, start_percent: float, end_percent: float
    ) -> tuple[float, float]:
        """Returns the highest and lowest sigma at which the tokens apply, within the noise range of `physics`.

        If no step starts in that range, it is extended to the start of the step that contains it.
        """
        min_sigma, max_sigma = map(_round_to_float32, physics.made_for.noise_range)
        start_sigma = min(self.get_sigma(start_percent), max_sigma)
        end_sigma = max(self.get_sigma(end_percent), min_sigma)
        for sigma, next_sigma in pairwise(self.sigmas):
            if end_sigma <= start_sigma < sigma <= max_sigma and (next_sigma < end_sigma or next_sigma == 0):
                start_sigma = sigma
                break
        if not self.can_apply(start_sigma, end_sigma):
            first_percent, last_percent = self.find_last_percent(max_sigma), self.find_last_percent(min_sigma)
            raise ViperError(
                f"{physics.label} applies only from {first_percent:g} to {last_percent:g} of this model's denoising, "
                f"so with start_percent {start_percent:g} and end_percent {end_percent:g} it would never act. Set "
                f"start_percent to {first_percent:g} and end_percent to 1 in Physics Conditioning."
            )
        return start_sigma, end_sigma

    def has_step(self, start_sigma: float, end_sigma: float) -> bool:
        return any(end_sigma <= sigma <= start_sigma for sigma in self.sigmas[:-1])

    def can_apply(self, start_sigma: float, end_sigma: float) -> bool:
        """Whether a step of this sampler starts in [`end_sigma`, `start_sigma`], or a step of another sampler could."""
        extends_outside = start_sigma > self.sigmas[0] or 0 < self.sigmas[-1] >= end_sigma
        return end_sigma <= start_sigma and (extends_outside or self.has_step(start_sigma, end_sigma))

    def check_timestep_ranges(
        self, physics: PhysicsTokens, start_sigma: float, end_sigma: float, conds: Sequence[dict[str, Any]]
    ) -> None:
        """Raises if ConditioningSetTimestepRange disables all of `conds` wherever their tokens apply."""
        ranges = [(cond.get("start_percent", 0.0), cond.get("end_percent", 1.0)) for cond in conds]
        if not any(
            self.can_apply(
                min(start_sigma, self.get_sigma(first_percent)), max(end_sigma, self.get_sigma(last_percent))
            )
            for first_percent, last_percent in ranges
        ):
            raise ViperError(
                f"{physics.label} is on a prompt that ConditioningSetTimestepRange limits to {ranges[0][0]:g} to "
                f"{ranges[0][1]:g}, so it would never act. Set that node's start to "
                f"{self.find_last_percent(start_sigma):g} and its end to {self.find_first_percent(end_sigma):g}."
            )

    def create_late_start_error(self, physics: PhysicsTokens, end_sigma: float, adds_noise: bool) -> ViperError:
        """The error for a sampler whose first step comes after `end_sigma`, below which the tokens do not apply."""
        if self.sigmas[0] >= _round_to_float32(physics.made_for.noise_range[0]):
            remedy = f"Raise end_percent to {self.find_first_percent(self.sigmas[0]):g}"
        elif adds_noise:
            remedy = "Raise denoise to 1 and start at step 0"
        else:
            remedy = "Connect Physics Conditioning to the first sampler's positive too"
        return ViperError(
            f"{physics.label} applies up to {self.find_last_percent(end_sigma):g} of the denoising, and this sampler "
            f"starts at {self.find_last_percent(self.sigmas[0]):g}, so it would never act. {remedy}, or give this "
            "sampler the prompt without Physics Conditioning."
        )


def _round_to_float32(sigma: float) -> float:
    """The sampler's sigmas are float32, and are compared with these for equality."""
    return float(torch.tensor(sigma, dtype=torch.float32))
