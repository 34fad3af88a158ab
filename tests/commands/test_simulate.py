import csv
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from comfyui_viper.models import video
from comfyui_viper.models.errors import ErrorCollector
from comfyui_viper.training.data.dataset import list_examples
from support.commands import run_command
from support.pack import ROOT

pytestmark = pytest.mark.usefixtures("renderer")


SMALL_OPTIONS = ["--pixels", 2048, "--events", "slide", "roll"]


def run_simulate(directory, pair_count, *options):
    return run_command("simulate", directory, "--pairs", pair_count, "--jobs", 1, *SMALL_OPTIONS, *options)


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir() if file.name != ".lock"}


def test_dataset_resumes_extends_and_keeps_user_rows(tmp_path):
    uninterrupted, resumed = tmp_path / "whole", tmp_path / "parts"
    assert run_simulate(uninterrupted, 2) == 0
    assert run_simulate(resumed, 1) == 0
    (resumed / "slide-0-00000-b.mp4").unlink()
    assert run_simulate(resumed, 2) == 0
    assert run_simulate(resumed, 1) == 0
    assert read_files(resumed) == read_files(uninterrupted)

    examples = list_examples(uninterrupted, ErrorCollector())
    rows = list(csv.DictReader((uninterrupted / "metadata.csv").open()))
    assert [[clip.name for clip in example.references] for example in examples[:2]] == [
        [row["video"]] for row in rows[1::-1]
    ]
    assert rows[0]["friction"] == rows[1]["friction"] != ""
    assert rows[0]["prompt"] != rows[1]["prompt"]
    assert video.probe(examples[0].video).duration > 2
    with (resumed / "metadata.csv").open("a") as table:
        table.write("mine.mp4,A cup")
    assert run_simulate(resumed, 3) == 0
    names = [row["video"] for row in csv.DictReader((resumed / "metadata.csv").open())]
    assert names[4:6] == ["mine.mp4", "slide-0-00002-a.mp4"]


def test_changed_settings_and_unrelated_files_are_rejected(tmp_path, capsys):
    (tmp_path / "metadata.csv").write_text("mine")
    assert run_simulate(tmp_path, 1) == 1
    assert (tmp_path / "metadata.csv").read_text() == "mine"
    assert run_simulate(tmp_path / "new", 0) == 1
    assert not (tmp_path / "new").exists()
    assert run_simulate(tmp_path / "new", 1) == 0
    assert run_simulate(tmp_path / "new", 2, "--seed", 1) == 1
    assert re.search(r"(?s)holds other files.*--pairs is 0.*simulated with --seed 0\.", capsys.readouterr().err)


def test_two_processes_write_the_same_files_as_one(tmp_path, viper):
    result = viper("simulate", tmp_path / "two", "--pairs", 2, "--jobs", 2, *SMALL_OPTIONS)
    assert result.returncode == 0, result.stderr
    assert run_simulate(tmp_path / "one", 2) == 0
    assert read_files(tmp_path / "two") == read_files(tmp_path / "one")


@pytest.mark.skipif(sys.platform == "win32", reason="signals a process group")
@pytest.mark.parametrize("signals_group", [True, False], ids=["Ctrl-C", "killed"])
def test_interrupted_run_leaves_no_worker_and_only_complete_rows(tmp_path, signals_group):
    command = [sys.executable, "-m", ROOT.name, "simulate", tmp_path, "--pairs", 500, "--jobs", 2, *SMALL_OPTIONS]
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores Ctrl-C
    process = subprocess.Popen(map(str, command), cwd=ROOT.parent, stderr=subprocess.PIPE, start_new_session=True)
    signal.signal(signal.SIGINT, inherited)
    while process.poll() is None and len(list(tmp_path.glob("*.mp4"))) < 6:
        time.sleep(0.05)
    os.killpg(process.pid, signal.SIGINT) if signals_group else process.kill()
    _, stderr = process.communicate(timeout=60)  # the workers hold this pipe for as long as they live
    errors = ErrorCollector()
    assert 2 <= len(list_examples(tmp_path, errors)) < 40
    assert not errors
    assert b"Traceback" not in stderr


def test_rendering_failure_is_reported_without_a_traceback(tmp_path, viper):
    result = viper("simulate", tmp_path / "new", "--pairs", 1, env={"MUJOCO_GL": "disable"})
    assert result.returncode == 1
    assert "cannot render" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "new").exists()
