"""The caption decoder: a prefix language model over the image tokens, with no positional embedding."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .layers import build_mlp, compute_attention, project_qkv
from .onednn import Linear

LAYER_NORM_EPS = 1e-6


@dataclass(frozen=True)
class DecoderConfig:
    """The keys of `text_decoder_config.json`."""

    width: int
    depth: int
    num_heads: int
    mlp_dim: int
    vocab_size: int
    vision_width: int
    bos_id: int
    eos_id: int


class DecoderBlock(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(config.width, LAYER_NORM_EPS)
        self.attn = nn.MultiheadAttention(config.width, config.num_heads)
        self.ln_2 = nn.LayerNorm(config.width, LAYER_NORM_EPS)
        self.mlp = build_mlp(config.width, config.mlp_dim, approximate="tanh")

    def forward(self, x: Tensor, cache: Tensor) -> Tensor:
        """Runs the block, and writes the keys and values of `x` to the last positions of `cache`."""
        qkv = project_qkv(self.attn, self.ln_1(x))
        cache[..., -x.shape[1] :, :] = qkv[1:]
        # No mask: image tokens attend to each other bidirectionally, and text tokens arrive one at a time.
        x = x + compute_attention(self.attn, qkv[0], cache[0], cache[1])
        return x.add_(self.mlp(self.ln_2(x)))


class Decoder(nn.Module):
    """The caller owns the KV cache: [layers, 2 (keys, values), batch, heads, positions, head_dim]."""

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.config = config
        self.token_embedding = nn.Embedding.from_pretrained(torch.empty(config.vocab_size, config.width))
        self.image_projection = Linear(config.vision_width, config.width, bias=False)
        self.blocks = nn.ModuleList(DecoderBlock(config) for _ in range(config.depth))
        self.ln_final = nn.LayerNorm(config.width, LAYER_NORM_EPS)
        self.lm_head = Linear(config.width, config.vocab_size, bias=False)

    def allocate_kv_cache(self, batch_size: int, length: int) -> Tensor:
        config = self.config
        return self.ln_final.weight.new_empty(
            config.depth, 2, batch_size, config.num_heads, length, config.width // config.num_heads
        )

    def prefill(self, patches: Tensor, cache: Tensor) -> None:
        """Fills the first positions of `cache` from the vision tower's `patches`, [batch, patches, vision_width]."""
        x = self.image_projection(patches)
        for block, layer_cache in zip(self.blocks, cache[..., : x.shape[1], :], strict=True):
            x = block(x, layer_cache)

    def decode_step(self, tokens: Tensor, cache: Tensor, position: int) -> Tensor:
        """Returns the next-token logits, [batch, vocab_size], for `tokens`, [batch], at `position`."""
        x = self.token_embedding(tokens)[:, None]
        for block, layer_cache in zip(self.blocks, cache[..., : position + 1, :], strict=True):
            x = block(x, layer_cache)
        return self.lm_head.forward(self.ln_final(x[:, 0]))

    def generate(self, cache: Tensor, start: int, on_step: Callable[[int], None]) -> list[list[int]]:
        """Returns each sequence's greedy token ids, without EOS, from position `start` until `cache` is full."""
        sequences: list[list[int]] = [[] for _ in range(cache.shape[2])]
        active = list(sequences)
        for position in range(start, cache.shape[4]):
            on_step(position - start)
            tokens = torch.tensor(
                [sequence[-1] if sequence else self.config.bos_id for sequence in active], device=cache.device
            )
            next_tokens = self.decode_step(tokens, cache[:, :, : len(active)], position).argmax(1).tolist()
            for slot in reversed(range(len(active))):
                if next_tokens[slot] != self.config.eos_id:
                    active[slot].append(next_tokens[slot])
                    continue
                # Move the last sequence into the finished slot, so that active sequences stay contiguous in the cache.
                last_sequence = active.pop()
                if slot < len(active):
                    active[slot] = last_sequence
                    cache[:, :, slot, :, : position + 1] = cache[:, :, len(active), :, : position + 1]
            if not active:
                break
        return sequences
