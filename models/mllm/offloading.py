"""Weight offloading without ComfyUI, for a device that may be too small for the MLLM."""

from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..devices import get_free_memory
from .base import MLLM

RESERVED_BYTES = 1 << 29
"""Headroom for kernel workspaces and allocator fragmentation."""


def dispatch_weights(mllm: MLLM, working_memory: int) -> None:
    """Moves layers to `mllm.device` while `working_memory` bytes stay free. The others are copied there on each use."""
    layers = [module for module in mllm.layers.modules() if list(module.parameters(recurse=False))]
    sizes = [sum(weight.numel() for weight in layer.parameters()) * mllm.dtype.itemsize for layer in layers]
    free_bytes = get_free_memory(mllm.device) - working_memory - RESERVED_BYTES
    if sum(sizes) > free_bytes:
        free_bytes -= max(sizes)  # space for one streamed layer
    for layer, size in zip(layers, sizes, strict=True):
        if size <= free_bytes:
            layer.to(mllm.device, mllm.dtype)
            free_bytes -= size
        else:
            for name, _ in list(layer.named_parameters()):
                parametrize.register_parametrization(layer, name, _CopyToDevice(mllm), unsafe=True)


class _CopyToDevice(nn.Module):
    def __init__(self, mllm: MLLM) -> None:
        super().__init__()
        self.device, self.dtype = mllm.device, mllm.dtype

    def forward(self, weight: Tensor) -> Tensor:
        return weight.to(self.device, self.dtype)
