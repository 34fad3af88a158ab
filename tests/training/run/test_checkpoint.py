"""Checkpoints, adapters, LoRAs and physics files that earlier revisions wrote.

Each directory in tests/data/releases has the results of `run_miniature` with one step, at the commit that it is named
after. Its physics.safetensors is `viper encode` of group0/0.mp4 with that adapter.
"""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from comfyui_viper.demo.loader import MiniatureLoader
from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.physics.adapter import Adapter
from comfyui_viper.models.physics.tokens import PhysicsTokens
from comfyui_viper.models.wan.config import MINIATURE
from comfyui_viper.models.wan.diffusers.generate import check_token_compatibility
from comfyui_viper.models.wan.diffusers.lora import LoraFile
from support.pack import ROOT
from support.training import load_result_tensors, run_training

DATA_DIRECTORY = ROOT / "tests" / "data"
RELEASES = ("b502c8b", "98803be")
DEFAULT_LEARNING_RATES = {"query_lr": None, "connector_lr": None}


@pytest.fixture
def run_miniature(tmp_path, write_test_config):
    """Returns a function that runs or resumes an adapt stage on the miniature, in tmp_path / "run"."""

    def run_steps(steps, **learning_rates):
        tables = {
            "model": {"type": "miniature", "folder": None},
            "adapter": {"queries": 1, "hidden": 4},
            "adapt": {"steps": steps, "rank": 1, **learning_rates},
        }
        return run_training(write_test_config(tmp_path, align=None, transfer=None, **tables))

    (tmp_path / "run").mkdir()
    return run_steps


def read_optimizer_step(output):
    """Returns Adam's highest step count. A parameter group with a zero gradient skips a step."""
    return max(state["step"] for state in torch.load(output / "checkpoint.pt")["optimiser"]["state"].values())


def test_format_1_checkpoint_resumes_and_newer_format_is_rejected(tmp_path, run_miniature):
    stored, path = torch.load(DATA_DIRECTORY / "checkpoint-1.pt"), tmp_path / "run" / "checkpoint.pt"
    torch.save(stored | {"format": 2}, path)
    with pytest.raises(ViperError, match=r"format 2.*Update"):
        run_miniature(1)
    torch.save(stored, path)
    lora = load_file(run_miniature(1) / "lora.safetensors")
    torch.testing.assert_close(lora, stored["loras"][0], atol=0, rtol=0)
    assert read_optimizer_step(run_miniature(2)) == 2


@pytest.mark.parametrize("release", RELEASES)
def test_released_checkpoint_restores_its_weights_and_resumes(tmp_path, run_miniature, release):
    directory = DATA_DIRECTORY / "releases" / release
    expected = {key: tensor for key, tensor in load_result_tensors(directory).items() if not key.startswith("physics")}
    shutil.copy(directory / "checkpoint.pt", tmp_path / "run")
    restored = load_result_tensors(run_miniature(1, **DEFAULT_LEARNING_RATES))
    torch.testing.assert_close(restored, expected, atol=0, rtol=0)
    assert read_optimizer_step(run_miniature(2, **DEFAULT_LEARNING_RATES)) == 2


@pytest.mark.parametrize("release", RELEASES)
def test_released_adapter_lora_and_physics_load_and_match_their_model(release):
    directory, wan = DATA_DIRECTORY / "releases" / release, MiniatureLoader(MINIATURE, torch.device("cpu"))
    adapter = Adapter.load(directory / "adapter-adapt.safetensors")
    physics = PhysicsTokens.load(directory / "physics.safetensors")
    lora = LoraFile(directory / "lora.safetensors", wan.dim, wan.dits[0].num_layers)
    lora.check_expert(MINIATURE, 0)
    check_token_compatibility("physics", physics.made_for, adapter.token_dim, wan, [lora])
    assert physics.made_for == adapter.made_for
    assert physics.tokens.shape == (1, 1, wan.dim)
    assert [required.mark for required in adapter.made_for.loras] == ([] if release == "b502c8b" else [lora.lora_hash])
