"""The adapter as a token source, with running feature statistics that work at a batch size of 1.

Most of a query's features are the same for every clip, and that component changes whenever the queries do: faster than
a running mean can follow, and with a gradient that dominates the rest. So every batch also queries one fixed clip, the
anchor, and the statistics are those of the difference from the anchor's features.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ..models.mllm import MLLM, PrefixKVCache
from ..models.physics.adapter import Adapter
from .processes import SINGLE_PROCESS, ProcessGroup

EMA_DECAY = 0.99
"""The decay of the running statistics, for each clip."""
MIN_VARIANCE = 1e-8


class AdapterTokenSource:
    def __init__(
        self,
        adapter: Adapter,
        mllm: MLLM,
        anchor: PrefixKVCache | None,
        processes: ProcessGroup = SINGLE_PROCESS,
        feature_noise: float = 0.0,
    ) -> None:
        """Without an `anchor`, the statistics stay fixed. `feature_noise` is in the features' standard deviations."""
        self.feature_noise = feature_noise
        self.generator = torch.Generator()
        self.adapter, self.mllm, self.anchor, self.processes = adapter, mllm, anchor, processes
        self.offset = adapter.feature_mean - self._compute_anchor_features()
        """The running mean of the difference from the anchor, [queries, feature_dim]."""
        self.moment_sums = self.offset.new_zeros(2, *self.offset.shape)
        """The sums of this step's deviations from `offset` and of their squares, [2, queries, feature_dim]."""
        self.set_step(0)

    def set_step(self, completed_steps: int) -> None:
        """Seeds the feature noise from `completed_steps` and the rank, so that a resumed run reproduces it."""
        self.completed_steps = completed_steps
        self.generator.manual_seed(completed_steps * self.processes.world_size + self.processes.rank)

    def compute_tokens(self, conditions: Sequence[PrefixKVCache]) -> Tensor:
        """Returns tokens [conditions, queries, dim]. With gradients on, it also accumulates moments and adds noise."""
        deviations = self._compute_deviations(conditions)
        features = deviations / self.adapter.feature_std
        if torch.is_grad_enabled():
            self._accumulate_moments(deviations.detach())
            if self.feature_noise:
                noise = torch.randn(features.shape, generator=self.generator).to(features)
                features = features + self.feature_noise * noise
        return self.adapter.connector(features)

    def end_step(self, item_count: int) -> None:
        self._update_statistics(item_count, 1 - EMA_DECAY**item_count)
        self.set_step(self.completed_steps + 1)

    @torch.no_grad()
    def calibrate_statistics(self, prefixes: Iterable[PrefixKVCache], item_count: int) -> None:
        """Sets the statistics to those of `item_count` clips, of which `prefixes` are this process's shard."""
        for prefix in prefixes:
            self._accumulate_moments(self._compute_deviations([prefix]))
        self._update_statistics(item_count, 1.0)

    def finalize_adapter(self) -> Adapter:
        """Folds the anchor's features into `feature_mean`, and returns the adapter, which then needs no anchor."""
        self.adapter.feature_mean.copy_(self._compute_anchor_features() + self.offset)
        return self.adapter

    def _compute_deviations(self, prefixes: Sequence[PrefixKVCache]) -> Tensor:
        if self.anchor is None:
            return self.mllm.compute_cached_query_states(prefixes, self.adapter.query_tokens).float() - self.offset
        features = self.mllm.compute_cached_query_states([self.anchor, *prefixes], self.adapter.query_tokens).float()
        return features[1:] - features[0] - self.offset

    @torch.no_grad()
    def _compute_anchor_features(self) -> Tensor | float:
        if self.anchor is None:
            return 0.0
        return self.mllm.compute_cached_query_states([self.anchor], self.adapter.query_tokens)[0].float()

    def _accumulate_moments(self, deviations: Tensor) -> None:
        self.moment_sums += torch.stack([deviations.sum(0), deviations.square().sum(0)])

    def _update_statistics(self, item_count: int, rate: float) -> None:
        """Moves the statistics by the fraction `rate` towards those of the `item_count` accumulated clips."""
        if self.anchor is not None:
            self.processes.all_reduce([self.moment_sums])
            mean, square = self.moment_sums / item_count
            variance = torch.lerp(self.adapter.feature_std**2, square, rate) - (rate * mean) ** 2
            self.offset += rate * mean
            self.adapter.feature_std.copy_(variance.clamp(min=MIN_VARIANCE).sqrt())
        self.moment_sums.zero_()
