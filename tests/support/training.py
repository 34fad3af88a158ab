"""Wan models with random weights as diffusers directories, and clips and configs to train on them."""

import io
import json
import re

import torch
from safetensors.torch import load_file, save_file

from comfyui_viper.models.progress import no_op_progress
from comfyui_viper.training.processes import SINGLE_PROCESS
from support.clips import write_bouncing_ball
from support.wan import make_random_weights

SMALL = {"width": 128, "ffn": 128, "layers": 2, "vae": (4, 4), "text": (32, 2, 16, 48)}
FULL_WIDTH = {
    "i2v-a14b": {"width": 5120, "ffn": 13824, "layers": 1, "vae": (96, 96), "text": (4096, 64, 64, 10240)},
    "ti2v-5b": {"width": 3072, "ffn": 14336, "layers": 1, "vae": (160, 256), "text": (4096, 64, 64, 10240)},
}


def train_spiece_model():
    import sentencepiece

    model, ids = io.BytesIO(), {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3}
    sentences = iter(["A quick brown ball jumps over the lazy dog, and is let go."] * 4)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences, model_writer=model, model_type="char", minloglevel=2, **ids
    )
    return model.getvalue()


def write_wan(directory, model_name, sizes=SMALL, dtype=torch.float32):
    from diffusers import AutoencoderKLWan, WanTransformer3DModel
    from transformers import UMT5Config, UMT5EncoderModel

    (text, heads, head, ffn), (base, decoder), has_two_experts = sizes["text"], sizes["vae"], model_name == "i2v-a14b"
    with torch.device("meta"):
        dit = WanTransformer3DModel(
            num_attention_heads=sizes["width"] // 128,
            in_channels=36 if has_two_experts else 48,
            out_channels=16 if has_two_experts else 48,
            text_dim=text,
            ffn_dim=sizes["ffn"],
            num_layers=sizes["layers"],
        )
        nested = {"z_dim": 48, "is_residual": True, "in_channels": 12, "out_channels": 12, "patch_size": 2}
        vae = AutoencoderKLWan(base, decoder, **({} if has_two_experts else nested))
        widths = {"d_model": text, "d_kv": head, "d_ff": ffn, "num_heads": heads}
        umt5 = UMT5EncoderModel(UMT5Config(vocab_size=64, num_layers=sizes["layers"], **widths))
    components = {"transformer": dit, "vae": vae, "text_encoder": umt5} | (
        {"transformer_2": dit} if has_two_experts else {}
    )
    for name, model in components.items():
        (directory / name).mkdir(parents=True)
        save_file(make_random_weights(model, name, dtype), directory / name / "model.safetensors")
    (directory / "tokenizer").mkdir()
    (directory / "tokenizer" / "spiece.model").write_bytes(train_spiece_model())
    return directory


def write_comfyui(root, wan, scale="scale_weight"):
    """Converts the A14B diffusers directory `wan` to the fp8_scaled files of ComfyUI's templates, under `root`."""
    from comfyui_viper.models.wan.diffusers.dit import convert_to_wan_key

    for part, name in {
        "transformer": "diffusion_models/wan2.2_i2v_high_noise_14B_fp8_scaled",
        "transformer_2": "diffusion_models/wan2.2_i2v_low_noise_14B_fp8_scaled",
        "text_encoder": "text_encoders/umt5_xxl_fp8_e4m3fn_scaled",
        "vae": "vae/wan_2.1_vae",
    }.items():
        weights, path = load_file(wan / part / "model.safetensors"), root / "models" / f"{name}.safetensors"
        if part == "text_encoder":
            weights["spiece_model"] = torch.tensor(list(train_spiece_model()), dtype=torch.uint8)
        elif part != "vae":
            weights = {convert_to_wan_key(key): weight for key, weight in weights.items()}
        for key, weight in list(weights.items()):
            if part != "vae" and weight.ndim == 2 and not re.search("shared|embed_tokens|relative", key):
                weights[key.removesuffix("weight") + scale] = factor = weight.abs().max() / 448
                weights[key] = (weight / factor).to(torch.float8_e4m3fn)
                weights["scaled_fp8"] = torch.zeros(0, dtype=torch.float8_e4m3fn)
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(weights, path)
    return root


def write_groups(directory, group_count=2, member_count=3):
    """Writes subdirectories of clips that share a restitution, in two aspect ratios and at two frame rates."""
    for group in range(group_count):
        (directory / f"group{group}").mkdir(parents=True)
        for member in range(member_count):
            path = directory / f"group{group}" / f"{member}.mp4"
            appearance = {
                "size": (32, 64) if member else (64, 32),
                "fps": 30 if member else 24,
                "colour": (90 * member, 0, 0),
            }
            write_bouncing_ball(path, seconds=0.7, restitution=0.3 + 0.2 * group, gravity=30 + 9 * group, **appearance)
            path.with_suffix(".txt").write_text("A ball" + " is let go" * member)
    return directory


def write_config(path, **tables):
    """Writes `tables` as TOML. A dict is a table, and None omits a table or a key."""

    def format_lines(values):
        scalars = {key: value for key, value in values.items() if value is not None and not isinstance(value, dict)}
        return [f"{key} = {json.dumps(value, default=str)}" for key, value in scalars.items()]

    nested = [[f"[{name}]", *format_lines(table)] for name, table in tables.items() if isinstance(table, dict)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(line for part in (format_lines(tables), *nested) for line in part) + "\n")
    return path


def write_small_config(directory, model_name, wan, mllm, clips, **changes):
    rates = {"steps": 2, "query_lr": 1e-3, "connector_lr": 1e-3}
    tables = {
        "model": {"type": model_name, "folder": wan, "precision": "fp32"},
        "data": {"path": clips, "frames": 5, "held_out": 1},
        "adapter": {"mllm": mllm, "queries": 4, "frames": 4, "max_pixels": 4096, "system_prompt": "Watch."},
        "train": {"batch_size": 2, "save_every": 1, "samples": 0, "sam": ""},
        "align": rates,
        "transfer": rates,
        "adapt": rates | {"rank": 2, "lora_lr": 1e-3},
    }
    merged = {name: None if table is None else tables[name] | table for name, table in changes.items()}
    return write_config(directory / "config.toml", output="run", **(tables | merged))


def prepare_test_run(config_path):
    from comfyui_viper.training.config import load_config
    from comfyui_viper.training.run.context import prepare_run

    return prepare_run(load_config(config_path), torch.device("cpu"), SINGLE_PROCESS, no_op_progress)


def run_training(config_path, progress=no_op_progress, check_only=False, device="cpu"):
    """Runs `viper train` in this process, and returns the output directory."""
    from comfyui_viper.demo.loader import select_loader_class
    from comfyui_viper.training.config import load_config
    from comfyui_viper.training.run.trainer import train_adapter

    config = load_config(config_path)
    loader_class = select_loader_class(config.model.wan_config)
    train_adapter(config, torch.device(device), SINGLE_PROCESS, progress, check_only, loader_class)
    return config.output


def load_result_tensors(output):
    """Loads every tensor of every adapter and LoRA in `output`, keyed by file stem and tensor name."""
    files = sorted(output.glob("*.safetensors"))
    return {f"{file.stem} {name}": tensor.clone() for file in files for name, tensor in load_file(file).items()}
