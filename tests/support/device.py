"""A second device that computes on the CPU and, as a GPU does, rejects operands that are on another device.

Pass the `strict_device` fixture as the device. It does not simulate kernels, pinned memory or memory limits.
An exception inside a backward on it aborts the process, with the Python stack printed.
"""

from contextlib import contextmanager
from functools import cache

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

DEVICE_TYPE = "strict"
aten = torch.ops.aten
CROSS_DEVICE_OPS = (aten.copy_.default, aten._to_copy.default)
INDEXING_OPS = (aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default)


class StrictTensor(torch.Tensor):
    @staticmethod
    def __new__(cls, cpu_tensor):
        layout = {
            "strides": cpu_tensor.stride(),
            "storage_offset": cpu_tensor.storage_offset(),
            "dtype": cpu_tensor.dtype,
        }
        tensor = torch.Tensor._make_wrapper_subclass(cls, cpu_tensor.shape, device=f"{DEVICE_TYPE}:0", **layout)
        tensor.cpu_tensor = cpu_tensor
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        if set(types) != {cls}:  # a quantised weight unwraps itself first
            return NotImplemented
        return _dispatch_on_cpu(operator, *args, **kwargs or {})

    def tolist(self):
        return self.cpu_tensor.tolist()

    def __reduce_ex__(self, protocol):
        return self.cpu_tensor.__reduce_ex__(protocol)

    def __repr__(self):
        return f"StrictTensor({self.cpu_tensor})"


def _dispatch_on_cpu(operator, *args, **kwargs):
    if (
        composed := operator.decompose(*args, **kwargs)
    ) is not NotImplemented:  # inference mode does not decompose these
        return composed
    # As on CUDA, copies may cross, and scalars and the indices into a tensor on the device may be on the CPU.
    checked = (
        () if operator in CROSS_DEVICE_OPS else (args[0], args[2:]) if operator in INDEXING_OPS else (args, kwargs)
    )
    if any(torch.is_tensor(leaf) and leaf.is_cpu and leaf.ndim for leaf in tree_leaves(checked)):
        raise RuntimeError(f"{operator} was given tensors on both {DEVICE_TYPE} and cpu")
    if (generator := kwargs.get("generator")) and generator.device.type != DEVICE_TYPE:
        raise RuntimeError(f"{operator} was given a generator on cpu for a tensor on {DEVICE_TYPE}")
    stays_on_device = (kwargs.get("device") or torch.device(DEVICE_TYPE)).type == DEVICE_TYPE
    cpu_args, cpu_kwargs = tree_map_only(StrictTensor, lambda tensor: tensor.cpu_tensor, (args, kwargs))
    if stays_on_device and "device" in kwargs:
        cpu_kwargs["device"] = torch.device("cpu")
    result = operator(*cpu_args, **cpu_kwargs)
    if not stays_on_device:
        return result
    with torch.inference_mode(args[0].is_inference() if operator.is_view else torch.is_inference_mode_enabled()):
        return return_and_correct_aliasing(operator, args, kwargs, tree_map_only(torch.Tensor, StrictTensor, result))


def _copy_from(source, target, non_blocking=False):
    target.cpu_tensor.copy_(source)
    return target


@cache
def _register_backend():
    """PyTorch cannot undo this, so the tests that use the device run last."""
    _setup_privateuseone_for_python_backend(DEVICE_TYPE)
    getattr(torch, DEVICE_TYPE).get_amp_supported_dtype = lambda: [torch.bfloat16]  # gradient checkpointing calls this
    factories, copies = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    factories.fallback(_dispatch_on_cpu, "PrivateUse1")
    copies.impl("_copy_from", _copy_from, "PrivateUse1")  # `torch.tensor` copies with subclass dispatch disabled
    return factories, copies


@contextmanager
def strict_device():
    _register_backend()
    previous_setting = torch.__future__.get_overwrite_module_params_on_conversion()
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # assigning to `.data` would lose `cpu_tensor`
    try:
        with torch.autograd.set_multithreading_enabled(False):
            yield torch.device(DEVICE_TYPE, 0)
    finally:
        torch.__future__.set_overwrite_module_params_on_conversion(previous_setting)
