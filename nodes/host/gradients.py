"""Backpropagation through a DiT that ComfyUI loaded for sampling, without a second copy of the model.

Autograd rejects weights that were created in inference mode, and would save offloaded ones in a buffer that the next
layer overwrites. Each layer therefore computes with a clone of its weight, which the backward pass frees.

The clones are the patcher's weight wrappers. Two things have no patcher API and are set directly, as ComfyUI's own
training node does: `model_management.in_training`, which selects differentiable kernels, and `requires_grad`.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import comfy.model_management
import torch
import torch.nn.functional as F
from comfy.model_patcher import ModelPatcher
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .attributes import override_attribute

WEIGHT_SAVING_FUNCTIONS = (F.linear, F.layer_norm, F.rms_norm)
"""The functions in Wan that save their weight for the backward pass."""


def add_weight_cloning(patcher: ModelPatcher) -> None:
    """Makes each of the DiT's layers clone its weight and bias on every call. Call it before `patcher` is loaded.

    A layer with a weight wrapper also casts to its input's dtype, and uses no fp8 matmul.
    """
    for name, module in patcher.model.diffusion_model.named_modules(prefix="diffusion_model"):
        if hasattr(module, "weight_function"):
            patcher.add_weight_wrapper(f"{name}.weight", _clone_weight)
            patcher.add_weight_wrapper(f"{name}.bias", _clone_weight)


@contextmanager
def enable_input_gradients(dit: nn.Module) -> Iterator[None]:
    """Leaves inference mode with `dit`'s weights frozen. Call its layers within `CloneInferenceWeightsMode`."""
    with ExitStack() as stack:
        stack.enter_context(override_attribute(comfy.model_management, "in_training", True))
        for parameter in dit.parameters():
            if parameter.requires_grad:
                stack.callback(torch.inference_mode()(parameter.requires_grad_), True)
                parameter.requires_grad_(False)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))  # ComfyUI's casts are not thread-safe
        yield


class CloneInferenceWeightsMode(TorchFunctionMode):
    """Clones the inference-mode weights that no weight wrapper reaches.

    These belong to other packs' layers, to bypass LoRAs, and to the layers that dynamic VRAM keeps resident: those of
    at most 16 KiB, and those that a LoRA resizes.
    """

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in WEIGHT_SAVING_FUNCTIONS and torch.is_grad_enabled():
            args = map(_clone_if_inference, args)
            kwargs = {name: _clone_if_inference(value) for name, value in kwargs.items()}
        return func(*args, **kwargs)


def _clone_if_inference(value: Any) -> Any:
    return _clone_weight(value) if isinstance(value, Tensor) and value.is_inference() else value


def _clone_weight(weight: Tensor) -> Tensor:
    """Returns a plain tensor, because a GGUF tensor's `clone` returns the tensor itself."""
    return weight.as_subclass(Tensor).clone()
