"""A simulated GPU under ComfyUI's real model manager, and a tracker of tensor memory."""

import weakref
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import comfy.model_management as mm
import comfy.ops
import torch
from comfy.model_patcher import ModelPatcher
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GIB = 2**30
DEVICE = torch.device("cpu:1")


class PlaceholderLayer(torch.nn.Module, comfy.ops.CastWeightBiasOp):
    """A layer that ComfyUI counts as `size` bytes, and that takes no memory."""

    weight = bias = None

    def __init__(self, size):
        super().__init__()
        self.size = size

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        destination[prefix + "placeholder"] = torch.empty(self.size, dtype=torch.uint8, device="meta")


def create_placeholder_model(size, layer_count=400):
    return ModelPatcher(
        torch.nn.Sequential(*(PlaceholderLayer(int(size / layer_count)) for _ in range(layer_count))),
        DEVICE,
        torch.device("cpu"),
    )


@contextmanager
def simulate_gpu(capacity, gpu_device=DEVICE):
    """Presents `gpu_device` as a GPU with `capacity` bytes, less the weights that ComfyUI has loaded onto it."""
    mm.unload_all_models()
    patchers = weakref.WeakSet()
    real_load = ModelPatcher.load

    def load_and_record(patcher, *args, **kwargs):
        patchers.add(patcher)
        return real_load(patcher, *args, **kwargs)

    def get_free_memory(device=None, torch_free_too=False):
        free_bytes = capacity - sum(patcher.loaded_size() for patcher in patchers if patcher.load_device == gpu_device)
        return (free_bytes, 0) if torch_free_too else free_bytes

    with ExitStack() as stack:
        stack.enter_context(patch.object(ModelPatcher, "load", load_and_record))
        for name, value in {
            "get_free_memory": get_free_memory,
            "get_torch_device": lambda: gpu_device,
            "get_all_torch_devices": lambda *_, **__: [gpu_device],
            "is_device_cpu": lambda device: device == torch.device("cpu"),
            "vram_state": mm.VRAMState.NORMAL_VRAM,
        }.items():
            stack.enter_context(patch.object(mm, name, value))
        stack.callback(mm.unload_all_models)
        yield get_free_memory


class TensorMemoryTracker(TorchDispatchMode):
    """Tracks the peak bytes of the tensors allocated inside the block, which on a GPU would be device memory."""

    def __init__(self):
        super().__init__()
        self.live_bytes = self.peak = 0
        self.allocated_types = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        input_storage_ids = {
            id(t.untyped_storage()) for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)
        }
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and id(storage := tensor.untyped_storage()) not in input_storage_ids:
                self.allocated_types.add((tensor.device.type, tensor.dtype))
                self.live_bytes += storage.nbytes()
                self.peak = max(self.peak, self.live_bytes)
                weakref.finalize(storage, self._record_free, storage.nbytes())
        return result

    def _record_free(self, size):
        self.live_bytes -= size


def force_weight_copies(copy=True):
    """Makes each cast layer copy its weights, as it does when they are on another device."""
    real_cast_to = mm.cast_to
    return patch.object(mm, "cast_to", lambda *args, **kwargs: real_cast_to(*args, **{**kwargs, "copy": copy}))
