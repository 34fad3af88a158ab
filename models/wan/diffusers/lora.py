"""The adapt stage's LoRA, and its file format, which ComfyUI's stock loader reads."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import nn

from ...errors import ViperError
from ...files import open_viper_file, serialize_tensors, write_bytes_atomically
from ..compatibility import ANY_MODEL, HASHED_LAYER, ModelCompatibility, RequiredLora, compute_lora_hash
from ..config import WanConfig
from .checkpoint_reader import CheckpointReader
from .denoiser import Denoiser
from .dit import convert_to_wan_key

HASHED_FACTORS = [f"{HASHED_LAYER}.lora_{factor}.weight" for factor in "AB"]
TARGET_MODULES = r"blocks\.\d+\.(attn[12]\.to_(q|k|v|out\.0)|ffn\.net\.(0\.proj|2))"
TENSORS_PER_BLOCK = 20
"""Two factors for each of a block's ten target modules."""


def add_lora(expert: Denoiser, rank: int, seed: int) -> dict[str, nn.Parameter]:
    """Adds a LoRA of `rank` with zero output to `expert`, and returns its parameters by their keys in the file."""
    model, generator = expert.transformer, torch.Generator().manual_seed(seed)
    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=TARGET_MODULES)
    inject_adapter_in_model(config, model)
    parameters = {}
    for name, layer in list(model.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.cast_input_dtype_enabled = False
        elif ".lora_" in name and isinstance(layer, nn.Linear):
            # Replaced, because peft copies the dtype and device of the frozen weight, which may be fp8 or offloaded.
            weight = torch.zeros(layer.weight.shape)
            if ".lora_A." in name:
                nn.init.kaiming_uniform_(weight, 5**0.5, generator=generator)
            factor = _LoraFactor(weight.to(model.patch_embedding.weight.device))
            model.set_submodule(name, factor)
            parameters[f"diffusion_model.{convert_to_wan_key(name.removesuffix('.default'))}.weight"] = factor.weight
    return parameters


class _LoraFactor(nn.Module):
    """A float32 parameter, cast to the input's dtype. peft's layer would save a float32 copy of each activation."""

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(x, self.weight.to(x.dtype))


@contextmanager
def disable_lora(experts: Iterable[Denoiser]) -> Iterator[None]:
    layers = [layer for expert in experts for layer in expert.modules() if isinstance(layer, LoraLayer)]
    for layer in layers:
        layer.set_scale("default", 0)
    try:
        yield
    finally:
        for layer in layers:
            layer.set_scale("default", 1)


def save_lora(
    parameters: dict[str, nn.Parameter], path: Path, made_for: ModelCompatibility = ANY_MODEL
) -> RequiredLora:
    """Writes the LoRA to `path`, and returns the name and hash by which an adapter requires it."""
    write_bytes_atomically(path, serialize_tensors(parameters, {"made_for": asdict(made_for)}))
    return RequiredLora(path.name, compute_lora_hash(*(parameters[name] for name in HASHED_FACTORS)))


class LoraFile:
    """A LoRA from `viper train`, validated for a DiT of hidden size `dim` with `num_layers` blocks."""

    def __init__(self, path: Path, dim: int, num_layers: int) -> None:
        self.reader = CheckpointReader(path, "The LoRA")
        shapes = self.reader.shapes
        down_shape = shapes.get("diffusion_model.blocks.0.self_attn.q.lora_A.weight", (0, 0))
        has_factors = all(key in shapes for key in HASHED_FACTORS)
        if down_shape[1:] != (dim,) or len(shapes) != TENSORS_PER_BLOCK * num_layers or not has_factors:
            raise self.reader.make_error("was not made by `viper train` for this model")
        self.rank, self.lora_hash = down_shape[0], compute_lora_hash(*map(self.reader.read_tensor, HASHED_FACTORS))
        self.made_for = ANY_MODEL
        if "viper" in self.reader.metadata:
            with open_viper_file(path, "LoRA", len(shapes)) as file:
                self.made_for = ModelCompatibility.from_file(file)

    def check_expert(self, wan_config: WanConfig, expert: int) -> None:
        """Raises unless this LoRA was trained for the expert at index `expert` of `wan_config`."""
        name, (low, high) = self.reader.path.name, self.made_for.noise_range
        self.made_for.check_model(name, wan_config.name)
        if self.made_for.model_type:
            is_wrong_expert = wan_config.select_expert((low + high) / 2) != expert
        else:
            is_wrong_expert = expert == 0 and wan_config.matches_expert_name("low_noise", name)
        if is_wrong_expert:
            raise ViperError(
                f"{name} is not the {wan_config.experts[expert]} expert's LoRA. Name the high-noise one first."
            )

    @torch.no_grad()
    def apply_to(self, expert: Denoiser) -> None:
        for name, parameter in add_lora(expert, self.rank, 0).items():
            if self.reader.shapes.get(name) != parameter.shape:
                raise self.reader.make_error(f"does not fit this model: {name} is missing or has the wrong shape")
            parameter.copy_(self.reader.read_tensor(name))
