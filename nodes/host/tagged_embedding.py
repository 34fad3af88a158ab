"""Detects physics on the `from` input of Conditioning Concat or Average, which would silently drop it.

Those nodes keep that input's embedding and discard its options, so only the embedding can raise an error. Inspecting
the graph would not work, because a cached node does not rerun when only its downstream links change. This depends on
the tensor operations that those two nodes use.
"""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from ...models.errors import ViperError
from .pickling import register_unpickler


class TaggedEmbedding(Tensor):
    """A prompt embedding whose tags survive slicing, scaling, and concatenation or addition as the first operand."""

    tags: frozenset[Hashable] = frozenset()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return restore_tagged_embedding, (strip_tags(self), list(self.tags))

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        """Tensor's method would drop the tags, and leave a temporary's id in `memo` for another tensor to reuse."""
        return add_tags(strip_tags(self).clone(), *self.tags)

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        first, *others = _get_tagged_operands(func, args, kwargs or {}) or [None]
        if any(_get_tags(other) - _get_tags(first) for other in others):
            raise ViperError(
                "This node keeps only the text of its conditioning_from, and would drop the physics there. "
                "Put PhysicsConditioning after it."
            )
        result = Tensor.__torch_function__(func, (), tuple(map(strip_tags, args)), kwargs)
        return add_tags(result, *_get_tags(first)) if _get_tags(first) else result


def add_tags(embedding: Tensor, *tags: Hashable) -> Tensor:
    result = embedding.as_subclass(TaggedEmbedding)
    result.tags = _get_tags(embedding) | set(tags)
    return result


@register_unpickler
def restore_tagged_embedding(embedding: Tensor, tags: list[Hashable]) -> Tensor:
    return add_tags(embedding, *tags)


def strip_tags(value: Any) -> Any:
    return value.as_subclass(Tensor) if isinstance(value, TaggedEmbedding) else value


def _get_tags(value: Any) -> frozenset[Hashable]:
    return value.tags if isinstance(value, TaggedEmbedding) else frozenset()


def _get_tagged_operands(func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Returns the embedding whose options are kept, followed by the embeddings that are combined with it."""
    if func is torch.cat and (args[1:] == (1,) or kwargs.get("dim") == 1):
        return args[0]
    if func is Tensor.add:
        return args
    return args[:1] if func in (Tensor.__getitem__, torch.mul) else ()
