"""A conditioning with physics survives the `torch.save` and `torch.load` of another pack's nodes."""

import copy
import importlib
import pickle
from dataclasses import replace
from io import BytesIO

import pytest
import torch

import nodes as stock
from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.wan.compatibility import ModelCompatibility, RequiredLora
from support.oracle import apply_physics, make_conditioning, make_raw_embeddings, project_to_physics, run_sampler
from support.wan import load_dit

TEXT = make_conditioning("text")


def serialize_conditioning(conditioning):
    buffer = BytesIO()
    torch.save(conditioning, buffer)
    return buffer.getvalue()


ROUND_TRIPS = {
    "weights only": lambda conditioning: torch.load(BytesIO(serialize_conditioning(conditioning)), weights_only=True),
    "full load": lambda conditioning: torch.load(BytesIO(serialize_conditioning(conditioning)), weights_only=False),
    "pickle": lambda conditioning: pickle.loads(pickle.dumps(conditioning)),
    "deepcopy": copy.deepcopy,
}


@pytest.fixture(scope="module")
def model():
    return load_dit()


@pytest.mark.parametrize("round_trip", ROUND_TRIPS.values(), ids=ROUND_TRIPS)
def test_restored_conditioning_samples_identically(model, round_trip):
    first = replace(
        project_to_physics(model, make_raw_embeddings()), made_for=ModelCompatibility("i2v-a14b", (0.9, 1.0))
    )
    conditioning = apply_physics(
        apply_physics(TEXT, first, 0.7), project_to_physics(model, make_raw_embeddings("other")), 1.0, 0.3, 0.8
    )
    expected, restored = run_sampler(model, conditioning), round_trip(conditioning)
    assert torch.equal(run_sampler(model, restored), expected)
    assert not torch.equal(run_sampler(model, TEXT), expected)
    with pytest.raises(ViperError, match="Put PhysicsConditioning after it"):
        stock.ConditioningConcat().concat(TEXT, restored)
    stock.ConditioningConcat().concat(conditioning, restored)  # the same physics is on both, so none is dropped


def test_restored_conditioning_keeps_required_loras(model):
    made_for = ModelCompatibility("i2v-a14b", (0.0, 1.0), (RequiredLora("high.safetensors", "0f"),))
    physics = replace(project_to_physics(model, make_raw_embeddings()), made_for=made_for, file_name="drop.safetensors")
    with pytest.raises(ViperError, match=r"drop\.safetensors needs the LoRA .* high\.safetensors"):
        run_sampler(model, ROUND_TRIPS["weights only"](apply_physics(TEXT, physics)))


def test_pickle_does_not_depend_on_install_path(model):
    """ComfyUI names the pack's modules after its path, where these tests name them `comfyui_viper`."""
    content = serialize_conditioning(apply_physics(TEXT, project_to_physics(model, make_raw_embeddings())))
    assert b"comfyui_viper." not in content
    assert b"comfyui_viper_host\nrestore_physics_control" in content


def test_stored_names_and_arguments_are_stable():
    """Users' files hold these function names, dictionary keys and argument positions."""
    stored_module, tokens = importlib.import_module("comfyui_viper_host"), torch.ones(1, 2, 128)
    loras = ({"name": "high.safetensors", "mark": "0f"},)
    physics = {
        "tokens": tokens,
        "adapter": "a.safetensors",
        "mllm": "tiny",
        "made_for": {"model_type": "i2v-a14b", "noise_range": (0.9, 1.0), "loras": loras},
        "verdict": "passed",
        "file_name": "drop.safetensors",
    }
    function, (saved_physics, *settings) = stored_module.restore_physics_control(
        physics, False, 0.7, (0.1, 0.8), None
    ).__reduce__()
    assert function is stored_module.restore_physics_control
    assert torch.equal(saved_physics.pop("tokens"), physics.pop("tokens"))
    assert saved_physics == physics
    assert settings == [False, 0.7, (0.1, 0.8), None]
    assert stored_module.restore_tagged_embedding(tokens, ["key"]).tags == {"key"}
