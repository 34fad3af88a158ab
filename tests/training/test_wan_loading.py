import pytest
import torch
from safetensors.torch import load_file, save_file

from comfyui_viper.models.errors import ViperError
from comfyui_viper.training.config import ModelConfig
from comfyui_viper.training.wan_loading import open_wan


def test_wrong_model_files_are_reported(tmp_path, wan_directories):
    a14b, ti2v = wan_directories["i2v-a14b"], wan_directories["ti2v-5b"]
    weights = load_file(a14b / "transformer" / "model.safetensors")
    save_file({name: tensor.to(torch.int8) for name, tensor in weights.items()}, tmp_path / "int8.safetensors")
    save_file(weights, tmp_path / "wan_low_noise.safetensors")
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "part-2.safetensors"}}')
    for components, message in (
        ({"high_noise": ti2v / "transformer"}, "takes 48 channels, and i2v-a14b takes 36"),
        ({"high_noise": a14b / "vae"}, "is not a Wan DiT"),
        ({"high_noise": tmp_path / "int8.safetensors"}, "unsupported quantisation format"),
        ({"high_noise": tmp_path / "wan_low_noise.safetensors"}, "Swap the two"),
        ({"low_noise": a14b / "transformer"}, "same model as high_noise"),
        ({"low_noise": tmp_path}, "lacks part-2.safetensors"),
        ({"vae": ti2v / "vae"}, "which is wan_2.1_vae"),
        ({"text_encoder": a14b / "vae"}, "is not umT5"),
        ({"dit": a14b / "transformer"}, "i2v-a14b has no dit"),
    ):
        with pytest.raises(ViperError, match=message):
            open_wan(ModelConfig("i2v-a14b", a14b, **components), torch.device("cpu"))
