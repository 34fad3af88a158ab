"""Derives the initial scales and learning rates that a config omits from the MLLM's and the DiT's activations.

Adam changes each value by about its learning rate, so the rate must scale with the parameter's magnitude, and inversely
with a layer's fan-in.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...models.mllm import MLLM, PromptSegment
from ...models.physics.adapter import Adapter
from ..config import AdaptConfig, StageConfig

QUERY_LR_FACTOR = 0.01
"""Multiplied by the queries' RMS. Both factors are for a batch of 1, and scale with the batch's square root."""
CONNECTOR_LR_FACTOR = 0.05
"""Divided by the connector's hidden size."""
ADAPT_LR_RATIO = 0.1
"""Multiplies both learning rates in the adapt stage, where a LoRA trains too."""


@dataclass(frozen=True)
class ActivationRms:
    """Root mean squares of activations. The field names are stored in the checkpoint."""

    queries: float
    """The RMS of the MLLM's visual tokens. The first layer's output would dominate much smaller queries."""
    tokens: float
    """The RMS of the prompts' embeddings after the DiT's text projection."""

    @classmethod
    @torch.no_grad()
    def measure(
        cls, mllm: MLLM, segment: PromptSegment, text_embeddings: Tensor, query_std: float | None
    ) -> "ActivationRms":
        visual_tokens = mllm.encode_frames(segment.visuals[0][:2])[0]
        return cls(query_std or _compute_rms(visual_tokens), _compute_rms(text_embeddings))


@torch.no_grad()
def initialize_adapter(adapter: Adapter, rms: ActivationRms, text_embeddings: Tensor, first_stage: StageConfig) -> None:
    """Initialises the queries, and sets the initial tokens to the mean of `text_embeddings` [tokens, dim].

    The DiT attends to that mean. If `first_stage` sets `connector_lr`, the initial tokens stay zero.
    """
    nn.init.normal_(adapter.query_tokens, std=rms.queries)
    if first_stage.connector_lr is None:
        adapter.connector.net[-1].get_parameter("bias").copy_(text_embeddings.mean(0))


def build_param_groups(
    adapter: Adapter, rms: ActivationRms, stage: StageConfig, global_batch_size: int
) -> Sequence[tuple[Iterable[nn.Parameter], float]]:
    """Returns the adapter's parameter groups with their peak learning rates, for `build_optimizer`."""
    factor, layers = (
        math.sqrt(global_batch_size) * (ADAPT_LR_RATIO if isinstance(stage, AdaptConfig) else 1),
        adapter.connector.net,
    )
    queries = (
        [adapter.query_tokens],
        factor * QUERY_LR_FACTOR * rms.queries if stage.query_lr is None else stage.query_lr,
    )
    if stage.connector_lr is not None:
        return queries, (layers.parameters(), stage.connector_lr)
    rate = factor * CONNECTOR_LR_FACTOR / layers[-1].get_parameter("weight").shape[1]
    return queries, (layers[:-1].parameters(), rate), (layers[-1].parameters(), rate * rms.tokens)


def _compute_rms(values: Tensor) -> float:
    """Rounds to three significant digits, so that devices and processes agree."""
    return float(f"{float(values.float().square().mean().sqrt()):.3g}")
