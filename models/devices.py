"""Device and dtype selection."""

import gc
import math

import torch

from .errors import ViperError


def select_device(name: str | None = None) -> torch.device:
    """Returns the device `name`, or by default the first available of CUDA, MPS and the CPU."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ViperError(f"PyTorch cannot use the device '{name}' here. Choose another, such as cpu.") from error


def select_compute_dtype(device: torch.device, stored_dtype: torch.dtype) -> torch.dtype:
    """Returns bfloat16 if `stored_dtype` has under 32 bits and `device` supports it, otherwise float32.

    float16 is never selected: a language model's residual stream overflows it.
    """
    return torch.bfloat16 if stored_dtype.itemsize < 4 and _supports_bfloat16(device) else torch.float32


def resolve_precision(precision: str, device: torch.device, stored_dtype: torch.dtype) -> torch.dtype:
    """Returns the compute dtype for a `precision` of "bf16", "fp32" or "auto"."""
    return {"bf16": torch.bfloat16, "fp32": torch.float32}.get(precision) or select_compute_dtype(device, stored_dtype)


def get_free_memory(device: torch.device) -> float:
    """Returns the free bytes on a CUDA or ROCm `device`, and infinity for the CPU and MPS, which use main memory."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else math.inf


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _supports_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":  # ROCm too
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
