"""Estimates of a run's memory, disk space, FLOPs and duration."""

import logging
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from comfyui_viper.models.wan.config import A14B, TI2V
from comfyui_viper.models.wan.diffusers.dit import DitFile
from comfyui_viper.training.data import references
from comfyui_viper.training.loop import TrainingLoop
from comfyui_viper.training.run import reporter
from support.profiler import profile_training_step, write_sparse_dit_file
from support.training import prepare_test_run, run_training


def test_check_logs_resources_and_first_steps_log_duration(tmp_path, write_test_config, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("viper"), "propagate", True)
    caplog.set_level(logging.INFO, "viper")
    config = write_test_config(tmp_path, align=None, transfer={"steps": 7}, train={"save_every": 100})
    run_training(config, check_only=True)
    assert all(word in caplog.text for word in ("VRAM", "RAM", "Disk", "FLOP"))
    assert "hours" not in caplog.text
    written = sum(file.stat().st_size for file in run_training(config).rglob("*"))
    assert caplog.text.count("the rest of the run takes about") == 1
    assert written < prepare_test_run(config).estimator.estimate_disk_bytes() < 2 * written


@pytest.mark.parametrize("cache_gb", [8, 1e-9], ids=["all cached", "none cached"])
def test_duration_estimate_matches_simulated_clock(tmp_path, write_test_config, caplog, monkeypatch, cache_gb):
    """On a simulated clock, where a step takes 1 hour and a reference's prefill takes 5."""
    clock, step_end_times = SimpleNamespace(seconds=0.0), []
    build_prompt, update = references.build_encoder_prompt, TrainingLoop._update_parameters

    def prefill_with_delay(*args):
        clock.seconds += 5 * 3600
        return build_prompt(*args)

    def update_with_delay(*args):
        clock.seconds += 3600
        step_end_times.append(clock.seconds)
        update(*args)

    monkeypatch.setattr(references, "build_encoder_prompt", prefill_with_delay)
    monkeypatch.setattr(TrainingLoop, "_update_parameters", update_with_delay)
    for module in (references, reporter):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(logging.getLogger("viper"), "propagate", True)
    caplog.set_level(logging.INFO, "viper")
    stages = {"align": {"steps": 30, "looks": 4}, "transfer": {"steps": 10}, "adapt": None}
    settings = {"adapter": {"cache_gb": cache_gb, "standardise": False}, "train": {"batch_size": 1, "save_every": 100}}
    run_training(write_test_config(tmp_path, **stages, **settings))
    forecast_hours = float(re.search(r"takes about ([\d.]+) hours", caplog.text)[1])
    assert forecast_hours == pytest.approx((clock.seconds - step_end_times[5]) / 3600, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("wan_config", [A14B, TI2V], ids=lambda wan_config: wan_config.name)
def test_estimate_matches_profile_at_full_hidden_size(tmp_path, write_test_config, wan_config):
    estimator = prepare_test_run(
        write_test_config(tmp_path, wan_config.name, model={"precision": "bf16"}, adapter={"queries": 64})
    ).estimator
    estimator.wan.dits[0] = DitFile(
        write_sparse_dit_file(tmp_path / "dit.safetensors", wan_config, 2), "dit", wan_config
    )
    estimator, tokens = replace(estimator), 13 * 384 * 640 // wan_config.pixels_per_token**2
    peak, flops, lora = profile_training_step(wan_config, 49, (384, 640), 2, num_layers=2)
    assert peak <= estimator.estimate_activation_bytes(tokens) < 1.1 * peak
    assert estimator.estimate_dit_flops(tokens) == pytest.approx(flops, rel=0.15)
    assert estimator._count_lora_parameters() == lora
