"""A training run at Wan's real hidden sizes, with one block."""

import os

import pytest
import torch

from comfyui_viper.models import video
from support.training import FULL_WIDTH, load_result_tensors, run_training, write_wan


@pytest.mark.skipif(not os.environ.get("VIPER_FULL_SIZE"), reason="set VIPER_FULL_SIZE=1: takes minutes and 6 GB")
@pytest.mark.parametrize("model_name", FULL_WIDTH)
def test_step_and_sample_run_at_full_hidden_size(tmp_path, write_test_config, model_name):
    directory = write_wan(tmp_path / "wan", model_name, FULL_WIDTH[model_name], torch.bfloat16)
    model = {"folder": directory, "precision": "bf16", "fp8": True}
    stages = {"align": None, "transfer": None, "adapt": {"rank": 32}, "data": {"max_pixels": 32 * 64}}
    output = run_training(
        write_test_config(tmp_path, model_name, model=model, train={"samples": 1, "draws": 2}, **stages)
    )
    tensors = load_result_tensors(output)
    assert tensors["adapter-adapt connector.net.5.bias"].shape == (FULL_WIDTH[model_name]["width"],)
    assert all(tensor.any() and tensor.isfinite().all() for tensor in tensors.values())
    assert video.first_frame(output / "samples" / "adapt-000002-0.mp4").float().std() > 1
