"""The internals of ComfyUI that `PriorityLoadedModel` relies on. `test_offload.py` tests the resulting behavior."""

import inspect

import comfy.model_management as mm
import pytest

from comfyui_viper.nodes.host.loaded_model import PriorityLoadedModel

OVERRIDDEN_METHODS = [name for name in vars(PriorityLoadedModel) if name.startswith("model_")]


@pytest.mark.parametrize("name", OVERRIDDEN_METHODS)
def test_override_matches_comfyui_signature(name):
    """If ComfyUI renamed a method, its override would silently stop being called."""
    actual, expected = (inspect.signature(getattr(cls, name)) for cls in (PriorityLoadedModel, mm.LoadedModel))
    assert list(actual.parameters) == list(expected.parameters)
