"""Profiles the memory and FLOPs of the real DiT code, on fake tensors."""

import json
import math
import weakref
from collections import Counter
from unittest.mock import patch

import torch
from accelerate import init_empty_weights
from diffusers import WanTransformer3DModel
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from comfyui_viper.models.wan.diffusers.backend import DiffusersBackend
from comfyui_viper.models.wan.diffusers.denoiser import Denoiser
from comfyui_viper.models.wan.diffusers.lora import add_lora
from comfyui_viper.models.wan.diffusers.offloading import OffloadedLinear

SIZES = {"i2v-a14b": (40, 13824, 40), "ti2v-5b": (24, 14336, 30)}  # heads, FFN and depth
CPU = torch.device("cpu")


class CostProfiler(TorchDispatchMode):
    """Records the peak bytes of newly allocated tensors, and the FLOPs of matmuls and attention."""

    def __init__(self):
        super().__init__()
        self.live_storages, self.totals = set(), Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result, name = op(*args, **kwargs or {}), op.__name__
        if name.startswith(("mm.", "addmm.")):
            self.totals["flops"] += 2 * result.numel() * args[-1].shape[0]
        elif "attention" in name:
            query, key = args[1:3] if "backward" in name else args[:2]
            self.totals["flops"] += (10 if "backward" in name else 4) * query.numel() * key.shape[2]
        input_storages = {id(tensor.untyped_storage()) for tensor in tree_leaves(args) if torch.is_tensor(tensor)}
        for storage in (tensor.untyped_storage() for tensor in tree_leaves(result) if torch.is_tensor(tensor)):
            if id(storage) not in input_storages and id(storage) not in self.live_storages:
                self.live_storages.add(id(storage))
                self.totals["bytes"] += storage.nbytes()
                weakref.finalize(storage, self.release_storage, id(storage), storage.nbytes())
        self.totals["peak"] = max(self.totals["peak"], self.totals["bytes"])
        return result

    def release_storage(self, key, size):
        self.live_storages.remove(key)
        self.totals["bytes"] -= size


def build_full_width_dit(wan_config, num_layers=None):
    heads, ffn, layers = SIZES[wan_config.name]
    channels = {"in_channels": wan_config.input_channels, "out_channels": wan_config.latent_channels}
    return WanTransformer3DModel(num_attention_heads=heads, ffn_dim=ffn, num_layers=num_layers or layers, **channels)


def write_sparse_dit_file(path, wan_config, num_layers=None):
    """Writes a full-width fp16 checkpoint as a sparse file, in which only the header uses disk space."""
    with init_empty_weights():
        shapes = {
            name: weight.shape for name, weight in build_full_width_dit(wan_config, num_layers).named_parameters()
        }
    header, size = {"__metadata__": {"name": path.name}}, 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [size, size := size + 2 * math.prod(shape)]}
    with path.open("wb") as file:
        file.write(len(encoded := json.dumps(header).encode()).to_bytes(8, "little") + encoded)
        file.truncate(file.tell() + size)
    return path


def profile_training_step(wan_config, frames, size, rank, num_layers=None):
    """Returns the peak activation bytes and the FLOPs of one adapt-stage clip, and the LoRA's parameter count."""
    with FakeTensorMode(allow_non_fake_inputs=True):
        model = build_full_width_dit(wan_config, num_layers)
        for parameter in model.parameters():
            parameter.requires_grad_(False).data = parameter.data.bfloat16()
        for name, layer in list(model.blocks.named_modules()):
            if isinstance(layer, torch.nn.Linear):
                model.blocks.set_submodule(
                    name, OffloadedLinear(layer.weight, layer.bias, CPU, torch.bfloat16, True, None)
                )
        model.rope.freqs_cos, model.rope.freqs_sin = model.rope.freqs_cos.float(), model.rope.freqs_sin.float()
        model.enable_gradient_checkpointing()
        expert = Denoiser(model)
        with patch.object(torch.nn.Module, "to", lambda module, *_, **__: module):  # fake weights cannot be moved
            lora_parameter_count = sum(parameter.numel() for parameter in add_lora(expert, rank, 0).values())
        latents = torch.empty(
            1,
            wan_config.latent_channels,
            (frames + 3) // 4,
            *(2 * side // wan_config.pixels_per_token for side in size),
        )
        image_latent = latents if wan_config.concatenates_image_latent else latents[:, :, :1]
        tokens = torch.empty(1, 64, 128 * SIZES[wan_config.name][0], requires_grad=True)
        with CostProfiler() as profiler:
            backend = DiffusersBackend(wan_config, [expert], CPU)
            backend.predict_velocity(
                latents, torch.tensor([0.95]), image_latent, torch.empty(1, 99, 4096), tokens
            ).square().mean().backward()
    return profiler.totals["peak"], profiler.totals["flops"], lora_parameter_count
