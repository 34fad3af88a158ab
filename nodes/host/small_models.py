"""Loads a model that is small enough to stay whole on the device, under ComfyUI's model management."""

from collections.abc import Callable
from pathlib import Path

import comfy.model_management as mm
import torch
from torch import nn

from .model_directories import ModelDirectories
from .offload import ManagedModel, select_device_dtype


def load_small_model[Model: nn.Module](
    directories: ModelDirectories, name: str, load: Callable[[Path], Model], working_memory: int
) -> Model:
    """Returns the model `name` on the device, where it stays until another model needs the memory."""
    directory, device = directories.resolve_directory(name), mm.get_torch_device()

    def load_weights() -> tuple[Model, Model]:
        model = load(directory).to(select_device_dtype(device, torch.bfloat16))
        return model, model

    managed = ManagedModel.get_or_create(directories.kind, directory, load_weights, device)
    managed.load_to_device(working_memory, force_full_load=True)
    return managed.model
