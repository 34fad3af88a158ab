"""A run's log lines, evaluations, sample videos and TensorBoard scalars."""

import hashlib
import logging
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor

from ...models.progress import Progress, iterate_with_progress
from ...models.wan.backend import Backend
from ...models.wan.flow_matching import compute_losses
from ..data.loader import VALIDATION_NOISE_LEVELS, BatchItem, DataLoader
from ..tokens import AdapterTokenSource
from .cache_forecast import predict_cache_misses
from .context import RunContext
from .resources import format_flops
from .samples import SampleWriter
from .tensorboard_logger import TensorBoardLogger
from .validation import BEST_DIRECTORY, BestRecord, ValidationResult

log = logging.getLogger("viper")
TIMED_STEPS = 5
LOG_INTERVAL_SECONDS = 60


@dataclass
class StageReporter:
    """The training loop's reporter for one stage, which starts or resumes after `completed_steps`."""

    context: RunContext
    data: DataLoader
    backend: Backend
    source: AdapterTokenSource
    sample_writer: SampleWriter
    save_checkpoint: Callable[[int], None]
    export_adapter: Callable[[Path], None]
    """Writes the current adapter and any LoRA into the given directory."""
    progress: Progress
    completed_steps: int

    def __post_init__(self) -> None:
        context, self.stage, self.steps = self.context, self.data.stage, self.data.settings.steps
        validation = DataLoader(context.config, self.stage, context.validation, context.cache, self.data.prefixes)
        self.validation_items = [
            validation.get_validation_item(index, VALIDATION_NOISE_LEVELS) for index in range(len(validation.examples))
        ]
        directory = context.config.output / "logs" / self.stage
        self.tensorboard = TensorBoardLogger(directory, self.completed_steps) if context.processes.is_main else None
        self.losses, self.logged_at = list[float](), time.monotonic()
        self.interval_start = self._get_compute_time()
        self.step_seconds, self.step_start = list[float](), self.interval_start
        """The duration of each step, and the start of the current one, by `_get_compute_time`."""
        self.cache_misses: list[tuple[str, int]] | None = None
        self.progress(self.stage, self.completed_steps, self.steps)

    def report_step(self, step: int, metrics: dict[str, float]) -> None:
        train, is_last_step = self.context.config.train, step == self.steps
        self.step_seconds.append(self._get_compute_time() - self.step_start)
        if step == self.completed_steps + 1 + TIMED_STEPS:
            self._log_time_estimate(step)
        self._log_scalars(step, "train", metrics)
        self.losses.append(metrics["loss"])
        if time.monotonic() - self.logged_at > LOG_INTERVAL_SECONDS or is_last_step:
            self._log_loss(step)
        if step % train.save_every == 0 or is_last_step:
            self.save_checkpoint(step)
        if step % train.evaluate_every == 0 or is_last_step:
            self._evaluate_adapter(step)
        self.progress(self.stage, step, self.steps)
        self.step_start = self._get_compute_time()

    def _log_loss(self, step: int) -> None:
        """Logs the mean loss since the previous line, and the stage's ETA."""
        seconds = (self._get_compute_time() - self.interval_start) / len(self.losses) * (self.steps - step)
        if step < self.steps:
            seconds += self._estimate_prefill_seconds(step, [self.stage])
        eta = timedelta(seconds=round(seconds))
        log.info(f"{self.stage} {step}/{self.steps}: loss {fmean(self.losses):.5f}, ETA {eta}")
        self.losses, self.logged_at, self.interval_start = [], time.monotonic(), self._get_compute_time()

    def _get_compute_time(self) -> float:
        """Returns monotonic seconds, without prefills. Those become rarer as the cache fills, so they count apart."""
        return time.monotonic() - self.data.prefixes.read_seconds

    def _estimate_prefill_seconds(self, step: int, stages: Collection[str]) -> float:
        """Estimates the prefill seconds of `stages`, after `step` of this stage."""
        prefixes = self.data.prefixes
        if self.cache_misses is None:
            self.cache_misses = predict_cache_misses(self.context, prefixes, self.stage, step)
        miss_count = sum(
            stage in stages and (stage != self.stage or miss_step > step) for stage, miss_step in self.cache_misses
        )
        return miss_count * prefixes.read_seconds / max(1, prefixes.read_count)

    def _log_time_estimate(self, step: int) -> None:
        """Extrapolates by FLOPs, since clips differ in size. The first step is excluded, as it warms up the device."""
        estimator, batch_size = self.context.estimator, self.context.global_batch_size
        items = map(self.data.get_item, range((self.completed_steps + 1) * batch_size, step * batch_size))
        throughput = sum(estimator.estimate_item_flops(item.example) for item in items) / sum(self.step_seconds[1:])
        prefill_seconds = self._estimate_prefill_seconds(step, self.context.config.stages)
        hours = (estimator.estimate_cached_flops(self.stage, step) / throughput + prefill_seconds) / 3600
        decimals = 2 if hours < 1 else 1
        log.info(f"At {format_flops(throughput)} a second, the rest of the run takes about {hours:.{decimals}f} hours.")

    def _log_scalars(self, step: int, section: str, values: dict[str, float]) -> None:
        if self.tensorboard:
            self.tensorboard.add_scalars(step, section, values)

    @torch.no_grad()
    def _evaluate_adapter(self, step: int) -> None:
        processes = self.context.processes
        indices = processes.shard(range(len(self.validation_items)))
        pairs = list(map(self._compute_loss_pair, iterate_with_progress(indices, "Held-out loss", self.progress)))
        if pairs := processes.gather(pairs):
            result = ValidationResult.from_loss_pairs(pairs)
            scalars = {"right": result.matched_loss, "shuffled": result.shuffled_loss, "gap": result.gap}
            self._log_scalars(step, "held_out", scalars | ({"gap_margin": result.margin} if len(pairs) > 1 else {}))
            log.info(f"{self.stage} {step}: {result.format_summary()}")
            if processes.is_main:
                self._export_if_best(step, result.matched_loss)
        if processes.is_main and self.context.config.train.samples:
            self._write_samples(step)

    def _compute_loss_pair(self, index: int) -> list[float]:
        """Returns the mean loss of validation item `index` with its own reference, and with a negative control's."""
        item = self.validation_items[index]
        token_pair = self._compute_tokens([item, self._select_negative_control(index)])
        # One sample at a time, so that evaluation never needs more memory than a training step.
        losses = [
            [float(compute_losses(self.backend, [sample], tokens[None])) for tokens in token_pair]
            for sample in self.data.load_noised_samples(item)
        ]
        return torch.tensor(losses).mean(0).tolist()

    def _export_if_best(self, step: int, loss: float) -> None:
        cache, directory = self.context.cache, self.context.config.output / BEST_DIRECTORY
        hashes = cache.content_hashes
        keys = [
            (cache.get_target_key(item.example), hashes[item.reference.clip], item.reference.augmentation_seed)
            for item in self.validation_items
        ]
        best = BestRecord(self.stage, step, loss, hashlib.sha256(repr(keys).encode()).hexdigest())
        if best.improves_on_saved(directory):
            self.export_adapter(directory)
            self.context.split.save(directory)
            best.save(directory)
            log.info(f"That is the lowest loss so far, so {directory} now holds this adapter.")

    def _compute_tokens(self, items: Sequence[BatchItem]) -> Tensor:
        prefixes = (self.data.prefixes.get_prefix(item.reference) for item in items)
        return torch.cat([self.source.compute_tokens([prefix]) for prefix in prefixes])

    def _select_negative_control(self, index: int) -> BatchItem:
        """Returns an item with other physics than validation item `index`: a validation item, or else a training one.

        For a simulated clip it prefers the same event, so that only the physical parameters differ.
        """
        example = self.validation_items[index].example
        group = set(example.group)
        for events in ({example.event}, None):
            training_items = (self.data.get_validation_item(other, 1) for other in range(len(self.data.examples)))
            for other in chain(self.validation_items[index + 1 :], self.validation_items[:index], training_items):
                if other.reference.clip not in group and (not events or other.example.event in events):
                    return other
        return self.data.get_validation_item(0, 1)

    def _write_samples(self, step: int) -> None:
        """Writes sample videos. Among simulated events it prefers a bounce, whose score is the most informative."""
        items = self.validation_items or [self.data.get_validation_item(0, 1)]
        items = sorted(items, key=lambda item: item.example.event not in ("", "bounce"))
        items = items[: self.context.config.train.samples]
        results = self.sample_writer.write_samples(f"{self.stage}-{step:06}", items, self._compute_tokens(items))
        if scored := list(filter(None, results)):
            self._log_scalars(step, "samples", {name: fmean(scores[name] for scores in scored) for name in scored[0]})
