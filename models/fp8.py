"""fp8 weight quantization."""

import torch
from torch import Tensor

FP8 = torch.float8_e4m3fn


def quantize_fp8(weight: Tensor, dims: tuple[int, ...], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Returns `weight` in fp8, and the dequantization scales in `dtype`. Each scale is shared along `dims`."""
    fp8_max, weight = torch.finfo(FP8).max, weight.to(torch.float32, copy=True)
    peak = torch.maximum(weight.amax(dims, keepdim=True), -weight.amin(dims, keepdim=True))
    scale = (peak / fp8_max).clamp(min=1e-12).to(dtype)
    return weight.div_(scale).clamp_(-fp8_max, fp8_max).to(FP8), scale


def normalize_scale_key(name: str) -> str:
    """Converts `scale_weight`, the key in ComfyUI's older fp8_scaled files, to the newer `weight_scale`."""
    return name.replace(".scale_weight", ".weight_scale")
