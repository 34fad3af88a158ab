"""Loads a Wan DiT into diffusers' class, and converts between Wan's and diffusers' state-dict keys."""

import json
import math
import re
from functools import partial
from pathlib import Path

import torch
from diffusers import WanTransformer3DModel
from torch import nn

from ..config import WanConfig
from .checkpoint_reader import CheckpointReader, rename_key
from .denoiser import Denoiser
from .offloading import OffloadedLinear, SlabAllocator

# Pairs of Wan's and diffusers' key segments. diffusers' own converter has no inverse, which LoRA files need.
KEY_PAIRS = (
    ("head.modulation", "scale_shift_table"),
    ("head.head", "proj_out"),
    ("text_embedding.0", "condition_embedder.text_embedder.linear_1"),
    ("text_embedding.2", "condition_embedder.text_embedder.linear_2"),
    ("time_embedding.0", "condition_embedder.time_embedder.linear_1"),
    ("time_embedding.2", "condition_embedder.time_embedder.linear_2"),
    ("time_projection.1", "condition_embedder.time_proj"),
    ("modulation", "scale_shift_table"),
    ("norm3", "norm2"),
    ("ffn.0", "ffn.net.0.proj"),
    ("ffn.2", "ffn.net.2"),
    ("self_attn", "attn1"),
    ("cross_attn", "attn2"),
    ("q", "to_q"),
    ("k", "to_k"),
    ("v", "to_v"),
    ("o", "to_out.0"),
)
TO_DIFFUSERS = [
    (r"^(model\.)?diffusion_model\.", ""),
    *((rf"\b{re.escape(wan_key)}\b", diffusers_key) for wan_key, diffusers_key in KEY_PAIRS),
]
TO_WAN = [
    ("^scale_shift_table", "head.modulation"),
    *((rf"\b{re.escape(diffusers_key)}\b", wan_key) for wan_key, diffusers_key in KEY_PAIRS[1:]),
]
FLOAT32_MODULES = ("time_embedder", "scale_shift_table", "norm2")


def convert_to_wan_key(name: str) -> str:
    return rename_key(name, TO_WAN)


class DitFile:
    """A DiT checkpoint whose headers are validated and whose weights are not yet loaded."""

    def __init__(self, path: Path, setting: str, wan_config: WanConfig) -> None:
        self.reader = reader = CheckpointReader(path, setting, TO_DIFFUSERS)
        if reader.count_keys(r".*(img_emb|image_embedder|vace_).*"):
            raise reader.make_error("is a Wan2.1 I2V or a VACE model", "Choose a Wan2.2 I2V-A14B or TI2V-5B.")
        self._build_meta_model = partial(reader.build_meta_model, "a Wan DiT", self._build_model)
        config = self._build_meta_model().config
        if (config.in_channels, config.out_channels) != (wan_config.input_channels, wan_config.latent_channels):
            raise reader.make_error(
                f"takes {config.in_channels} channels, and {wan_config.name} takes {wan_config.input_channels}",
                "Choose another model type, or another file. Text-to-video models cannot be used.",
            )
        self.dim: int = config.num_attention_heads * config.attention_head_dim
        self.text_dim: int = config.text_dim
        self.num_layers: int = config.num_layers
        self.ffn_dim: int = config.ffn_dim

    def compute_block_bytes(self, device: torch.device, dtype: torch.dtype, fp8: bool) -> list[int]:
        """Returns the bytes of each block's weight matrices once they are loaded."""
        sizes = [0] * self.num_layers
        for name, shape in self.reader.shapes.items():
            if len(shape) == 2 and (block := re.fullmatch(r"blocks\.(\d+)\..*\.weight", name)):
                itemsize = 1 if fp8 or self._should_keep_fp8(name, device) else dtype.itemsize
                sizes[int(block[1])] += math.prod(shape) * itemsize
        return sizes

    def load(self, device: torch.device, dtype: torch.dtype, fp8: bool = False, offload_blocks: int = 0) -> Denoiser:
        """Loads the DiT. `fp8` quantises the blocks' matrices, and the first `offload_blocks` keep theirs in RAM."""
        model, reader = self._build_meta_model(), self.reader
        host_allocator = SlabAllocator(sum(self.compute_block_bytes(device, dtype, fp8)[:offload_blocks]), device)
        for index, block in enumerate(model.blocks):
            allocator = host_allocator if index < offload_blocks else None
            for name in [name for name, layer in block.named_modules() if isinstance(layer, nn.Linear)]:
                key, bias = f"blocks.{index}.{name}.weight", reader.read_tensor(f"blocks.{index}.{name}.bias")
                if self._should_keep_fp8(key, device):
                    weight, scale = reader.read_raw_tensor(key), reader.read_scale(key)
                    block.set_submodule(name, OffloadedLinear(weight, bias, device, dtype, True, allocator, scale))
                elif fp8 or allocator:
                    weight = reader.read_tensor(key)
                    block.set_submodule(name, OffloadedLinear(weight, bias, device, dtype, fp8, allocator))
        reader.load_into(model, device, lambda key: torch.float32 if any(map(key.count, FLOAT32_MODULES)) else dtype)
        model.rope.to(device, torch.float32)
        return Denoiser(model)

    def _should_keep_fp8(self, name: str, device: torch.device) -> bool:
        return self.reader.is_fp8(name) and device.type != "mps"

    def _build_model(self) -> nn.Module:
        shapes = self.reader.shapes
        dim, channels = shapes["patch_embedding.weight"][:2]
        stored_config = json.loads(self.reader.metadata.get("config", "{}")).get("transformer", {})
        heads = stored_config.get("num_heads", dim // 128)  # as ComfyUI reads it
        return WanTransformer3DModel(
            num_attention_heads=heads,
            attention_head_dim=dim // heads,
            in_channels=channels,
            out_channels=shapes["proj_out.weight"][0] // 4,
            text_dim=shapes["condition_embedder.text_embedder.linear_1.weight"][1],
            ffn_dim=shapes["blocks.0.ffn.net.2.weight"][1],
            num_layers=self.reader.count_keys(r"blocks\.\d+\.scale_shift_table"),
        )
