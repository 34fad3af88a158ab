import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from comfyui_viper.cli import main
from comfyui_viper.models.physics.tokens import PhysicsTokens
from support.pack import ROOT


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository of its own, so that builds leave nothing in the checkout."""
    directory = tmp_path_factory.mktemp("git") / "ComfyUI-VIPER"
    shutil.copytree(ROOT, directory, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info"))
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m all"):
        subprocess.run(["git", *command.split()], cwd=directory, check=True, capture_output=True)
    return directory


@pytest.fixture(scope="module")
def wheel(repository):
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", repository.parent, repository]
    subprocess.run(command, check=True, capture_output=True)
    return next(repository.parent.glob("*.whl"))


def assert_encodes_like_checkout(command, encode_args, cwd):
    result = subprocess.run([*command, *encode_args], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    actual = PhysicsTokens.load(Path(encode_args[-1]))
    assert main([*encode_args, "--overwrite"]) == 0
    torch.testing.assert_close(actual.tokens, PhysicsTokens.load(Path(encode_args[-1])).tokens)
    assert (actual.tokens.shape, actual.adapter, actual.mllm) == ((1, 8, 128), "a.safetensors", "tiny")


@pytest.mark.slow
def test_checkout_runs_as_a_module(repository, encode_args):
    assert_encodes_like_checkout([sys.executable, "-m", repository.name], encode_args, repository.parent)


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.slow
def test_installed_command_matches_the_checkout(source, repository, wheel, encode_args, tmp_path):
    environment = tmp_path / "venv"
    venv.create(environment)
    bin_directory = environment / ("Scripts" if os.name == "nt" else "bin")
    # The dependencies are shared with this interpreter, because installing torch again would take minutes.
    (next(environment.rglob("site-packages")) / "shared.pth").write_text("\n".join(site.getsitepackages()))
    target = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    subprocess.run(
        [bin_directory / "python", "-m", "pip", "install", "--no-deps", "--ignore-installed", target],
        check=True,
        capture_output=True,
    )
    assert_encodes_like_checkout([bin_directory / "viper"], encode_args, tmp_path)


def test_wheel_contains_every_package_file(repository, wheel):
    directories = ("commands", "demo", "models", "nodes", "training", "web", "example_workflows")
    files = {path for directory in directories for path in (repository / directory).rglob("*") if path.is_file()}
    packed = {repository / name.partition("/")[2] for name in zipfile.ZipFile(wheel).namelist()}
    assert {path for path in files - packed if path.suffix != ".pyc"} == set()


def test_requirements_match_the_package_dependencies(wheel):
    declared = PathDistribution(zipfile.Path(wheel, "-".join(wheel.name.split("-")[:2]) + ".dist-info/")).requires
    lines = (ROOT / "requirements.txt").read_text().split()
    assert [Requirement(line) for line in declared if "extra ==" not in line] == [*map(Requirement, lines)]
    assert "torch" in lines


def test_help_imports_no_heavy_library(viper):
    result = viper("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "encode" in result.stdout
    assert "argparse" in imported
    assert not imported & {"torch", "numpy", "av", "transformers"}
