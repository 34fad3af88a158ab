"""Small Wan models with random weights, as the stock loaders read them."""

import torch
from safetensors.torch import save_file

from support.mllms import make_seeded_noise

SHAPES = {
    "i2v": {"model_type": "t2v", "in_dim": 36},  # Wan2.2 I2V has no image attention
    "t2v": {"model_type": "t2v", "in_dim": 16},
    "5b": {"model_type": "t2v", "in_dim": 48, "out_dim": 48},
    "wan21_i2v": {"model_type": "i2v", "in_dim": 36},
    "vace": {"in_dim": 16, "vace_layers": 1, "vace_in_dim": 96},
}


def make_random_weights(model, seed, dtype):
    weights = {}
    for name, tensor in model.state_dict().items():
        noise = make_seeded_noise(seed + name, *tensor.shape)
        if "gamma" in name or (tensor.ndim == 1 and name.endswith("weight")):
            weights[name] = (1 + 0.1 * noise).to(dtype)
        else:
            weights[name] = noise.mul_(0.1 if tensor.ndim == 1 else tensor[0].numel() ** -0.5).to(dtype)
    return weights


def make_dit_weights(kind="i2v", dim=128, layers=2, ffn_dim=256, seed="", dtype=torch.float32):
    import comfy.ops
    from comfy.ldm.wan.model import VaceWanModel, WanModel

    sizes = {"dim": dim, "ffn_dim": ffn_dim, "num_heads": dim // 128, "num_layers": layers, **SHAPES[kind]}
    model = (VaceWanModel if kind == "vace" else WanModel)(
        **sizes, device="meta", operations=comfy.ops.disable_weight_init
    )
    return make_random_weights(model, seed, dtype)


def write_dit(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(make_dit_weights(**options), path)


def load_dit(model_options=None, **options):
    """Returns a ModelPatcher, loaded by the code behind the stock UNETLoader."""
    import comfy.sd

    return comfy.sd.load_diffusion_model_state_dict(make_dit_weights(**options), model_options or {})


def write_vae(path, width=8):
    from comfy.ldm.wan.vae import WanVAE

    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(
        make_random_weights(WanVAE(dim=width, z_dim=16, temperal_downsample=[False, True, True]), "", torch.float32),
        path,
    )
