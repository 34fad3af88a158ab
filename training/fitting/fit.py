"""Optimizes physics tokens directly with the training loop, and evaluates them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ...models.physics.tokens import FAILED, PASSED, PhysicsTokens
from ...models.progress import Progress, no_op_progress
from ...models.wan.backend import Backend
from ...models.wan.compatibility import ModelCompatibility
from ...models.wan.flow_matching import generate_noise
from ..loop import TrainingLoop, build_optimizer
from .data import FitData
from .evaluation import FitEvaluation, evaluate_tokens
from .settings import FitSettings

TOKEN_COUNT = 8
INITIAL_NOISE_STD = 0.1
"""Relative to the RMS of the projected prompt embeddings."""
PROGRESS_STAGE = "Fitting"


@dataclass(frozen=True, eq=False)
class FitResult:
    physics: PhysicsTokens
    losses: list[float]
    """The training loss of each step."""
    evaluation: FitEvaluation


class LearnedTokenSource:
    """Tokens initialized from the projected prompt `embeddings` [length, dim], and learned in units of their RMS."""

    def __init__(self, embeddings: Tensor, seed: int) -> None:
        initial = embeddings[torch.linspace(0, len(embeddings) - 1, TOKEN_COUNT).round().long()]
        self.scale = float(embeddings.square().mean().sqrt())
        # Noise breaks symmetry: a short prompt repeats its embeddings, and equal tokens would get equal gradients.
        self.parameter = nn.Parameter(
            initial / self.scale + INITIAL_NOISE_STD * generate_noise(initial.shape, seed).to(embeddings.device)
        )

    def compute_tokens(self, conditions: Sequence[Any]) -> Tensor:
        return (self.scale * self.parameter).expand(len(conditions), -1, -1)

    def end_step(self, item_count: int) -> None:
        pass


@dataclass
class _LossReporter:
    steps: int
    progress: Progress
    losses: list[float] = field(default_factory=list)

    def report_step(self, step: int, metrics: dict[str, float]) -> None:
        self.losses.append(metrics["loss"])
        self.progress(PROGRESS_STAGE, step, self.steps)


def fit_tokens(
    backend: Backend, data: FitData, settings: FitSettings, progress: Progress = no_op_progress
) -> FitResult:
    progress(PROGRESS_STAGE, 0, settings.steps)
    with torch.no_grad():
        source = LearnedTokenSource(backend.project_text(data.targets[0].text), settings.seed)
    reporter = _LossReporter(settings.steps, progress)
    optimizer = build_optimizer(([source.parameter], settings.learning_rate))
    TrainingLoop(backend, source, data, reporter, optimizer).run_steps(settings.steps)
    tokens = source.compute_tokens([None]).detach()
    evaluation = evaluate_tokens(backend, data, tokens, progress)
    physics = PhysicsTokens(
        tokens.cpu().contiguous(),
        adapter="",
        mllm="",
        made_for=ModelCompatibility(backend.wan_config.name, (backend.wan_config.min_fit_sigma, 1.0)),
        verdict=PASSED if evaluation.passed else FAILED,
    )
    return FitResult(physics, reporter.losses, evaluation)
