"""Appends physics tokens to the context of Wan's cross-attentions, for the duration of one model call.

The modules are swapped inside an APPLY_MODEL wrapper, as ComfyUI's own torch.compile support swaps its modules. An
object patch cannot do this: one on `cross_attn` would rename the weights that LoRAs patch, and one on its `forward` is
bypassed by packs that replace `forward` during the call.

This depends on these internals of `comfy.ldm.wan`: the attributes `cross_attn`, `k_img` and `forward_pose`, the
argument `context_img_len`, and the option `ar_state`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from comfy.ldm.wan.model import WAN_CROSSATTENTION_CLASSES, WanModel
from torch import Tensor, nn

from ...models.errors import ViperError
from .attributes import override_attribute

ATTENTION_OVERRIDE_KEY = "optimized_attention_override"
POSE_PASS_KEY = "viper_pose"
MAX_CONTEXT_LENGTH = 2**16
STOCK_FORWARDS = tuple(
    attention_class.forward
    for attention_class in WAN_CROSSATTENTION_CLASSES.values()
    if attention_class.forward.__module__ == WanModel.__module__
)


@dataclass(frozen=True)
class SampleStrengths:
    """The physics conditioning of one sample in the batch."""

    strengths: tuple[float, ...]
    """One per reference."""
    repeat_count: int = 1
    """How many times ComfyUI repeated the sample's text to batch it with a longer one. The tokens repeat as often."""


@dataclass(frozen=True)
class AttentionTerm:
    """One attention of the weighted sum."""

    tokens: Tensor | None
    """Appended to the text: [1, token_count, dim]."""
    weights: Tensor
    """[batch, 1, 1], or [1, 1, 1] if all samples have the same strengths."""
    batch_slice: slice
    """Samples outside this slice have weight 0."""


@contextmanager
def inject_tokens(
    dit: Any, tokens: Sequence[Tensor], batch: Sequence[SampleStrengths], device: torch.device
) -> Iterator[None]:
    """Wraps every cross-attention of `dit`. `tokens` holds one [1, token_count, dim] tensor per reference."""
    terms = _build_terms(tokens, batch, device)
    with ExitStack() as stack:
        for block in [module for module in dit.modules() if "cross_attn" in dict(module.named_children())]:
            stack.enter_context(override_attribute(block, "cross_attn", BlendedCrossAttention(block.cross_attn, terms)))
            if hasattr(block, "forward_pose"):
                forward_pose = partial(_run_pose_pass, block.forward_pose)
                stack.enter_context(override_attribute(block, "forward_pose", forward_pose))
        yield


def disable_cross_attention_cache(transformer_options: dict[str, Any]) -> dict[str, Any]:
    """Causal Wan would cache its first call's text keys and values, and never call its cross-attentions again."""
    if (state := transformer_options.get("ar_state")) is None:
        return transformer_options
    return {**transformer_options, "ar_state": {**state, "crossattn_caches": [None] * len(state["crossattn_caches"])}}


def compute_blend_weights(batch: Sequence[SampleStrengths]) -> dict[tuple[int, ...], list[float]]:
    """Converts strengths to a weighted sum of attentions: each term's reference indices, to its weight per sample.

    Scaling the tokens does not control strength, because even zeros take softmax mass. Instead, attention to the text
    and the n strongest references is weighted by the nth strength minus the next. That is continuous, and exact
    wherever every strength is 0 or 1.
    """
    weights: dict[tuple[int, ...], list[float]] = {}
    for sample_index, sample in enumerate(batch):
        order = sorted(range(len(sample.strengths)), key=sample.strengths.__getitem__, reverse=True)
        levels = [1.0, *(sample.strengths[index] for index in order), 0.0]
        for count, (upper, lower) in enumerate(pairwise(levels)):
            if upper != lower:
                reference_indices = tuple(sorted(order[:count])) * sample.repeat_count
                weights.setdefault(reference_indices, [0.0] * len(batch))[sample_index] = upper - lower
    return weights


class BlendedCrossAttention(nn.Module):
    """Calls the whole cross-attention once per term, so that strength holds whatever has replaced its `forward`.

    It is a module because torch.compile would miss a hook, and other packs swap `forward` during the call.
    """

    def __init__(self, attention: nn.Module, terms: Sequence[AttentionTerm]) -> None:
        super().__init__()
        self.attention = attention
        self.terms = terms

    def __getattr__(self, name: str) -> Any:
        if name == "attention":
            return super().__getattr__(name)
        if name in ("k", "v"):
            raise ViperError(
                "A patch on this model bypasses Wan's cross-attention, and would lose the physics tokens. "
                "Bypass the node that patches Wan's blocks, or PhysicsConditioning."
            )
        return getattr(self.attention, name)

    def forward(self, x: Tensor, context: Tensor, *args: Any, **kwargs: Any) -> Any:
        options = kwargs.get("transformer_options") or {}
        if POSE_PASS_KEY in options:
            return self.attention(x, context, *args, **kwargs)
        image_length = (kwargs.get("context_img_len") or 0) if hasattr(self.attention, "k_img") else 0

        def run_attention(tokens: Tensor | None, x: Tensor, context: Tensor) -> Any:
            context = context if tokens is None else _append_tokens(context, tokens, len(x), image_length)
            return self.attention(x, context, *args, **kwargs)

        if len(self.terms) == 1:
            return run_attention(self.terms[0].tokens, x, context)
        if len(self.terms[0].weights) not in (1, len(x)):
            raise ViperError(
                "A patch on this model splits the batch, so the physics tokens cannot be matched to their prompt. "
                "Set cfg to 1, or bypass the node that patches Wan's blocks."
            )
        # A patched attention may identify prompts by their batch index, so it receives the whole batch.
        forward = getattr(self.attention.forward, "__func__", None)
        is_stock = ATTENTION_OVERRIDE_KEY not in options and forward in STOCK_FORWARDS
        total = torch.zeros_like(x)
        for term in self.terms:
            samples = term.batch_slice if is_stock else slice(None)
            output = run_attention(term.tokens, x[samples], context[samples])
            total[samples].addcmul_(output, term.weights[samples].to(x.dtype))
            del output  # otherwise it stays allocated while the next term is computed
        return total


def _build_terms(
    tokens: Sequence[Tensor], batch: Sequence[SampleStrengths], device: torch.device
) -> list[AttentionTerm]:
    is_uniform = len(set(batch)) == 1
    terms = []
    for reference_indices, weights in compute_blend_weights(batch[:1] if is_uniform else batch).items():
        sample_indices = [index for index, weight in enumerate(weights) if weight]
        reference_tokens = [tokens[index].to(device) for index in reference_indices]
        terms.append(
            AttentionTerm(
                tokens=torch.cat(reference_tokens, 1) if reference_tokens else None,
                weights=torch.tensor(weights, device=device)[:, None, None],
                batch_slice=slice(None) if is_uniform else slice(sample_indices[0], sample_indices[-1] + 1),
            )
        )
    return terms


def _append_tokens(context: Tensor, tokens: Tensor, batch_size: int, image_length: int) -> Tensor:
    """Appends `tokens` to the first `batch_size` samples of `context`, which is [samples, length, dim].

    Further samples are a patch's own prompts, such as NAG's negative, and get no tokens. Attention to a repeated text
    equals attention to the text, so both groups are repeated to a common length after `image_length` image tokens.
    """
    prompts, patch_prompts = context[:batch_size], context[batch_size:]
    prompts = torch.cat([prompts, tokens.to(context.dtype).expand(len(prompts), -1, -1)], 1)
    if not len(patch_prompts):
        return prompts
    texts = [group[:, image_length:] for group in (prompts, patch_prompts)]
    length = math.lcm(*(text.shape[1] for text in texts))
    if length > MAX_CONTEXT_LENGTH:
        raise ViperError(
            f"NAG's negative cannot be batched with {tokens.shape[1]} physics tokens in a prompt of "
            f"{texts[1].shape[1]} tokens. Keep the prompts within 512 tokens, or use a stock sampler."
        )
    repeated_texts = torch.cat([text.repeat(1, length // text.shape[1], 1) for text in texts])
    return torch.cat([context[:, :image_length], repeated_texts], 1)


def _run_pose_pass(forward: Callable[..., Any], *args: Any, transformer_options: dict[str, Any], **kwargs: Any) -> Any:
    """Flags Wan-Animate-2's pose pass, which runs its own prompt through the same cross-attentions."""
    return forward(*args, transformer_options={**transformer_options, POSE_PASS_KEY: True}, **kwargs)
