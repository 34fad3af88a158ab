"""A run's evaluations, best adapter, sample videos and TensorBoard scalars."""

import json
import math
import shutil
import tomllib

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from comfyui_viper.cli import main
from comfyui_viper.models import video
from comfyui_viper.models.physics.adapter import Adapter
from comfyui_viper.models.physics.tokens import PhysicsTokens
from comfyui_viper.training.run import samples
from comfyui_viper.training.run.validation import ValidationResult
from support.compare import compute_relative_error
from support.pack import COMFYUI
from support.server import create_node, start_server
from support.training import run_training, write_comfyui, write_config


def read_scalars(output, stage, name):
    return {point.step: point.value for point in EventAccumulator(str(output / "logs" / stage)).Reload().Scalars(name)}


def test_validation_result_has_paired_t_interval():
    matched, noise = np.random.default_rng(0).uniform(1, 9, 12), np.random.default_rng(1).normal(0, 0.1, 12)
    for gain, expected_prefix in ((0.1, "the adapter reads"), (0.0, "no sign yet"), (-0.3, "no sign yet")):
        result = ValidationResult.from_loss_pairs(np.stack([matched, matched + gain + noise], 1).tolist())
        low, high = stats.ttest_rel(matched + gain + noise, matched).confidence_interval()
        assert (result.gap - result.margin, result.gap + result.margin) == pytest.approx((low, high))
        assert result.format_summary().startswith(expected_prefix)
    single = ValidationResult.from_loss_pairs([[1, 2]])
    assert math.isinf(single.margin)
    assert single.format_summary().startswith("no verdict")


def test_best_adapter_is_kept_across_worse_evaluations_and_restart(tmp_path, write_test_config):
    def write_run_config(**adapt):
        return write_test_config(tmp_path, align=None, train={"evaluate_every": 1}, transfer={"steps": 3}, **adapt)

    output = run_training(write_run_config(adapt=None))
    losses, best = (
        read_scalars(output, "transfer", "held_out/right"),
        json.loads((output / "best" / "best.json").read_text()),
    )
    assert (best["stage"], best["step"]) == ("transfer", min(losses, key=losses.get))
    best_bytes = (output / "best" / "adapter.safetensors").read_bytes()
    (output / "best" / "best.json").write_text(
        json.dumps(best | {"loss": best["loss"] / 2})
    )  # lower than one step can reach
    run_training(write_run_config(adapt={"steps": 1}))
    assert read_scalars(output, "adapt", "held_out/right")[1] > best["loss"] / 2
    assert (output / "best" / "adapter.safetensors").read_bytes() == best_bytes
    assert not list(output.glob("best/lora*"))


@pytest.mark.slow
def test_comparison_video_shows_sample_and_baseline_without_tokens_or_lora(tmp_path, write_test_config):
    def read_frames(output, directory):
        (path,) = output.glob(f"samples/{directory}/*.mp4")
        return video.sample_clip(path, 99, lambda *size: size).frames.float()

    common = {"align": None, "train": {"samples": 1}, "data": {"max_pixels": 32 * 64}}
    before = run_training(write_test_config(tmp_path / "before", adapt=None, **common))
    after = run_training(write_test_config(tmp_path / "after", transfer=None, adapt={"lora_lr": 0.05}, **common))
    assert torch.equal(read_frames(before, "plain"), read_frames(after, "plain"))
    panels = read_frames(after, "compared")[:, samples.LABEL_HEIGHT :].chunk(3, 2)
    pooled = [
        torch.nn.functional.adaptive_avg_pool2d(frames.permute(0, 3, 1, 2), 4)
        for frames in (*panels[1:], read_frames(after, "plain"), read_frames(after, "."))
    ]
    assert (pooled[0] - pooled[2]).abs().mean() < 0.5 * (pooled[0] - pooled[3]).abs().mean()
    assert (pooled[1] - pooled[3]).abs().mean() < 0.5 * (pooled[1] - pooled[2]).abs().mean()


def test_documented_commands_produce_physics_tokens_from_empty_directory(
    tmp_path, viper, wan_directories, tiny_qwen, sam_directory, renderer, grouped_clips
):
    """The documented commands and the A14B template, with small models, clips and step counts."""
    options = ["--pairs", 5, "--events", "bounce", "--pixels", 128 * 96, "--jobs", 1]
    process = viper("simulate", tmp_path / "clips" / "simulated", *options)
    assert process.returncode == 0, process.stderr
    (tmp_path / "clips" / "mine").symlink_to(grouped_clips / "group0")
    models = write_comfyui(tmp_path / "ComfyUI", wan_directories["i2v-a14b"]) / "models"
    (models / "LLM").mkdir()
    (models / "LLM" / "tiny").symlink_to(tiny_qwen)
    tables = tomllib.loads(viper("train", "--template", "i2v-a14b").stdout)
    tables["adapter"] |= {"mllm": "tiny", "max_pixels": 4096, "frames": 8}
    tables["data"] |= {"max_pixels": 48 * 32, "frames": 9}
    tables["transfer"]["steps"] = tables["adapt"]["steps"] = 2
    process = viper("train", write_config(tmp_path / "a14b.toml", **tables))
    assert process.returncode == 0, process.stderr
    assert "95%, 2 clips" in process.stderr, process.stderr
    assert "Motion similarity" in process.stderr, process.stderr

    output, clip = tmp_path / "runs" / "a14b", next(tmp_path.glob("clips/simulated/*.mp4"))
    adapter, physics = output / "best" / "adapter.safetensors", tmp_path / "physics.safetensors"
    assert (
        main([str(arg) for arg in ("encode", clip, "--adapter", adapter, "--mllm", tiny_qwen, "--out", physics)]) == 0
    )
    assert PhysicsTokens.load(physics).made_for == Adapter.load(adapter).made_for
    assert PhysicsTokens.load(physics).made_for.noise_range == (0.9, 1)
    assert load_file(output / "lora-high_noise.safetensors")
    assert 0 <= read_scalars(output, "adapt", "samples/adapter")[2] <= 1
    if COMFYUI:
        node_tokens = encode_in_comfyui(models.parent, adapter, clip)
        assert compute_relative_error(node_tokens, PhysicsTokens.load(physics).tokens) < 1e-4


def encode_in_comfyui(base, adapter, clip):
    with start_server(base) as server:
        shutil.copy(adapter, base / "models" / "viper")
        shutil.copy(clip, base / "input")
        graph = {
            "encoder": create_node("LoadVIPEREncoder", mllm="tiny", adapter=adapter.name),
            "clip": create_node("LoadVideo", file=clip.name),
            "physics": create_node("EncodePhysics", encoder=("encoder", 0), video=("clip", 0)),
            "save": create_node("SavePhysics", physics=("physics", 0), filename_prefix="physics"),
        }
        server.run(graph)
    return PhysicsTokens.load(next(base.glob("output/physics/*.safetensors"))).tokens
