import os
import subprocess
import sys

import pytest

from support.pack import COMFYUI, ROOT, import_comfyui, load_pack

load_pack()
if COMFYUI:
    import_comfyui()

HOST_TESTS = ROOT / "tests" / "nodes"
SLOW_FIXTURES = {
    "repository",
    "viper",
    "renderer",
    "smol_directory",
    "sam_directory",
    "dino_directory",
    "wan_directories",
}
"""A test is slow if it needs ComfyUI or one of these, or is marked."""


class SkippedModule(pytest.Module):
    def collect(self):
        pytest.skip("host tests need a real ComfyUI: set COMFYUI_ROOT to its directory", allow_module_level=True)


def pytest_pycollect_makemodule(module_path, parent):
    if not COMFYUI and module_path.is_relative_to(HOST_TESTS):
        return SkippedModule.from_parent(parent, path=module_path)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(HOST_TESTS) or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker("slow")
    items.sort(key=lambda item: "strict_device" in item.fixturenames)


@pytest.fixture
def strict_device():
    from support import device

    with device.strict_device() as strict:
        yield strict


@pytest.fixture(scope="session")
def viper():
    """Runs `python -m <pack directory> ...` in a subprocess."""

    def run_command(*args, env=None):
        command = [sys.executable, "-m", ROOT.name, *map(str, args)]
        environment = {**os.environ, **(env or {})}
        return subprocess.run(command, cwd=ROOT.parent, env=environment, capture_output=True, encoding="utf-8")

    return run_command


@pytest.fixture(scope="session")
def tiny_qwen(tmp_path_factory):
    from support.mllms import write_qwen

    return write_qwen(tmp_path_factory.mktemp("LLM") / "tiny")


@pytest.fixture(scope="session")
def smol_directory():
    """The real SmolVLM2 weights, downloaded on first use."""
    from comfyui_viper.models import hub, mllm
    from support.mllms import SMOL

    return hub.resolve(SMOL, mllm.CATALOG)


@pytest.fixture(scope="session")
def sam_directory():
    """The real SAM 2.1 weights, downloaded on first use."""
    from comfyui_viper.models import hub
    from comfyui_viper.models.motion import sam

    return hub.resolve(sam.SAM, sam.CATALOG)


@pytest.fixture(scope="session")
def dino_directory():
    """The real DINOv2 weights, downloaded on first use."""
    from comfyui_viper.models import hub
    from comfyui_viper.models.motion.scene import dino

    return hub.resolve(dino.DINO, dino.CATALOG)
