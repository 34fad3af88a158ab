"""Next-token sampling, with Qwen's recommended settings for its Instruct models."""

from collections.abc import Sequence

import torch
from torch import Tensor

TOP_K = 20
TOP_P = 0.8
PRESENCE_PENALTY = 1.5


def sample_next_token(logits: Tensor, reply: Sequence[int], temperature: float, generator: torch.Generator) -> int:
    """Returns a token id from `logits`, [vocabulary size]. Tokens in `reply` get the presence penalty.

    Decoding is greedy if `temperature` is 0. Sampling runs on the CPU, so a seed is reproducible across devices.
    """
    if temperature == 0:
        return int(logits.argmax())
    logits = logits.to(torch.float32, copy=True)
    logits[sorted(set(reply))] -= PRESENCE_PENALTY
    top_logits, tokens = (part.cpu() for part in logits.topk(TOP_K))
    probabilities = ((top_logits - top_logits[0]) / temperature).softmax(0)
    probabilities[probabilities.cumsum(0) - probabilities >= TOP_P] = 0
    return int(tokens[probabilities.multinomial(1, generator=generator)])
