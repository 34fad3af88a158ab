from importlib.util import find_spec

import pytest

from support.clips import write_bouncing_ball
from support.mllms import make_random_adapter
from support.training_fixtures import grouped_clips, renderer, wan_directories, write_test_config  # noqa: F401

collect_ignore = [] if find_spec("diffusers") else ["test_fit.py", "test_generate.py", "test_train.py"]


@pytest.fixture
def encode_args(tiny_qwen, tmp_path):
    """The arguments of a valid `viper encode`, with the output file last."""
    make_random_adapter("tiny").save(tmp_path / "a.safetensors")
    clip = write_bouncing_ball(tmp_path / "ball é.mp4")
    arguments = ["encode", clip, "--mllm", tiny_qwen, "--adapter", tmp_path / "a.safetensors", "--device", "cpu"]
    return [*map(str, arguments), "--out", str(tmp_path / "new" / "out.safetensors")]
