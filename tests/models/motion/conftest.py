import pytest
import torch

from comfyui_viper.models.motion.sam import load_sam


@pytest.fixture(scope="session")
def sam(sam_directory):
    return load_sam(sam_directory, torch.device("cpu"))
