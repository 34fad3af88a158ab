"""Tests whether fitted tokens lower the validation loss, and whether they encode the clip's timing.

Tokens that encode only appearance also lower the loss, but they lower it equally for the negative control: the same
augmentation played at another speed.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # loads scipy.stats on first use, which keeps it out of ComfyUI's startup
import torch
from torch import Tensor

from ...models.progress import Progress, iterate_with_progress, no_op_progress
from ...models.wan.backend import Backend
from ...models.wan.flow_matching import compute_losses
from .data import FitData

SIGNIFICANCE_LEVEL = 0.001
PROGRESS_STAGE = "Evaluating the tokens"
REMEDY = (
    "Try a steady clip in which the object is large, a prompt that names what the clip shows, or more steps. The "
    "motion route needs no fit."
)


@dataclass(frozen=True, eq=False)
class FitEvaluation:
    """Per-sample validation losses with the tokens (`fitted`) and without (`baseline`), and those of the controls."""

    fitted: np.ndarray
    baseline: np.ndarray
    fitted_control: np.ndarray
    baseline_control: np.ndarray

    @property
    def beats_baseline(self) -> bool:
        return _is_significantly_greater(self.baseline, self.fitted)

    @property
    def passed(self) -> bool:
        gain, control_gain = self.baseline / self.fitted, self.baseline_control / self.fitted_control
        return self.beats_baseline and _is_significantly_greater(gain, control_gain)

    def format_summary(self) -> str:
        fitted, baseline = self.fitted.mean(), self.baseline.mean()
        control_ratio = self.fitted_control.mean() / self.baseline_control.mean()
        figures = (
            f"The validation loss is {fitted:.4f} with them and {baseline:.4f} without ({fitted / baseline - 1:+.0%}). "
            f"For the clip at a wrong speed it changes by {control_ratio - 1:+.0%}."
        )
        if self.passed:
            return f"Passed: the tokens are significantly better than none, and favour the clip's timing. {figures}"
        if self.beats_baseline:
            return f"Failed: the tokens encode how the clip looks and not its timing. {REMEDY} {figures}"
        return f"Failed: the tokens are no better than none, or not significantly. {REMEDY} {figures}"


@torch.no_grad()
def evaluate_tokens(
    backend: Backend, data: FitData, tokens: Tensor, progress: Progress = no_op_progress
) -> FitEvaluation:
    pairs, token_variants = data.build_validation_samples(), (tokens, tokens[:, :0])
    losses = [
        [float(compute_losses(backend, [sample], variant)) for sample in pair for variant in token_variants]
        for pair in iterate_with_progress(pairs, PROGRESS_STAGE, progress)
    ]
    progress(PROGRESS_STAGE, len(pairs), len(pairs))
    return FitEvaluation(*np.array(losses).T)


def _is_significantly_greater(first: np.ndarray, second: np.ndarray) -> bool:
    """Applies a one-sided paired t-test to the logarithms. Identical samples give a NaN p-value, and so False."""
    return bool(scipy.stats.ttest_rel(np.log(first), np.log(second), alternative="greater").pvalue < SIGNIFICANCE_LEVEL)
