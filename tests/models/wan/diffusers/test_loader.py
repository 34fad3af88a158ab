"""The loader's validation of its options."""

import pytest
import torch

from comfyui_viper.models.errors import ViperError
from comfyui_viper.training.config import ModelConfig
from comfyui_viper.training.wan_loading import open_wan


def test_fp8_is_rejected_on_mps(wan_directories):
    with pytest.raises(ViperError, match=r"no fp8\. Set fp8 = false"):
        open_wan(ModelConfig("ti2v-5b", wan_directories["ti2v-5b"], precision="fp32", fp8=True), torch.device("mps"))
