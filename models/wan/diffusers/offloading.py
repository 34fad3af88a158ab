"""Frozen linear layers whose weights are stored as fp8, offloaded to RAM, or both."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...fp8 import quantize_fp8

MAX_SLAB_BYTES = 1 << 31
ALIGNMENT = 512


class SlabAllocator:
    """Allocates RAM for `total_bytes` of weights, pinned if `device` is a CUDA device.

    PyTorch rounds each pinned allocation up to a power of two, so the weights share slabs of exactly such sizes.
    """

    def __init__(self, total_bytes: int, device: torch.device) -> None:
        self.remaining_bytes, self.pinned = total_bytes, device.type == "cuda"
        self.free_regions: list[Tensor] = []

    def allocate_tensor(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        size = shape.numel() * dtype.itemsize
        index = next((index for index, region in enumerate(self.free_regions) if len(region) >= size), None)
        if index is None:
            slab = max(min(MAX_SLAB_BYTES, 1 << self.remaining_bytes.bit_length() >> 1), 1 << (size - 1).bit_length())
            self.free_regions.append(torch.empty(slab, dtype=torch.uint8, pin_memory=self.pinned))
            index = -1
        region = self.free_regions[index]
        self.free_regions[index], self.remaining_bytes = region[size + -size % ALIGNMENT :], self.remaining_bytes - size
        return region[:size].view(dtype).view(shape)


class OffloadedLinear(nn.Linear):
    """Materialises its weight only during a matmul, so that autograd does not save a copy for the backward pass."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor,
        device: torch.device,
        dtype: torch.dtype,
        fp8: bool,
        allocator: SlabAllocator | None,
        scale: Tensor | None = None,
    ) -> None:
        """With an `allocator`, the weight is stored in RAM. With a `scale`, `weight` is already fp8."""
        super().__init__(weight.shape[1], weight.shape[0], device="meta")
        if fp8 and scale is None:  # a scale for each row, since most of Wan's weights are near fp8's minimum
            weight, scale = quantize_fp8(weight.to(device), (1,), dtype)
        self.scale = None if scale is None else scale.to(device)
        stored_dtype = dtype if scale is None else weight.dtype
        weight = (
            allocator.allocate_tensor(weight.shape, stored_dtype).copy_(weight)
            if allocator
            else weight.to(device, stored_dtype, copy=True)
        )
        self.weight = nn.Parameter(weight, requires_grad=False)
        self.bias = nn.Parameter(bias.to(device, dtype, copy=True), requires_grad=False)

    def materialize_weight(self) -> Tensor:
        """Returns the weight on the compute device, dequantised to the compute dtype."""
        weight = self.weight.to(self.bias.device, non_blocking=self.bias.is_cuda).to(self.bias.dtype)
        return weight if self.scale is None else weight.mul_(self.scale)

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = _RematerializingLinear.apply(input, self)
        return output


class _RematerializingLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, input: Tensor, layer: OffloadedLinear) -> Tensor:
        context.layer = layer
        return F.linear(input, layer.materialize_weight(), layer.bias)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0] @ context.layer.materialize_weight(), None
