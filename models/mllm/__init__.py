"""The frozen multimodal language model (MLLM), behind an interface that hides transformers' model classes."""

from .base import MLLM, PrefixKVCache, PromptSegment
from .loading import CATALOG, load_mllm

__all__ = ["CATALOG", "MLLM", "PrefixKVCache", "PromptSegment", "load_mllm"]
