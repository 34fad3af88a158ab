"""Gives functions and classes a module name that does not depend on where the pack is installed.

ComfyUI names a pack's modules after its absolute path. A pickle would store that path, fail to load once ComfyUI has
moved, and not be written at all by `torch.save` if the path is not ASCII.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

MODULE_NAME = "comfyui_viper_host"
"""Users' files store this name, with the names and arguments of the registered functions. None of them may change."""


def register_global[T: Callable[..., Any]](definition: T) -> T:
    definition.__module__ = MODULE_NAME
    setattr(sys.modules.setdefault(MODULE_NAME, ModuleType(MODULE_NAME)), definition.__name__, definition)
    return definition


def register_unpickler[T: Callable[..., Any]](function: T) -> T:
    """Also lets `torch.load` call it under its default `weights_only=True`, so it must only construct objects."""
    torch.serialization.add_safe_globals([register_global(function)])
    return function
