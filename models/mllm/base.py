"""The MLLM interface, and the inference that all model families share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import ViperError
from ..progress import Progress, iterate_with_progress, no_op_progress
from ..sampled_frames import SampledFrames
from .decoder import (
    AttentionFn,
    RotaryTables,
    compute_causal_attention,
    compute_prefix_attention,
    prepare_rope,
    run_decoder_layer,
)
from .sampling import sample_next_token
from .token_decoder import TokenDecoder
from .tokenizer import PromptTokenizer

MAX_CONTEXT_TOKENS = 65_536
PATCHES_PER_PASS = 2048
CACHE_ALIGNMENT = 16
"""A GPU's attention kernel copies a mask whose length is not a multiple of this many tokens."""


@dataclass(frozen=True, eq=False)
class PromptSegment:
    """A tokenized part of a chat prompt, with the frames of its visual placeholders."""

    token_ids: Tensor
    visuals: Sequence[Tensor] = field(default_factory=tuple)
    """Each is uint8 [steps, frames per step, height, width, 3], in the order of the placeholders in `token_ids`."""

    def __len__(self) -> int:
        return len(self.token_ids)

    def __add__(self, other: "PromptSegment") -> "PromptSegment":
        return PromptSegment(torch.cat([self.token_ids, other.token_ids]), (*self.visuals, *other.visuals))


@dataclass(frozen=True, eq=False)
class PrefixKVCache:
    """The KV cache of a prefilled prompt. It is never modified, so it can be reused."""

    cache: Tensor
    """[layers, 2 (keys, values), KV heads, tokens, head_dim], on the CPU."""
    next_position: int
    """The rotary position of the next token. For Qwen3-VL it is less than the token count."""


class MLLM(ABC):
    """A frozen MLLM. `layers` has the compute modules. The code that moves them sets `device` and `dtype`.

    The embedding tables stay on the CPU, so `layers` may be on any device from which its modules can cast their
    weights.
    """

    placeholder_ids: Tensor
    stop_ids: set[int]
    num_rope_axes = 1
    """The number of axes of a rotary position."""
    allow_cuda_graph = True
    """Whether `generate` may replay a CUDA graph for each token."""

    def __init__(self, name: str, tokenizer: PromptTokenizer, text_model: Any, lm_head: nn.Module, **vision: nn.Module):
        self.name = name
        self.tokenizer = tokenizer
        self.config = text_model.config
        self.hidden_size: int = self.config.hidden_size
        self.embedding: Tensor = text_model.embed_tokens.weight.detach()
        self.rotary = text_model.rotary_emb
        self.layers: Any = nn.ModuleDict(
            {**vision, "text": text_model.layers, "norm": text_model.norm, "head": lm_head}
        )
        self.device = torch.device("cpu")
        self.dtype = self.embedding.dtype

    @abstractmethod
    def compute_frame_size(self, height: int, width: int, max_pixels: int) -> tuple[int, int]:
        """Returns the input (height, width) for a frame or image, within `max_pixels`."""

    @abstractmethod
    def build_video_prompt(self, system_prompt: str, clip: SampledFrames) -> PromptSegment:
        """Returns the system turn, and the user turn up to the end of `clip`."""

    @abstractmethod
    def build_question_prompt(self, question: str, image: Tensor | None = None) -> PromptSegment:
        """Returns the rest of the user turn and the assistant header. `image` is uint8 [height, width, 3]."""

    @abstractmethod
    def encode_vision(self, pixels: Tensor) -> list[Tensor]:
        """Returns the embeddings of `pixels`, followed by the DeepStack embeddings to add after each early layer.

        `pixels` is [steps, frames per step, height, width, 3] in -1..1. Each result is [tokens, hidden_size].
        """

    def encode_frames(self, steps: Tensor) -> list[Tensor]:
        """Normalizes uint8 `steps`, and passes them to `encode_vision`."""
        return self.encode_vision((steps.to(self.device).float() / 127.5 - 1).to(self.dtype))

    def compute_position_ids(self, segment: PromptSegment) -> Tensor:
        """Returns the rotary positions of `segment`, starting at 0, as [axes, tokens]."""
        return torch.arange(len(segment))[None]

    def to(self, device: torch.device, dtype: torch.dtype) -> "MLLM":
        self.layers.to(device, dtype)
        self.device, self.dtype = device, dtype
        return self

    def estimate_working_memory(self, tokens: int, cached_tokens: int = 0) -> int:
        """Returns an upper bound in bytes, excluding weights, to process `tokens` and cache `cached_tokens`."""
        config = self.config
        elements_per_token = 3 * config.intermediate_size + 10 * config.hidden_size
        elements_per_cached_token = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
        return (
            max(tokens, PATCHES_PER_PASS) * elements_per_token + cached_tokens * elements_per_cached_token
        ) * self.dtype.itemsize

    @torch.no_grad()
    def compute_query_states(
        self, segment: PromptSegment, queries: Tensor, progress: Progress = no_op_progress
    ) -> Tensor:
        """Returns the final hidden states, [1, queries, hidden_size], of `queries` appended to `segment`.

        This is one forward pass without a KV cache.
        """
        hidden, _ = self._forward(
            segment,
            lambda _, *qkv: compute_causal_attention(*qkv),
            num_output_tokens=len(queries),
            queries=queries,
            progress=progress,
        )
        return hidden

    @torch.no_grad()
    def prefill(self, segment: PromptSegment, progress: Progress = no_op_progress) -> PrefixKVCache:
        """Returns the KV cache of `segment`, for repeated calls to `compute_cached_query_states` or `generate`."""
        cache = self._allocate_kv_cache(len(segment), torch.device("cpu"))

        def attend(index: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            cache[index, 0], cache[index, 1] = key[0], value[0]
            return compute_causal_attention(query, key, value)

        return PrefixKVCache(cache, self._forward(segment, attend, progress=progress)[1])

    def compute_cached_query_states(self, prefixes: Sequence[PrefixKVCache], queries: Tensor) -> Tensor:
        """Returns the final hidden states of `queries` after each prefix, [prefixes, queries, hidden_size].

        The result is differentiable with respect to `queries`.
        """

        def attend(index: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            return compute_prefix_attention(query, key, value, [prefix.cache[index] for prefix in prefixes])

        start_positions = torch.tensor([prefix.next_position for prefix in prefixes])
        rope = self._compute_rope((start_positions[:, None] + torch.arange(len(queries)))[None])
        hidden = queries.to(self.device, self.dtype).expand(len(prefixes), -1, -1)
        for index, layer in enumerate(self.layers.text):
            hidden = run_decoder_layer(layer, index, hidden, rope, attend)
        states: Tensor = self.layers.norm(hidden)
        return states

    @torch.no_grad()
    def generate(
        self,
        prefix: PrefixKVCache,
        segment: PromptSegment,
        max_tokens: int,
        *,
        temperature: float = 0.0,
        seed: int = 0,
        progress: Progress = no_op_progress,
    ) -> list[int]:
        """Returns the token ids generated after `prefix` and `segment`, without the stop token.

        Decoding is greedy if `temperature` is 0.
        """
        start, end = prefix.cache.shape[3], prefix.cache.shape[3] + len(segment)
        self.check_context_length(end + max_tokens)
        capacity = math.ceil((end + max_tokens) / CACHE_ALIGNMENT) * CACHE_ALIGNMENT
        cache = self._allocate_kv_cache(capacity, self.device).zero_()
        for target, source in zip(cache, prefix.cache, strict=True):
            target[:, :, :start] = source

        def attend(index: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            cache[index, 0, :, start:end], cache[index, 1, :, start:end] = key[0], value[0]
            return compute_causal_attention(query, *cache[index, :, None, :, :end])

        progress("Generating text", 0, max_tokens)
        hidden, position = self._forward(segment, attend, start_position=prefix.next_position)
        rope = self._compute_rope(position + torch.arange(max_tokens)[None, None])
        decoder = TokenDecoder(self.layers, cache, end, rope, allow_cuda_graph=self.allow_cuda_graph)
        logits, generator = self.layers.head(hidden[0])[0], torch.Generator().manual_seed(seed)
        reply: list[int] = []
        while (token := sample_next_token(logits, reply, temperature, generator)) not in self.stop_ids:
            reply.append(token)
            if len(reply) >= max_tokens:
                break
            progress("Generating text", len(reply), max_tokens)
            logits = decoder.decode_token(self.embedding[token])
        return reply

    def _forward(
        self,
        segment: PromptSegment,
        attend: AttentionFn,
        *,
        start_position: int = 0,
        num_output_tokens: int = 1,
        queries: Tensor | None = None,
        progress: Progress = no_op_progress,
    ) -> tuple[Tensor, int]:
        """Returns the final hidden states of the last `num_output_tokens` tokens, and the next rotary position."""
        self.check_context_length(len(segment))
        hidden = self.embedding[segment.token_ids].to(self.device, self.dtype)
        positions = start_position + self.compute_position_ids(segment)
        deepstack_embeddings: list[Tensor] = []
        if segment.visuals:
            placeholder_indices = torch.isin(segment.token_ids, self.placeholder_ids).nonzero()[:, 0].to(self.device)
            hidden[placeholder_indices], *deepstack_embeddings = self._encode_visuals(segment.visuals, progress)
        if queries is not None:
            hidden = torch.cat([hidden, queries.to(hidden)])
            query_positions = positions.max() + 1 + torch.arange(len(queries))
            positions = torch.cat([positions, query_positions.expand(len(positions), -1)], 1)

        hidden, rope, num_layers = hidden[None], self._compute_rope(positions[:, None]), len(self.layers.text)
        for index, layer in enumerate(iterate_with_progress(self.layers.text, "Processing the prompt", progress)):
            hidden = run_decoder_layer(
                layer, index, hidden, rope, attend, num_output_tokens if index == num_layers - 1 else None
            )
            if deepstack_embeddings and index < num_layers - 1:
                hidden[0, placeholder_indices] += deepstack_embeddings.pop(0)
        progress("Processing the prompt", num_layers, num_layers)
        return self.layers.norm(hidden), int(positions.max()) + 1

    def _encode_visuals(self, visuals: Sequence[Tensor], progress: Progress) -> list[Tensor]:
        # The vision tower encodes each step independently, so chunking bounds memory without changing the result.
        chunks = [
            chunk
            for steps in visuals
            for chunk in steps.split(max(1, PATCHES_PER_PASS * 256 // steps[0, 0, ..., 0].numel()))
        ]
        embeddings = [
            self.encode_frames(chunk) for chunk in iterate_with_progress(chunks, "Encoding the frames", progress)
        ]
        return [torch.cat(level) for level in zip(*embeddings, strict=True)]

    def _compute_rope(self, positions: Tensor) -> RotaryTables:
        """Returns the rotary tables for `positions`, [axes, batch, tokens]. A single axis is broadcast to all axes."""
        cos, sin = prepare_rope(*self.rotary(torch.empty(0), positions.expand(self.num_rope_axes, -1, -1).squeeze(0)))
        return cos.to(self.device, self.dtype), sin.to(self.device, self.dtype)

    def _allocate_kv_cache(self, tokens: int, device: torch.device) -> Tensor:
        shape = (len(self.layers.text), 2, self.config.num_key_value_heads, tokens, self.config.head_dim)
        return torch.empty(shape, device=device, dtype=self.dtype)

    def check_context_length(self, tokens: int) -> None:
        limit = min(MAX_CONTEXT_TOKENS, self.config.max_position_embeddings)
        if tokens > limit:
            raise ViperError(
                f"The frames and text make {tokens:,} tokens, and {self.name} is limited to {limit:,}. "
                "Use fewer frames, a lower max_pixels or a shorter prompt."
            )

    def _build_segment(self, pieces: Sequence[str | int], *visuals: Tensor) -> PromptSegment:
        return PromptSegment(torch.tensor(self.tokenizer.encode(pieces)), visuals)
