"""Whole training runs on small models: their outputs, determinism and invariance to how a batch is split."""

import os
import shutil
import socket
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from comfyui_viper.models import video
from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.physics.adapter import Adapter
from support.pack import ROOT
from support.training import load_result_tensors, run_training


class SimulatedKill(BaseException):
    pass


@pytest.fixture(scope="module")
def uninterrupted_output(tmp_path_factory, write_test_config):
    return run_training(write_test_config(tmp_path_factory.mktemp("unbroken")))


def assert_same_results(output, expected):
    torch.testing.assert_close(load_result_tensors(output), load_result_tensors(expected), atol=0, rtol=0)


@pytest.fixture(params=["align", "adapt"])
def write_one_step_config(request, write_test_config, uninterrupted_output):
    """Configures one step: from a new adapter, or from a trained one, whose queries also receive a gradient."""

    def write_config(directory, adapter=None, **changes):
        start = (
            {"start_from": uninterrupted_output / "adapter-transfer.safetensors"} if request.param == "adapt" else {}
        )
        stages = dict.fromkeys(["align", "transfer", "adapt"]) | {request.param: {"steps": 1}}
        return write_test_config(directory, adapter=start | (adapter or {}), **stages, **changes)

    return write_config


def read_first_step_state(output):
    """After one step, Adam's first moment is 0.1 x the clipped gradient. TensorBoard has the norm before clipping."""
    saved = torch.load(output / "checkpoint.pt")
    events = EventAccumulator(str(output / "logs" / saved["stage"])).Reload()
    actual = {name: torch.tensor(events.Scalars(name)[0].value) for name in ("train/loss", "train/gradient_norm")}
    actual |= {"offset": saved["offset"], "std": saved["adapter"]["feature_std"]}
    return actual | {index: state["exp_avg"] for index, state in saved["optimiser"]["state"].items()}


def assert_same_gradients(output, expected):
    actual, expected_state = read_first_step_state(output), read_first_step_state(expected)
    assert actual.keys() == expected_state.keys()
    assert sum(bool(tensor.any()) for tensor in expected_state.values()) >= 6
    for name, tensor in expected_state.items():
        assert (actual[name] - tensor).norm() <= 1e-4 * tensor.norm(), name


@pytest.mark.parametrize(
    ("model_name", "loras"), [("i2v-a14b", ["lora-high_noise", "lora-low_noise"]), ("ti2v-5b", ["lora"])]
)
def test_stages_write_adapters_loras_samples_and_scalars(tmp_path, write_test_config, model_name, loras):
    model = {"precision": "bf16", "fp8": True, "offload_blocks": 1}
    tables = {"train": {"samples": 1, "draws": 8, "experts": "both"}, "data": {"max_pixels": 32 * 64}, "transfer": None}
    output = run_training(write_test_config(tmp_path, model_name, model=model, **tables))
    tensors = load_result_tensors(output)
    assert {name.split()[0] for name in tensors} == {"adapter-align", "adapter-adapt", *loras}
    assert all(tensor.any() and tensor.isfinite().all() for tensor in tensors.values())
    assert not torch.equal(tensors["adapter-align query_tokens"], tensors["adapter-adapt query_tokens"])
    assert Adapter.load(output / "adapter-adapt.safetensors").settings.mllm == "tiny"
    assert len(video.sample_clip(output / "samples" / "adapt-000002-0.mp4", 99, lambda *size: size).frames) == 5
    events = EventAccumulator(str(output / "logs" / "adapt")).Reload()
    assert [point.step for point in events.Scalars("train/loss")] == [1, 2]
    assert events.Scalars("held_out/right")[0].value != events.Scalars("held_out/shuffled")[0].value


@pytest.mark.slow
def test_run_killed_at_each_write_resumes_to_same_weights(
    tmp_path, write_test_config, uninterrupted_output, monkeypatch
):
    """Each attempt is killed just before a new file's atomic rename, which covers every gap between two writes."""
    config, replace, written, kill_count = write_test_config(tmp_path), os.replace, set(), 0

    def replace_or_kill(temporary_path, path):
        if path.parent.name == "run" and (content := (path.name, temporary_path.read_bytes()[-50_000:])) not in written:
            written.add(content)
            raise SimulatedKill
        replace(temporary_path, path)

    monkeypatch.setattr(os, "replace", replace_or_kill)
    for _ in range(40):
        try:
            run_training(config)
            break
        except SimulatedKill:
            kill_count += 1
    assert 14 <= kill_count < 40
    assert_same_results(tmp_path / "run", uninterrupted_output)


def test_killed_process_resumes_to_same_weights(tmp_path, write_test_config, viper):
    longer = {"transfer": {"steps": 12}}
    config = write_test_config(tmp_path / "killed", **longer)
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    process = subprocess.Popen([sys.executable, "-m", ROOT.name, "train", config], cwd=ROOT.parent, env=environment)
    while process.poll() is None and not (config.parent / "run" / "adapter-transfer.safetensors").exists():
        time.sleep(0.01)
    process.kill()
    assert process.wait() != 0
    assert not (config.parent / "run" / "adapter-adapt.safetensors").exists()
    assert_same_results(run_training(config), run_training(write_test_config(tmp_path / "unbroken", **longer)))


@pytest.mark.slow
def test_two_processes_match_one_at_same_global_batch_size(tmp_path, write_one_step_config):
    config = write_one_step_config(tmp_path, train={"batch_size": 1})
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes", "2", "--multi_gpu"]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", str(port)]
    command = [*launch, "-m", ROOT.name, "train", config, "--device", "cpu"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    result = subprocess.run(command, cwd=ROOT.parent, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count(" is finished") == 1
    assert_same_gradients(tmp_path / "run", run_training(write_one_step_config(tmp_path / "alone")))


def test_accumulation_checkpointing_and_cache_preserve_gradients(tmp_path, write_one_step_config):
    changes = {"train": {"batch_size": 1, "accumulation": 2}, "adapter": {"cache_gb": 0}}
    model = {"gradient_checkpointing": False, "offload_blocks": 2}
    changed = run_training(write_one_step_config(tmp_path, model=model, **changes))
    assert_same_gradients(changed, run_training(write_one_step_config(tmp_path / "plain")))


def test_step_on_other_device_has_same_gradients(tmp_path, write_one_step_config, strict_device):
    changes = {"model": {"fp8": True, "offload_blocks": 1}, "train": {"samples": 1}, "data": {"max_pixels": 32 * 64}}
    moved = run_training(write_one_step_config(tmp_path, **changes), device=strict_device)
    assert_same_gradients(moved, run_training(write_one_step_config(tmp_path / "cpu", **changes)))


def test_stage_can_be_appended_to_finished_run(tmp_path, write_test_config, uninterrupted_output):
    run_training(write_test_config(tmp_path, adapt=None))
    assert_same_results(run_training(write_test_config(tmp_path)), uninterrupted_output)


def test_conflicting_run_never_overwrites_output(tmp_path, write_test_config, uninterrupted_output):
    shutil.copytree(uninterrupted_output, tmp_path / "run")
    with pytest.raises(ViperError, match=r"adapter.queries was 4 and is now 5; train.seed was 0 and is now 1"):
        run_training(write_test_config(tmp_path, adapter={"queries": 5}, train={"seed": 1}))
    with FileLock(tmp_path / "run" / ".lock"), pytest.raises(ViperError, match="Another run"):
        run_training(write_test_config(tmp_path))
    (tmp_path / "run" / "checkpoint.pt").write_bytes(b"half")
    with pytest.raises(ViperError, match=r"checkpoint.pt is damaged"):
        run_training(write_test_config(tmp_path))
    (tmp_path / "run" / "checkpoint.pt").unlink()
    with pytest.raises(ViperError, match=r"no checkpoint.pt to resume from"):
        run_training(write_test_config(tmp_path))
    assert_same_results(tmp_path / "run", uninterrupted_output)


def test_start_from_initializes_adapter(tmp_path, write_test_config, uninterrupted_output):
    start, zero_rates = uninterrupted_output / "adapter-transfer.safetensors", {"query_lr": 0, "connector_lr": 0}
    with pytest.raises(ViperError, match=r"trained with adapter.queries = 4"):
        run_training(write_test_config(tmp_path, adapter={"start_from": start, "queries": 8}))
    output = run_training(
        write_test_config(tmp_path, adapter={"start_from": start}, align=None, transfer=zero_rates, adapt=None)
    )
    assert torch.equal(Adapter.load(output / start.name).query_tokens, Adapter.load(start).query_tokens)
