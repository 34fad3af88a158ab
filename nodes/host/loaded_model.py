"""The entry of one of the pack's models in ComfyUI's list of loaded models.

ComfyUI has no API for a model that is evicted first, or that Unload Models also frees from RAM. So this module
subclasses the internal `LoadedModel`, and appends to `current_loaded_models` itself.
"""

import weakref
from typing import Protocol

import comfy.model_management as mm
import torch
from comfy.model_patcher import ModelPatcher

from .prompt_queue import get_running_prompts
from .system_memory import is_ram_low, trim_heap

UNLOAD_ALL_BYTES = 1e20
"""Unload Models requests about 1e30 bytes from each model. A sampler requests only its shortfall."""


class ModelOwner(Protocol):
    output_count: int

    def release_model(self) -> object:
        """Drops the owner's references to the model, and returns an object that still holds it."""


def register_loaded_model(patcher: ModelPatcher, owner: ModelOwner) -> None:
    mm.current_loaded_models.append(PriorityLoadedModel(patcher, owner))


class PriorityLoadedModel(mm.LoadedModel):
    """Is evicted from VRAM first, and stays listed while the model is in RAM so that Unload Models can free it."""

    def __init__(self, patcher: ModelPatcher, owner: ModelOwner) -> None:
        super().__init__(patcher)
        self.device = mm.get_torch_device()  # also for a model on the CPU, because Unload Models visits only the GPUs
        self.owner = weakref.ref(owner)
        self.released_model: object = None
        self.real_model = weakref.ref(patcher.model)
        self.model_finalizer = weakref.finalize(patcher.model, mm.cleanup_models)
        self.model_finalizer.atexit = False

    def model_offloaded_memory(self) -> float:
        # ComfyUI evicts the most offloaded model first, which would otherwise be a partially loaded DiT.
        return UNLOAD_ALL_BYTES

    def model_memory_required(self, device: torch.device) -> int:
        return int(super().model_offloaded_memory())

    def model_unload(self, memory_to_free: float | None = None, unpatch_weights: bool = True) -> bool:
        owner = self.owner()
        # The output cache cannot free a model that no output refers to, such as the captioner, so it is freed here.
        should_free_ram = owner is not None and not owner.output_count and is_ram_low()
        if memory_to_free is not None and not should_free_ram and not _is_unload_models_request(memory_to_free):
            if self.model.loaded_size():
                self.model.detach()
                mm.soft_empty_cache()
            return False
        super().model_unload()
        if owner:
            # ComfyUI is still iterating over its list, so the weights are freed when it discards this entry.
            self.released_model = owner.release_model()
        return True

    def __del__(self) -> None:
        super().__del__()
        if self.released_model is not None:
            self.released_model = None
            trim_heap()


def _is_unload_models_request(memory_to_free: float) -> bool:
    """`--disable-smart-memory` also requests all memory before each load and after each job, but only for VRAM."""
    if not mm.DISABLE_SMART_MEMORY:
        return memory_to_free >= UNLOAD_ALL_BYTES
    return get_running_prompts() == []
