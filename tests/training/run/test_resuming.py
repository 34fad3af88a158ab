"""Resuming after the data changes or the run is interrupted."""

import json
import shutil
import signal
import sys

import pytest
import torch

from comfyui_viper.models.errors import ViperError
from comfyui_viper.training.tokens import AdapterTokenSource
from support.clips import render_ball_frame, write_bouncing_ball, write_clip
from support.training import load_result_tensors, prepare_test_run, run_training


@pytest.fixture
def clips(tmp_path, grouped_clips):
    return shutil.copytree(grouped_clips, tmp_path / "clips")


@pytest.fixture
def write_align_config(tmp_path, write_test_config, clips):
    """Returns a function that writes a config with one stage, which is saved only at its end."""

    def write_config(steps, directory=tmp_path, path=clips, **adapter):
        tables = {"data": {"path": path}, "train": {"save_every": 100}, "adapter": adapter | {"cache_gb": 0}}
        return write_test_config(directory, align={"steps": steps}, transfer=None, adapt=None, **tables)

    return write_config


def add_clip(path, gravity=20):
    write_bouncing_ball(path, seconds=0.5, size=(32, 32), gravity=gravity).with_suffix(".txt").write_text("A ball")


def list_validation_clips(config):
    return [example.video for example in prepare_test_run(config).validation]


def read_saved_step(directory):
    return torch.load(directory / "run" / "checkpoint.pt")["step"]


def assert_resume_matches_uninterrupted_run(write_align_config, directory):
    uninterrupted = load_result_tensors(run_training(write_align_config(4, directory / "unbroken")))
    torch.testing.assert_close(load_result_tensors(run_training(write_align_config(4))), uninterrupted, atol=0, rtol=0)


def test_validation_split_is_stable_when_clips_are_added(tmp_path, write_align_config, clips):
    output, before = run_training(write_align_config(1)), list_validation_clips(write_align_config(1))
    for index in range(2):
        add_clip(clips / "group0" / f"00{index}.mp4", 20 + index)
    assert list_validation_clips(write_align_config(2, tmp_path / "fresh")) != before
    assert list_validation_clips(write_align_config(2)) == before
    assert (
        list_validation_clips(write_align_config(2, tmp_path / "next", start_from=output / "adapter-align.safetensors"))
        == before
    )
    (output / "split.json").unlink()
    assert list_validation_clips(write_align_config(2)) == before


@pytest.mark.parametrize("has_split_file", [True, False])
def test_finished_run_rejects_new_data_until_steps_are_raised(tmp_path, write_align_config, clips, has_split_file):
    output, other = run_training(write_align_config(1)), tmp_path / "other"
    run_training(write_align_config(1, path=shutil.copytree(clips, tmp_path / "moved")))
    if not has_split_file:
        (output / "split.json").unlink()
    other.mkdir()
    for gravity in (20, 25):
        add_clip(other / f"{gravity}.mp4", gravity)
    add_clip(clips / "added.mp4")
    for path in (other, clips):
        with pytest.raises(ViperError, match=r"finished on other data.*Raise align.steps"):
            run_training(write_align_config(1, path=path))
    run_training(write_align_config(2, path=other))
    assert read_saved_step(tmp_path) == 2


def test_resumed_run_accepts_static_clip_already_used(tmp_path, write_align_config, clips, monkeypatch):
    write_clip(clips / "still.mp4", [render_ball_frame(0)] * 12).with_suffix(".txt").write_text("A ball")
    with monkeypatch.context() as patch:
        patch.setattr("comfyui_viper.training.data.checks.find_static_clips", lambda *_: [])
        (run_training(write_align_config(1)) / "split.json").unlink()
    with pytest.raises(ViperError, match="Nothing moves"):
        run_training(write_align_config(2), check_only=True)
    assert json.loads((run_training(write_align_config(2)) / "split.json").read_text())["data"]
    assert read_saved_step(tmp_path) == 2


@pytest.mark.parametrize(
    ("signal_number", "method", "call_index", "expected_step"),
    [(signal.SIGINT, "compute_tokens", 3, 2), (signal.SIGTERM, "end_step", 3, 3)],
)
def test_signal_during_step_or_update_saves_last_completed_step(
    tmp_path, write_align_config, monkeypatch, signal_number, method, call_index, expected_step
):
    original, calls = getattr(AdapterTokenSource, method), []

    def call_with_signal(*args):
        calls.append(args)
        if len(calls) == call_index:
            signal.raise_signal(signal_number)
        return original(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(AdapterTokenSource, method, call_with_signal)
        run_training(write_align_config(4))
    assert read_saved_step(tmp_path) == expected_step
    assert_resume_matches_uninterrupted_run(write_align_config, tmp_path)


def test_missing_clip_saves_last_completed_step(tmp_path, write_align_config, clips):
    with pytest.raises(ViperError, match="There is no video file"):
        run_training(
            write_align_config(4), lambda *event: event[:2] == ("align", 2) and clips.rename(tmp_path / "away")
        )
    assert read_saved_step(tmp_path) == 2
    (tmp_path / "away").rename(clips)
    assert_resume_matches_uninterrupted_run(write_align_config, tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    ("failing_stage", "max_file_bytes"),
    [("Checking the clips", 0), ("Encoding the clips", 0), ("align", 0), ("align", 20_000)],
)
def test_full_disk_raises_clear_error(tmp_path, write_align_config, failing_stage, max_file_bytes):
    import resource

    config, limits = write_align_config(4), resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit_file_size(stage, *_):
        if stage == failing_stage:
            resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))

    with pytest.raises(ViperError, match=r"no space to write.*Free some space"):
        try:
            run_training(config, limit_file_size)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "run").rglob("*.partial"))


def test_feature_noise_changes_weights_and_is_reproduced_on_resume(tmp_path, write_test_config, monkeypatch):
    def write_noise_config(name, noise):
        return write_test_config(
            tmp_path / name, align={"steps": 4}, transfer=None, adapt=None, train={"feature_noise": noise}
        )

    def end_step_with_signal(source, item_count):
        original(source, item_count)
        if source.completed_steps == 3:
            signal.raise_signal(signal.SIGINT)

    original = AdapterTokenSource.end_step
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(AdapterTokenSource, "end_step", end_step_with_signal)
        run_training(write_noise_config("broken", 1))
    with pytest.raises(ViperError, match="feature_noise was 1"):
        run_training(write_noise_config("broken", 0))
    resumed, uninterrupted, noiseless = (
        load_result_tensors(run_training(write_noise_config(*run)))
        for run in (("broken", 1), ("whole", 1), ("plain", 0))
    )
    torch.testing.assert_close(resumed, uninterrupted, atol=0, rtol=0)
    assert not torch.equal(uninterrupted["adapter-align query_tokens"], noiseless["adapter-align query_tokens"])
