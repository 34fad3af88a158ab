"""Small random LTX-2, MiniMax H3 and HunyuanVideo 1.5 models in ComfyUI's classes, as the stock loaders read them."""

import json

import comfy.ops
import comfy.sd
import torch
from comfy.ldm.hunyuan_video.model import HunyuanVideo
from comfy.ldm.lightricks.av_model import LTXAVModel
from comfy.ldm.lightricks.latent_upsampler import LatentUpsampler
from comfy.ldm.lightricks.vae.causal_video_autoencoder import VideoVAE
from comfy.ldm.minimax import vae as minimax_vae
from comfy.ldm.minimax.model import MiniMaxH3Model
from safetensors.torch import save_file

from support.mllms import make_seeded_noise
from support.wan import make_random_weights

LTX_CHECKPOINT = "ltx-2.3-22b-dev-fp8.safetensors"
LTX_TEXT_ENCODER = "gemma_3_12B_it_fp4_mixed.safetensors"
H3_TEXT_ENCODER = "qwen3vl_32b_minimax_h3_nvfp4_awq.safetensors"
H3_AUDIO_VAE = "minimax_h3_audio_vae_fp32.safetensors"
H3_DIT = "minimax_h3_fl2va_pruned_int8_convrot.safetensors"
H3_VAE = "minimax_h3_video_vae_fp16.safetensors"
TEXT_DIM = 64
MODULE_OPTIONS = {"dtype": torch.float32, "device": "meta", "operations": comfy.ops.disable_weight_init}

LTX_DIT_CONFIG = {
    "num_layers": 1,
    "num_attention_heads": 2,
    "attention_head_dim": 32,
    "cross_attention_dim": 64,
    "audio_num_attention_heads": 2,
    "audio_attention_head_dim": 16,
    "audio_cross_attention_dim": 32,
    "caption_channels": TEXT_DIM // 2,
    "connector_num_attention_heads": 1,
    "connector_attention_head_dim": 32,
    "connector_num_layers": 1,
}
LTX_VAE_CONFIG = {
    "dims": 3,
    "latent_channels": 128,
    "encoder_base_channels": 8,
    "decoder_base_channels": 8,
    "encoder_blocks": [["compress_all", {}]] * 3,
    "decoder_blocks": [*[["compress_all", {}]] * 3, ["res_x", {"num_layers": 1}]],
    "norm_layer": "pixel_norm",
    "patch_size": 4,
    "latent_log_var": "uniform",
}
LTX_UPSAMPLER_CONFIG = {"in_channels": 128, "mid_channels": 32, "num_blocks_per_stage": 1, "dims": 3}


def create_weights(module, prefix=""):
    weights = make_random_weights(module, "", torch.float32)
    return {prefix + name: 1 + 0.1 * value.tanh() if "std" in name else value for name, value in weights.items()}


def write_weights(path, weights, config=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(weights, path, config and {"config": json.dumps(config)})


def write_lora(path, layer, dim):
    shapes = {"down": (2, dim), "up": (dim, 2)}
    key = f"diffusion_model.{layer}.lora_{{}}.weight"
    write_weights(path, {key.format(side): 0.1 * make_seeded_noise(side, *shape) for side, shape in shapes.items()})


def write_ltx_models(directory):
    write_weights(directory / "text_encoders" / LTX_TEXT_ENCODER, {})
    lora = "loras/ltx_2.3_22b_distilled_1.1_lora_dynamic_fro09_avg_rank_111_bf16.safetensors"
    write_lora(directory / lora, "transformer_blocks.0.attn1.to_v", 64)
    weights = create_weights(LTXAVModel(**LTX_DIT_CONFIG, **MODULE_OPTIONS), "model.diffusion_model.")
    weights |= create_weights(VideoVAE(config=LTX_VAE_CONFIG), "vae.")
    config = {"transformer": LTX_DIT_CONFIG, "vae": LTX_VAE_CONFIG}
    write_weights(directory / "checkpoints" / LTX_CHECKPOINT, weights, config)
    upsampler = LatentUpsampler.from_config(LTX_UPSAMPLER_CONFIG, comfy.ops.disable_weight_init)
    path = directory / "latent_upscale_models/ltx-2.3-spatial-upscaler-x2-1.1.safetensors"
    write_weights(path, create_weights(upsampler), LTX_UPSAMPLER_CONFIG)


def write_h3_models(directory):
    write_weights(directory / "text_encoders" / H3_TEXT_ENCODER, {})
    write_weights(directory / "vae" / H3_AUDIO_VAE, {})
    lora = "loras/minimax_h3_fl2v_turbo_8step_v1.0_comfyui_bf16.safetensors"
    write_lora(directory / lora, "blocks.0.attn.out_proj", 128)
    sizes = {"hidden_size": 128, "ffn_hidden_size": 64, "time_embed_hidden_size": 32, "time_embed_dim": 32}
    counts = {"num_layers": 1, "token_refiner_num_layers": 1, "num_attention_heads": 1}
    dit = MiniMaxH3Model(text_dim=TEXT_DIM, **sizes, **counts, **MODULE_OPTIONS)
    write_weights(directory / "diffusion_models" / H3_DIT, create_weights(dit))
    write_weights(directory / "vae" / H3_VAE, create_weights(SmallH3VideoVAE(num_layers=1)))


class SmallH3VideoVAE(minimax_vae.MiniMaxH3VideoVAE):
    """ComfyUI fixes this VAE's width, whatever the file holds."""

    def __init__(self, num_layers, **options):
        super().__init__(ch=32, ch_mult=(1,) * 6, num_res_blocks=1, num_layers=0, **options)
        self.decoder = minimax_vae.ViT3DDecoder(num_layers=num_layers, heads=1)


def load_hunyuan_video_15():
    """A ModelPatcher, through the code behind the stock UNETLoader."""
    sizes = {"hidden_size": 128, "num_heads": 1, "depth": 1, "depth_single_blocks": 0, "mlp_ratio": 4.0}
    inputs = {"in_channels": 65, "out_channels": 32, "context_in_dim": TEXT_DIM, "vision_in_dim": 1152}
    layout = {"patch_size": [1, 1, 1], "axes_dim": [16, 56, 56], "theta": 256, "vec_in_dim": None, "qkv_bias": True}
    unused = dict.fromkeys(("guidance_embed", "byt5", "meanflow", "meanflow_sum", "use_cond_type_embedding"), False)
    dit = HunyuanVideo(**sizes, **inputs, **layout, **unused, **MODULE_OPTIONS)
    return comfy.sd.load_diffusion_model_state_dict(create_weights(dit))
