"""Decodes one token at a time on tensors of fixed shape, which an NVIDIA GPU replays as a CUDA graph.

On a GPU, a token's kernels finish faster than Python launches them, so the launches are captured once.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .decoder import RotaryTables, compute_grouped_attention, run_decoder_layer


class TokenDecoder:
    def __init__(
        self, layers: Any, kv_cache: Tensor, prompt_length: int, rope: RotaryTables, *, allow_cuda_graph: bool
    ) -> None:
        """
        Args:
            layers: `MLLM.layers`.
            kv_cache: [layers, 2, KV heads, capacity, head_dim]: `prompt_length` tokens, and then zeros.
            prompt_length: The number of tokens in `kv_cache`.
            rope: The tables of the positions that follow the prompt.
            allow_cuda_graph: If False, every token runs eagerly.
        """
        self.layers, self.prompt_length, self.rope = layers, prompt_length, rope
        self.layer_caches = [tuple(pair[:, None]) for pair in kv_cache]
        self.cache_index = torch.tensor([prompt_length - 1], device=kv_cache.device)
        self.attention_mask = kv_cache.new_zeros(1, kv_cache.shape[3])
        self.attention_mask[:, prompt_length:] = -torch.inf
        self.embedding = kv_cache.new_empty(1, 1, layers.head.in_features)
        self.logits = kv_cache.new_empty(layers.head.out_features)
        self.uses_cuda_graph = allow_cuda_graph and _supports_cuda_graph(layers, kv_cache.device)
        self.graph: torch.cuda.CUDAGraph | None = None

    def decode_token(self, embedding: Tensor) -> Tensor:
        """Appends the token with that `embedding`, and returns the next one's logits. The next call overwrites them."""
        self.embedding.copy_(embedding)
        self.cache_index += 1
        if self.graph is not None:
            self.graph.replay()
        elif self.uses_cuda_graph:
            self.graph = _run_and_capture(self._run_layers, self.cache_index.device)
        else:
            self._run_layers()
        return self.logits

    def _run_layers(self) -> None:
        self.attention_mask.index_fill_(1, self.cache_index, 0)
        cos, sin = (table.index_select(1, self.cache_index - self.prompt_length) for table in self.rope)
        hidden = self.embedding
        for index, layer in enumerate(self.layers.text):
            hidden = run_decoder_layer(layer, index, hidden, (cos, sin), self._attend)
        self.logits.copy_(self.layers.head(self.layers.norm(hidden)[0])[0])

    def _attend(self, index: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self.layer_caches[index]
        keys.index_copy_(2, self.cache_index, key)
        values.index_copy_(2, self.cache_index, value)
        return compute_grouped_attention(query, keys, values, self.attention_mask)


def _supports_cuda_graph(layers: Any, device: torch.device) -> bool:
    """A streamed weight cannot be captured. ROCm and ZLUDA also have the device type cuda, and are untested."""
    if device.type != "cuda" or "NVIDIA" not in torch.cuda.get_device_name(device):
        return False
    return all(weight.device == device for name in ("text", "norm", "head") for weight in layers[name].parameters())


def _run_and_capture(function: Callable[[], None], device: torch.device) -> torch.cuda.CUDAGraph:
    """Calls `function`, which also allocates cuBLAS's workspace, and then captures it without executing it."""
    graph, main_stream, side_stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream(device), _get_stream(device)
    side_stream.wait_stream(main_stream)
    try:
        with torch.cuda.stream(side_stream):
            function()
            # Thread-local, because ComfyUI's server thread may query the free memory during the capture.
            with torch.cuda.graph(graph, stream=side_stream, capture_error_mode="thread_local"):
                function()
    finally:
        main_stream.wait_stream(side_stream)
    return graph


@cache
def _get_stream(device: torch.device) -> torch.cuda.Stream:
    """Returns the same stream on every call, because cuBLAS never frees a stream's workspace."""
    return torch.cuda.Stream(device)
