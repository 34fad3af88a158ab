"""Fixtures for the tests that need the `train` or `simulate` extra. A conftest.py imports those that it needs."""

from importlib.util import find_spec

import pytest

from comfyui_viper.models.errors import ViperError
from support.training import write_groups, write_small_config, write_wan


@pytest.fixture(scope="session")
def wan_directories(tmp_path_factory):
    return {
        model_name: write_wan(tmp_path_factory.mktemp("wan") / model_name, model_name)
        for model_name in ("i2v-a14b", "ti2v-5b")
    }


@pytest.fixture(scope="session")
def grouped_clips(tmp_path_factory):
    return write_groups(tmp_path_factory.mktemp("clips"))


@pytest.fixture(scope="session")
def write_test_config(wan_directories, tiny_qwen, grouped_clips):
    """Returns a function that writes a three-stage config into a directory. Its keywords change the tables."""

    def write_config(directory, model_name="i2v-a14b", **changes):
        return write_small_config(
            directory, model_name, wan_directories[model_name], tiny_qwen, grouped_clips, **changes
        )

    return write_config


@pytest.fixture(scope="session")
def renderer():
    from comfyui_viper.training.simulation.pairs import check_rendering

    if not find_spec("mujoco"):
        pytest.skip("needs the simulate extra")
    import torch._dynamo  # noqa: F401  (Triton crashes if it loads after OSMesa, since each links its own LLVM)

    try:
        check_rendering()
    except ViperError as error:  # OSMesa is a system package, which pip cannot install
        pytest.skip(str(error))
