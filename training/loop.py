"""The training loop. Its backend, data, token source and reporter are injected, and it loads nothing."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from ..models.errors import ViperError
from ..models.wan.backend import Backend
from ..models.wan.flow_matching import NoisedSample, compute_losses
from .processes import SINGLE_PROCESS, ProcessGroup

MAX_GRADIENT_NORM = 1.0


class DataSource(Protocol):
    def load_item(self, position: int) -> tuple[Any, Sequence[NoisedSample]]:
        """Returns the token source's condition and the samples at `position`. All positions have equally many."""


class TokenSource(Protocol):
    def compute_tokens(self, conditions: Sequence[Any]) -> Tensor:
        """Returns tokens [conditions, queries, dim], with gradients."""

    def end_step(self, item_count: int) -> None:
        """Called after each optimizer step, with its global batch size."""


class Reporter(Protocol):
    def report_step(self, step: int, metrics: dict[str, float]) -> None:
        """Receives `loss`, `gradient_norm` and `lr_factor` after each `step`, from 1. Raising stops the loop."""


def build_optimizer(*groups: tuple[Iterable[nn.Parameter], float]) -> torch.optim.Optimizer:
    """Builds AdamW for `groups` of (parameters, peak learning rate). Each group's gradient is clipped separately."""
    param_groups: list[dict[str, Any]] = [{"params": list(parameters), "peak_lr": lr} for parameters, lr in groups]
    return torch.optim.AdamW(param_groups, betas=(0.9, 0.99), weight_decay=0.0)


def compute_lr_factor(step: int, steps: int, warmup: int) -> float:
    """Rises linearly over `warmup`, at most a tenth of `steps`, and decays linearly over their second half."""
    return min(step / max(1, min(warmup, steps // 10)), 1, 2 * (steps + 1 - step) / steps)


@dataclass
class TrainingLoop:
    backend: Backend
    source: TokenSource
    data: DataSource
    reporter: Reporter
    optimizer: torch.optim.Optimizer
    """From `build_optimizer`. The loop changes only its parameters."""
    _: KW_ONLY
    batch_size: int = 1
    accumulation: int = 1
    processes: ProcessGroup = SINGLE_PROCESS
    defer_signals: Callable[[], AbstractContextManager[object]] = nullcontext
    """A context manager around each parameter update, which must not be interrupted."""
    last_completed_step: int | None = field(default=None, init=False)
    """The step that the parameters result from, however `run_steps` ended. None if they must not be saved."""

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.accumulation * self.processes.world_size

    def run_steps(self, steps: int, warmup: int = 0, completed_steps: int = 0) -> None:
        """Runs the steps after `completed_steps`, up to `steps`, on the schedule of `compute_lr_factor`."""
        scheduler = self._build_scheduler(steps, warmup, completed_steps)
        for step in range(completed_steps + 1, steps + 1):
            loss = self._accumulate_gradients(step)
            norms = [
                float(nn.utils.clip_grad_norm_(group["params"], MAX_GRADIENT_NORM))
                for group in self.optimizer.param_groups
            ]
            if not math.isfinite(loss + sum(norms)):
                self.last_completed_step = None
                raise ViperError(
                    f"The loss or its gradient is not finite at step {step}, which was not applied. "
                    "Start a new run with lower learning rates, and check the model files."
                )
            with self.defer_signals():
                self.last_completed_step = None
                self._update_parameters(norms)
                scheduler.step()
                self.last_completed_step = step
            lr_factor = compute_lr_factor(step, steps, warmup)
            self.reporter.report_step(step, {"loss": loss, "gradient_norm": math.hypot(*norms), "lr_factor": lr_factor})

    def _build_scheduler(self, steps: int, warmup: int, completed_steps: int) -> LambdaLR:
        for group in self.optimizer.param_groups:
            group["initial_lr"] = group["peak_lr"]  # every checkpoint has peak_lr, but not all have initial_lr
        return LambdaLR(self.optimizer, lambda index: compute_lr_factor(index + 1, steps, warmup), completed_steps - 1)

    def _accumulate_gradients(self, step: int) -> float:
        """Accumulates the global batch's gradient on the parameters, and returns its mean loss."""
        item_count, loss = self.global_batch_size, torch.zeros(1, device=self.backend.device)
        positions = self.processes.shard(range((step - 1) * item_count, step * item_count))
        for offset in range(0, len(positions), self.batch_size):
            items = map(self.data.load_item, positions[offset : offset + self.batch_size])
            conditions, item_samples = zip(*items, strict=True)
            samples_per_item = len(item_samples[0])
            tokens = self.source.compute_tokens(conditions).repeat_interleave(samples_per_item, 0)
            losses = compute_losses(self.backend, [sample for samples in item_samples for sample in samples], tokens)
            batch_loss = losses.sum() / (item_count * samples_per_item)
            batch_loss.backward()
            loss += batch_loss.detach()
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        for parameter in parameters:
            if parameter.grad is None:  # its expert may have been used by another process only
                parameter.grad = torch.zeros_like(parameter)
        self.processes.all_reduce([loss, *(parameter.grad for parameter in parameters)])
        return float(loss)

    def _update_parameters(self, gradient_norms: list[float]) -> None:
        for group, norm in zip(self.optimizer.param_groups, gradient_norms, strict=True):
            if not norm:  # so that momentum does not change an expert that no sample used
                for parameter in group["params"]:
                    parameter.grad = None
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.source.end_step(self.global_batch_size)
