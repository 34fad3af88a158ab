"""Measured and legacy defaults for scales and learning rates."""

import numpy as np
import pytest
import torch

from comfyui_viper.models.errors import ViperError
from support.training import run_training

DEFAULT_LEARNING_RATES = {"query_lr": None, "connector_lr": None}


def test_omitted_scales_are_measured_and_explicit_ones_apply(tmp_path, write_test_config):
    def run_first_step(directory, stage, **adapter):
        tables = {"align": None, "adapt": None, "transfer": stage | {"steps": 1}, "adapter": adapter}
        saved = torch.load(run_training(write_test_config(tmp_path / directory, **tables)) / "checkpoint.pt")
        rates = [group["peak_lr"] for group in saved["optimiser"]["param_groups"]]
        return saved["recipe"], rates, saved["adapter"]["query_tokens"].std(), saved["adapter"]["connector.net.5.bias"]

    resume_config, rates, query_std, bias = run_first_step("measured", DEFAULT_LEARNING_RATES)
    queries, tokens = resume_config["measured.queries"], resume_config["measured.tokens"]
    assert query_std == pytest.approx(queries, rel=0.2)
    assert 0.1 * tokens < bias.square().mean().sqrt() <= tokens
    assert rates == pytest.approx(np.array([0.01 * queries, 0.05 / 128, 0.05 / 128 * tokens]) * 2**0.5)
    _, rates, query_std, bias = run_first_step("stated", {"query_lr": 0.003, "connector_lr": 0.0}, query_std=40)
    assert rates == [0.003, 0]
    assert query_std == pytest.approx(40, rel=0.2)
    assert not bias.any()


@pytest.mark.slow
def test_legacy_checkpoint_resumes_with_legacy_defaults(tmp_path, write_test_config):
    legacy_rates = {"query_lr": 1e-4, "connector_lr": 1e-4}
    legacy_tables = {"train": {"shift": 5, "experts": "both"}, "adapter": {"query_std": 0.02}, "align": None}
    path = (
        run_training(write_test_config(tmp_path, transfer=legacy_rates, adapt=None, **legacy_tables)) / "checkpoint.pt"
    )
    saved = torch.load(path)
    resume_config = {
        key: value for key, value in saved["recipe"].items() if "measured" not in key and "experts" not in key
    }
    torch.save(saved | {"recipe": resume_config}, path)
    with pytest.raises(ViperError, match="other settings"):
        run_training(
            write_test_config(tmp_path, align=None, transfer=DEFAULT_LEARNING_RATES, train={"experts": "high_noise"})
        )
    resumed = run_training(
        write_test_config(tmp_path, align=None, transfer=DEFAULT_LEARNING_RATES, adapt=DEFAULT_LEARNING_RATES)
    )
    uninterrupted = run_training(
        write_test_config(tmp_path / "unbroken", transfer=legacy_rates, adapt=legacy_rates, **legacy_tables)
    )
    for name in ("adapter-adapt", "lora-high_noise", "lora-low_noise"):
        assert (resumed / f"{name}.safetensors").read_bytes() == (uninterrupted / f"{name}.safetensors").read_bytes()
