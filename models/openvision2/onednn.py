"""Dispatches float32 matrix products on an x86 CPU to oneDNN.

PyTorch dispatches them to MKL, which reaches under half of an AMD CPU's FLOP/s and memory bandwidth. These operators
are private, and no other file uses any: captioning takes 1.3x as long through `Tensor.to_mkldnn`, and 1.9x through MKL.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

IS_AVAILABLE = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if _is_supported(weight):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def pack_weights(model: nn.Module) -> None:
    """Reorders the matrices to oneDNN's layout once, instead of on every call. `model` then cannot leave the CPU."""
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            is_packable = name == ("weight" if isinstance(module, nn.Linear) else "in_proj_weight") and _is_supported(
                weight
            )
            # Other parameters are cloned, because any view of the file would keep all of it mapped.
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, 256) if is_packable else weight.clone()
            setattr(module, name, nn.Parameter(packed, requires_grad=False))


def _is_supported(tensor: Tensor) -> bool:
    return IS_AVAILABLE and tensor.is_cpu and tensor.dtype == torch.float32
