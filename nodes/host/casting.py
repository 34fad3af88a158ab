"""Converts a model's layers to ComfyUI's ops, which transfer and cast their weights on each call.

ComfyUI's models receive those ops as a constructor argument. transformers' models cannot, so their layers change class
after loading. This depends on the internal flag `comfy_cast_weights` and on the state dict key `comfy_quant`.
"""

import json
from typing import Any, cast

import comfy.ops
import torch
from torch import nn

from ...models.fp8 import quantize_fp8

CASTING_LAYER_TYPES: dict[type[nn.Module], type[nn.Module]] = {
    getattr(nn, name): getattr(comfy.ops.manual_cast, name) for name in ("Linear", "Conv2d", "LayerNorm", "RMSNorm")
}


def convert_to_casting_layers(model: nn.Module) -> None:
    """Makes every layer compute on its input's device and in its input's dtype, wherever its weights are."""
    for module in model.modules():
        if casting_type := CASTING_LAYER_TYPES.get(type(module)):
            module.__class__ = casting_type
            if not hasattr(module, "bias"):
                module.register_parameter("bias", None)


def update_cast_flags(model: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """Disables the cast in layers whose weights already match `device` and `dtype`. Call it after every transfer.

    For a single token, ComfyUI's per-call check would take a third of the time spent in Python.
    """
    for module in model.modules():
        if type(module) in CASTING_LAYER_TYPES.values():
            needs_cast = any(weight.device != device or weight.dtype != dtype for weight in module.parameters())
            cast(Any, module).comfy_cast_weights = needs_cast


def quantize_to_fp8(model: nn.Module, compute_dtype: torch.dtype, layer_type: type[nn.Linear] = nn.Linear) -> None:
    """Stores each `layer_type` layer's weight in fp8, with a per-tensor scale. It still computes in `compute_dtype`."""
    ops = comfy.ops.mixed_precision_ops({}, compute_dtype, full_precision_mm=True)
    quant_config = torch.tensor(list(json.dumps({"format": "float8_e4m3fn"}).encode()), dtype=torch.uint8)
    for name in [name for name, module in model.named_modules() if isinstance(module, layer_type)]:
        state = model.get_submodule(name).state_dict()
        weight, scale = state["weight"], state.get("weight_scale")
        if scale is None:
            weight, scale = quantize_fp8(weight, (0, 1), torch.float32)
        linear = ops.Linear(weight.shape[1], weight.shape[0], bias="bias" in state, device=weight.device)
        linear.load_state_dict({**state, "weight": weight, "weight_scale": scale.view(()), "comfy_quant": quant_config})
        model.set_submodule(name, linear.requires_grad_(False))
