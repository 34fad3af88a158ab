"""`override_attribute` leaves its target exactly as it was."""

import pytest
from torch import nn

from comfyui_viper.nodes.host.attributes import override_attribute


@pytest.mark.parametrize("name", ["0", "forward", "training"], ids=["submodule", "method", "instance attribute"])
def test_attribute_is_restored_after_error(name):
    model, replacement = nn.Sequential(nn.ReLU()), nn.Identity() if name == "0" else print
    original, original_names = getattr(model, name), set(vars(model))
    with pytest.raises(InterruptedError), override_attribute(model, name, replacement):
        assert getattr(model, name) is replacement
        raise InterruptedError
    assert getattr(model, name) == original
    assert set(vars(model)) == original_names


def test_missing_attribute_is_rejected():
    with pytest.raises(AttributeError, match="missing"), override_attribute(nn.ReLU(), "missing", True):
        pass
