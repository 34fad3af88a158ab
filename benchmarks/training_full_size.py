"""What `viper train --check` states for the shipped templates, at full size and on 3,000 simulated pairs.

The models are headers without weights, and the clips are planned but not rendered. The estimate's activations and FLOPs
are then compared with the real DiT code, run at full depth and size on fake tensors.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import harness
import numpy as np
import torch

from comfyui_viper.models.mllm.loading import load_meta_mllm
from comfyui_viper.models.physics.adapter import AdapterSettings
from comfyui_viper.models.wan.diffusers.loader import WanLoader
from comfyui_viper.training import TEMPLATE_DIRECTORY
from comfyui_viper.training.config import load_config
from comfyui_viper.training.data.checks import count_reference_tokens
from comfyui_viper.training.data.clip_metadata import ClipMetadata
from comfyui_viper.training.data.dataset import Example
from comfyui_viper.training.data.windows import plan_windows
from comfyui_viper.training.run.resources import GIB, RESERVED_VRAM_BYTES, ResourceEstimator
from comfyui_viper.training.simulation import DEFAULT_PIXELS
from comfyui_viper.training.simulation.pairs import SimulationConfig
from support import mllms
from support.profiler import profile_training_step, write_sparse_dit_file

PAIR_COUNT = 3000


class DitOnlyLoader(WanLoader):
    encoders = ()


def build_qwen_4b(directory):
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(mllms.write_qwen(directory))
    text, vision = mllms.QWEN_4B
    config.text_config.update({key: size for key, size in text.items() if key != "mrope"})
    config.vision_config.update(vision | {"out_hidden_size": text["hidden_size"]})
    config.save_pretrained(directory)
    return load_meta_mllm(str(directory))


def build_estimator(config, pixels, mllm, directory):
    wan_config, examples, clip_metadata = config.model.wan_config, [], {}
    for specs in map(SimulationConfig(pixels=pixels).sample_pair, range(PAIR_COUNT)):
        group = tuple(Path(spec.name) for spec in specs)
        for clip, spec in zip(group, specs, strict=True):
            camera = spec.appearance.camera
            times = np.arange(camera.frame_count) / camera.fps
            clip_metadata[clip] = ClipMetadata(
                times, camera.frame_count / camera.fps, (camera.height, camera.width), 0.0
            )
            examples.append(Example(clip, spec.to_table_row()["prompt"], group, event=spec.event))
    files = {
        expert: write_sparse_dit_file(directory / f"{expert}.safetensors", wan_config) for expert in wan_config.experts
    }
    wan = DitOnlyLoader(wan_config, torch.device("cpu"), precision="bf16", fp8=config.model.fp8, **files)
    windows = plan_windows(clip_metadata, clip_metadata, {}, {clip: clip.name[::-1] for clip in clip_metadata}, config)
    tokens = count_reference_tokens(mllm, AdapterSettings(mllm.name), clip_metadata, np.inf)
    held_out, batch_size = config.data.held_out, config.train.batch_size * config.train.accumulation
    return ResourceEstimator(config, wan, mllm, windows, tokens, examples[held_out:], examples[:held_out], batch_size)


with tempfile.TemporaryDirectory() as temporary_directory:
    mllm = build_qwen_4b(Path(temporary_directory, "Qwen"))
    for name, pixels in (("i2v-a14b", DEFAULT_PIXELS), ("ti2v-5b", 832 * 480)):
        config = load_config(TEMPLATE_DIRECTORY / f"{name}.toml")
        config = replace(config, adapter=replace(config.adapter, precision="bf16"))
        estimator = build_estimator(config, pixels, mllm, Path(temporary_directory))
        print(f"{name}. {estimator.format_summary()}")
        vram = (sum(estimator.estimate_device_bytes().values()) + RESERVED_VRAM_BYTES) / GIB
        harness.print_comparison("VRAM, against the target GPU", vram, 24, "GiB", "simulated")
        harness.print_comparison(
            "RAM, against the target machine", estimator.estimate_host_bytes() / 1e9, 32, "GB", "simulated"
        )
        harness.print_comparison(
            "Work, against the target", estimator.estimate_total_flops() / 1e18, 10, "EF", "simulated"
        )

        clip = max(estimator.windows, key=estimator.count_dit_tokens)
        window, tokens = estimator.windows[clip], estimator.count_dit_tokens(clip)
        peak, flops, _ = profile_training_step(
            config.model.wan_config, len(window.frame_indices), window.size, config.adapt.rank
        )
        label = f"{tokens:,} tokens, estimated against profiled"
        harness.print_comparison(
            f"Activations of {label}", estimator.estimate_activation_bytes(tokens) / GIB, peak / GIB, "GiB", "simulated"
        )
        harness.print_comparison(
            f"Work of {label}", estimator.estimate_dit_flops(tokens) / 1e12, flops / 1e12, "TF", "simulated"
        )
