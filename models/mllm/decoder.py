"""Runs transformers' decoder layers with a KV cache that the caller owns.

transformers' own cache is mutated by each forward pass, is renamed between versions and cannot be shared by a batch of
clips.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

AttentionFn = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""Maps (layer index, query, key, value) to the attention output. All tensors are [batch, heads, tokens, head_dim]."""
RotaryTables = tuple[Tensor, Tensor]


def prepare_rope(cos: Tensor, sin: Tensor) -> RotaryTables:
    """Converts transformers' tables, [batch, tokens, head_dim], applying the rotation's signs once for all layers."""
    first, second = sin.chunk(2, -1)
    return cos[:, :, None], torch.cat([-first, second], -1)[:, :, None]


def run_decoder_layer(
    layer: Any,
    index: int,
    hidden: Tensor,
    rope: RotaryTables,
    attend: AttentionFn,
    num_output_tokens: int | None = None,
) -> Tensor:
    """Runs one Llama or Qwen3 layer. With `num_output_tokens`, only that many trailing tokens are output."""
    attention = layer.self_attn
    normed = layer.input_layernorm(hidden)
    head_shape = (len(hidden), hidden.shape[1], -1, attention.head_dim)
    key, value = attention.k_proj(normed).view(head_shape), attention.v_proj(normed).view(head_shape)
    query_rope = rope
    if num_output_tokens is not None:
        hidden, normed, query_rope = (
            hidden[:, -num_output_tokens:],
            normed[:, -num_output_tokens:],
            (rope[0][:, -num_output_tokens:], rope[1][:, -num_output_tokens:]),
        )
    query = attention.q_proj(normed).view(*hidden.shape[:2], *head_shape[2:])
    if hasattr(attention, "q_norm"):
        query, key = attention.q_norm(query), attention.k_norm(key)
    attention_output = attend(index, _apply_rope(query, *query_rope), _apply_rope(key, *rope), value.transpose(1, 2))
    hidden = hidden + attention.o_proj(attention_output.transpose(1, 2).flatten(2))
    return hidden + layer.mlp(layer.post_attention_layernorm(hidden))


def compute_causal_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Computes causal grouped-query attention. `query` corresponds to the last tokens of `key` and `value`."""
    groups, query_length, key_length = query.shape[1] // key.shape[1], query.shape[2], key.shape[2]
    if query_length == key_length:
        # Repeated rather than `enable_gqa`, which sends some devices to a kernel that is quadratic in memory.
        key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
        return F.scaled_dot_product_attention(query, key, value, is_causal=True)
    mask = torch.ones(query_length, key_length, dtype=torch.bool, device=query.device)
    return compute_grouped_attention(query, key, value, mask.tril(key_length - query_length).repeat(groups, 1))


def compute_grouped_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Stacks the query heads that share a KV head on the token axis, so the cache is read once and never copied.

    `mask` broadcasts to [query heads per KV head * query tokens, key tokens].
    """
    grouped_query = query.reshape(len(query), key.shape[1], -1, query.shape[3])
    return F.scaled_dot_product_attention(grouped_query, key, value, mask).reshape(query.shape)


def compute_prefix_attention(query: Tensor, key: Tensor, value: Tensor, prefix_caches: Sequence[Tensor]) -> Tensor:
    """Each batch row attends to its own prefix cache, [2, KV heads, any length, head_dim], and causally to itself."""
    outputs = []
    for row, prefix_cache in enumerate(prefix_caches):
        keys, values = (
            torch.cat([cached.to(current), current[row]], 1)[None]
            for cached, current in zip(prefix_cache, (key, value), strict=True)
        )
        outputs.append(compute_causal_attention(query[row : row + 1], keys, values))
    return torch.cat(outputs)


def _apply_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return torch.addcmul(x * cos, x.roll(x.shape[3] // 2, 3), sin).transpose(1, 2)
