"""Loading the single files of ComfyUI's templates from a ComfyUI installation."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.wan.diffusers.dit import convert_to_wan_key
from comfyui_viper.training.config import ModelConfig
from comfyui_viper.training.wan_loading import open_wan
from support.compare import compute_relative_error
from support.mllms import make_seeded_noise
from support.training import write_comfyui

CPU = torch.device("cpu")


def compute_velocity_and_gradient(wan):
    tokens, latents = make_seeded_noise("tokens", 1, 4, 128).requires_grad_(), make_seeded_noise("x", 1, 16, 2, 4, 4)
    text, backend = wan.load_text_encoder()("A ball")[None], wan.load_backend()
    velocity = backend.predict_velocity(latents, torch.tensor([0.95]), latents, text, tokens)
    return velocity.detach(), torch.autograd.grad(velocity.square().sum(), tokens)[0], backend


@pytest.mark.parametrize(("scale", "offload"), [("scale_weight", 0), ("weight_scale", 1)])
def test_fp8_scaled_files_stay_fp8_and_approximate_originals(tmp_path, wan_directories, scale, offload):
    root = write_comfyui(tmp_path, wan_directories["i2v-a14b"], scale)
    wan = open_wan(ModelConfig("i2v-a14b", comfyui=root, precision="fp32", offload_blocks=offload), CPU)
    *actual, backend = compute_velocity_and_gradient(wan)
    *expected, _ = compute_velocity_and_gradient(
        open_wan(ModelConfig("i2v-a14b", wan_directories["i2v-a14b"], precision="fp32"), CPU)
    )
    assert all(0 < compute_relative_error(*pair) < 0.15 for pair in zip(actual, expected, strict=True))
    stored, blocks = load_file(wan.dits[0].reader.path), backend.experts[0].transformer.blocks
    matrices = {
        convert_to_wan_key(f"blocks.{name}"): weight for name, weight in blocks.named_parameters() if weight.ndim == 2
    }
    assert all(
        torch.equal(weight.view(torch.uint8), stored[name].view(torch.uint8)) for name, weight in matrices.items()
    )
    block_bytes = wan.dits[0].compute_block_bytes(CPU, torch.float32, False)
    assert sum(block_bytes) == sum(matrix.nbytes for matrix in matrices.values()) > 0


def test_search_covers_extra_paths_and_subdirectories_and_reports_missing_file(tmp_path, wan_directories):
    root = write_comfyui(tmp_path / "portable" / "ComfyUI", wan_directories["i2v-a14b"])
    config = ModelConfig("i2v-a14b", comfyui=root.parent)
    (tmp_path / "big").mkdir()
    (root / "models" / "diffusion_models").rename(tmp_path / "big" / "Wan")
    with pytest.raises(ViperError, match=r"(?s)2 errors.*diffusion_models has no wan2.2_i2v_high_noise_14B_fp8_scaled"):
        open_wan(config, CPU)
    (root / "extra_model_paths.yaml").write_text("mine:\n  base_path: ../..\n  unet: |\n    none\n    big\nempty:\n")
    assert len(open_wan(config, CPU).dits) == 2
    next((tmp_path / "big" / "Wan").glob("*low*")).unlink()
    assert len(open_wan(config, CPU, ("high_noise",)).dits) == 1


def test_blockwise_scales_are_rejected(tmp_path, wan_directories):
    root = write_comfyui(tmp_path, wan_directories["i2v-a14b"], "weight_scale")
    path = next(root.rglob("*high*"))
    save_file(load_file(path) | {"blocks.0.ffn.0.weight_scale": torch.ones(128, 4)}, tmp_path / "mx.safetensors")
    with pytest.raises(ViperError, match="unsupported quantisation format"):
        open_wan(ModelConfig("i2v-a14b", comfyui=root, high_noise=tmp_path / "mx.safetensors"), CPU)
