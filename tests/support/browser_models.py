"""Small random models and example inputs, under the names that the templates ask for."""

from PIL import Image
from safetensors.torch import save_file

from comfyui_viper.models.physics.tokens import PhysicsTokens
from support import clips, mllms, openvision2, wan

MLLM = "Qwen3-VL-4B-Instruct"
CAPTIONER = "openvision2-vit-large-patch14-224-vision-only"
ADAPTER = "your_adapter.safetensors"


def write_lora(path):
    path.parent.mkdir(exist_ok=True)
    shapes = {"down": (2, 128), "up": (128, 2)}
    key = "diffusion_model.blocks.0.self_attn.v.lora_{}.weight"
    save_file(
        {key.format(side): mllms.make_seeded_noise(path.name + side, *shape) for side, shape in shapes.items()}, path
    )


def write_models(base):
    import comfy.ldm.wan.vae2_2

    models = base / "models"
    for expert in ("high", "low"):
        wan.write_dit(models / f"diffusion_models/wan2.2_i2v_{expert}_noise_14B_fp8_scaled.safetensors", seed=expert)
        write_lora(models / f"loras/wan2.2_i2v_lightx2v_4steps_lora_v1_{expert}_noise.safetensors")
        write_lora(models / f"loras/lora-{expert}_noise.safetensors")
    wan.write_dit(models / "diffusion_models/wan2.2_ti2v_5B_fp16.safetensors", kind="5b")
    wan.write_dit(models / "diffusion_models/Wan21-WanMove_fp8_scaled_e4m3fn_KJ.safetensors", seed="high")
    (models / "clip_vision").mkdir()
    save_file({}, models / "clip_vision/clip_vision_h.safetensors")
    wan.write_vae(models / "vae/wan_2.1_vae.safetensors")
    vae = comfy.ldm.wan.vae2_2.WanVAE(dim=8, dec_dim=8, z_dim=48, temperal_downsample=[False, True, True])
    save_file(wan.make_random_weights(vae, "", next(vae.parameters()).dtype), models / "vae/wan2.2_vae.safetensors")
    (models / "text_encoders").mkdir()
    save_file({}, models / "text_encoders/umt5_xxl_fp8_e4m3fn_scaled.safetensors")
    write_lora(models / "loras/lora.safetensors")
    mllms.write_qwen(models / "LLM" / MLLM)
    openvision2.write_openvision2(models / "openvision2" / CAPTIONER)
    (models / "viper").mkdir()
    mllms.make_random_adapter(MLLM, frames=8).save(models / "viper" / ADAPTER)


def write_inputs(base):
    inputs = base / "input"
    (inputs / "physics").mkdir(parents=True)
    Image.fromarray(openvision2.make_random_image(0).numpy()).save(inputs / "example.png")
    clips.write_bouncing_ball(inputs / "your_reference_clip.mp4", seconds=1.5, fps=12)
    for name in ("your_first_reference", "your_second_reference", "your_third_reference"):
        physics = PhysicsTokens(mllms.make_seeded_noise(name, 1, 8, 128), ADAPTER, MLLM)
        (inputs / f"physics/{name}.safetensors").write_bytes(physics.to_bytes())
