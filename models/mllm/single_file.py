"""The single-file Qwen3-VL checkpoints that ComfyUI's templates download. They have no config or tokenizer."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import ViperError
from ..files import open_safetensors
from ..fp8 import FP8, normalize_scale_key

FILE_NAME_PATTERN = re.compile(r"qwen3vl_([248])b_(bf16|fp8_scaled)\.safetensors", re.IGNORECASE)
TEXT_MODEL_PREFIX = "model.language_model."


@dataclass(frozen=True)
class SingleFileCheckpoint:
    path: Path
    model: str
    """The name of the hub model that has these weights."""
    is_fp8: bool

    @classmethod
    def from_path(cls, path: Path) -> "SingleFileCheckpoint | None":
        """Identifies a checkpoint by file name: its content does not distinguish the release from a fine-tune."""
        match = FILE_NAME_PATTERN.fullmatch(path.name)
        return cls(path, f"Qwen3-VL-{match[1]}B-Instruct", match[2].lower() != "bf16") if match else None

    def load_into(self, model: Any) -> Any:
        """Assigns the memory-mapped weights to the meta-device `model`. Its text layers stay in fp8."""
        with open_safetensors(self.path) as file:
            weights = {_convert_to_hub_key(name): file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        for name in [name for name in model.state_dict() if f"{name}_scale" in weights and name in weights]:
            weight, scale = weights[name], weights[f"{name}_scale"].float()
            weights[name] = weight = weight.view(FP8) if weight.dtype == torch.uint8 else weight
            if name.startswith(f"{TEXT_MODEL_PREFIX}layers.") and weight.dtype == FP8 and scale.numel() == 1:
                layer = model.get_submodule(name.removesuffix(".weight"))
                layer.__class__ = ScaledLinear
                layer.register_buffer("weight_scale", scale)
                weights[f"{name}_scale"] = scale
            else:
                weights[name] = (weight.float() * scale).bfloat16()
        if model.config.tie_word_embeddings and f"{TEXT_MODEL_PREFIX}embed_tokens.weight" in weights:
            weights["lm_head.weight"] = weights[f"{TEXT_MODEL_PREFIX}embed_tokens.weight"]

        expected = model.state_dict()
        if invalid_keys := [
            name for name in expected if name not in weights or weights[name].shape != expected[name].shape
        ]:
            raise ViperError(
                f"{self.path} is not {self.model}: {len(invalid_keys)} tensors are missing or have the wrong shape, "
                f"starting with {invalid_keys[0]}. Download it again, or choose another."
            )
        model.requires_grad_(False).load_state_dict({name: weights[name] for name in expected}, assign=True)
        text_model = model.model.language_model
        text_model.rotary_emb = type(text_model.rotary_emb)(text_model.config)  # computed, not stored
        return model


class ScaledLinear(nn.Linear):
    weight_scale: Tensor

    def forward(self, input: Tensor) -> Tensor:
        """Rounds as ComfyUI's fp8 layers do, so that nodes and commands give the same result."""
        return F.linear(input, self.weight.to(input.dtype) * self.weight_scale.to(input.dtype), self.bias)


def _convert_to_hub_key(name: str) -> str:
    name = re.sub(r"^model\.(?=layers|norm|embed_tokens)", TEXT_MODEL_PREFIX, name).replace(
        "model.lm_head.", "lm_head."
    )
    return normalize_scale_key(name)
