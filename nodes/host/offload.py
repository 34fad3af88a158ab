"""Puts the pack's models under ComfyUI's model management, with the lowest priority for VRAM."""

import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, ClassVar

import comfy.model_management as mm
import torch
from comfy.cli_args import args
from comfy.model_patcher import ModelPatcher
from torch import nn

from ...models.devices import select_compute_dtype
from ...models.files import compute_directory_fingerprint
from .loaded_model import register_loaded_model
from .prompt_queue import is_running_job_without
from .system_memory import is_ram_low, trim_heap

WEIGHT_MEMORY_MARGIN = 1.1
"""The factor that `load_models_gpu` applies to a model's size when it frees memory."""


def select_device_dtype(device: torch.device, stored_dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if args.force_fp32 or args.fp32_text_enc else select_compute_dtype(device, stored_dtype)


class ManagedModel[Model]:
    """A model that loads on first use, leaves the GPU when another needs the memory, and is freed by Unload Models."""

    _instances: ClassVar[weakref.WeakValueDictionary[Hashable, "ManagedModel[Any]"]] = weakref.WeakValueDictionary()
    # ComfyUI drops a loader's old output before it reruns the loader, so the latest model of each kind is held here.
    _latest_by_kind: ClassVar[dict[str, "ManagedModel[Any]"]] = {}

    def __init__(self, kind: str, load_model: Callable[[], tuple[Model, nn.Module]], device: torch.device) -> None:
        self.kind = kind
        self.device = device
        self.prefix_cache: Any = None
        """A cached prefill, which is freed together with the model."""
        self.output_count = 0
        """The number of node outputs that refer to the model. ComfyUI's cache frees the model by evicting those."""
        self._load_model = load_model
        self._loaded: tuple[Model, ModelPatcher] | None = None

    @classmethod
    def get_or_create(
        cls,
        kind: str,
        directory: Path,
        load_model: Callable[[], tuple[Model, nn.Module]],
        device: torch.device,
        variant: Hashable = None,
    ) -> "ManagedModel[Model]":
        """Returns the shared instance for `directory`'s current files, `device` and `variant`.

        `load_model` returns the model, and the module that holds its movable weights.
        """
        key = (directory.resolve(), compute_directory_fingerprint(directory), device, variant)
        return cls._instances.setdefault(key, cls(kind, load_model, device))

    @property
    def model(self) -> Model:
        """The model, loaded into RAM if necessary. Its weights are not moved."""
        return self._ensure_loaded()[0]

    def list_weights(self) -> list[torch.Tensor]:
        """Returns the movable weights, or an empty list if the model is not loaded."""
        return list(self._loaded[1].model.state_dict().values()) if self._loaded else []

    def remove_output(self, loader_type: str) -> None:
        """Frees the model with its last output, unless RAM suffices and the running job may request it again.

        `loader_type` is the id of the node that creates such outputs.
        """
        self.output_count -= 1
        if self._loaded and not self.output_count and (is_ram_low() or is_running_job_without(loader_type)):
            self.release_model()
            trim_heap()

    def fits_in_free_memory(self, working_memory: int) -> bool:
        """Whether `load_to_device(working_memory)` would evict nothing, by ComfyUI's own margins."""
        patcher = self._ensure_loaded()[1]
        weight_bytes = (patcher.model_size() - patcher.loaded_size()) * WEIGHT_MEMORY_MARGIN
        reserved_bytes = max(mm.minimum_inference_memory(), working_memory + mm.extra_reserved_memory())
        return bool(weight_bytes + reserved_bytes <= mm.get_free_memory(self.device))

    def load_to_device(self, working_memory: int, force_full_load: bool = False) -> None:
        """Moves the weights to the device and reserves `working_memory` bytes, evicting other models if necessary.

        Without `force_full_load`, weights that still do not fit are streamed, so their layers must be casting layers.
        """
        patcher = self._ensure_loaded()[1]
        if mm.is_device_cpu(self.device):
            return
        try:
            mm.load_models_gpu([patcher], memory_required=working_memory, force_full_load=force_full_load)
        except BaseException:
            self.release_model()  # a failed load removes the model from ComfyUI's list, so nothing else could free it
            raise

    def prepare_streaming(self, working_memory: int) -> None:
        """Frees only the shortfall of `working_memory` bytes. No weights move, so the layers must be casting layers."""
        self._ensure_loaded()
        if not mm.is_device_cpu(self.device):
            mm.free_memory(working_memory + mm.extra_reserved_memory(), self.device)

    def release_model(self) -> object:
        """Drops the model and its prefix cache. The returned object holds the weights until it is discarded."""
        loaded, self._loaded, self.prefix_cache = self._loaded, None, None
        if self._latest_by_kind.get(self.kind) is self:
            del self._latest_by_kind[self.kind]
        return loaded

    def _ensure_loaded(self) -> tuple[Model, ModelPatcher]:
        self._latest_by_kind[self.kind] = self
        if self._loaded is None:
            model, weights = self._load_model()
            # Not CoreModelPatcher: a dynamic model takes pages from the DiT on demand, which rules out streaming.
            patcher = ModelPatcher(ViperWeights(weights), self.device, torch.device("cpu"))
            self._loaded = model, patcher
            register_loaded_model(patcher, self)
        return self._loaded


class ViperWeights(nn.Module):
    """Gives the patcher a module with a settable `device`, and ComfyUI's log a class name."""

    def __init__(self, weights: nn.Module) -> None:
        super().__init__()
        self.weights = weights
