"""Simulates a default fit's cost at full size, and times a step on a small Wan beside core's TrainLoraNode.

The simulation runs ComfyUI's own model through the node's backend, on fake tensors. ComfyUI's model manager determines
how much of the weights stays on the GPU. Kernel workspace and allocator fragmentation are not counted.
"""

import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from unittest.mock import patch

import harness

harness.require_comfyui()

import comfy.model_management
import comfy.ops
import comfy.sd
import torch
from comfy.ldm.wan.model import WanModel
from comfy_extras.nodes_train import TrainLoraNode
from safetensors.torch import save_file
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.optim.optimizer import register_optimizer_step_post_hook

from comfyui_viper.models.wan.config import A14B, TI2V
from comfyui_viper.models.wan.flow_matching import EncodedTarget
from comfyui_viper.nodes.host.backend import ComfyBackend, estimate_working_memory, load_comfy_backend
from comfyui_viper.nodes.host.gradients import enable_input_gradients
from comfyui_viper.training.fitting import fit as fitting
from comfyui_viper.training.fitting.data import VALIDATION_SAMPLES, FitData
from comfyui_viper.training.fitting.settings import DEFAULT_TOKENS_PER_FRAME, FitSettings
from support.mllms import make_seeded_noise
from support.profiler import CPU, SIZES, CostProfiler
from support.quantization import quantize_fp8_scaled
from support.simulated_gpu import GIB, create_placeholder_model, simulate_gpu
from support.wan import make_dit_weights

GPU_BYTES, FLOP_BUDGET = 12 * GIB, 200e15
SMALL_DIT, SMALL_LATENTS, STEPS = {"dim": 512, "ffn_dim": 1408, "layers": 10}, (16, 5, 16, 26), 4


def simulate_full_size(wan_config):
    (heads, ffn, num_layers), settings = SIZES[wan_config.name], FitSettings().resolve_for_model(wan_config)
    shape = {
        "in_dim": wan_config.input_channels,
        "out_dim": wan_config.latent_channels,
        "dim": 128 * heads,
        "ffn_dim": ffn,
    }
    with FakeTensorMode(allow_non_fake_inputs=True):
        storage_options = {"dtype": torch.float8_e4m3fn, "operations": comfy.ops.manual_cast}
        dit = WanModel(**shape, num_heads=heads, num_layers=num_layers, **storage_options)
        latents = torch.empty(
            1, wan_config.latent_channels, (settings.frames + 3) // 4, 2, 2 * DEFAULT_TOKENS_PER_FRAME
        )
        inputs = (
            latents,
            torch.tensor([0.95]),
            latents if wan_config.concatenates_image_latent else latents[:, :, :1],
            torch.empty(1, 99, 4096),
        )
        backend = ComfyBackend(dit, wan_config, CPU, torch.bfloat16, num_layers)
        tokens = torch.empty(1, fitting.TOKEN_COUNT, dit.dim)
        with enable_input_gradients(dit), CostProfiler() as step:
            velocity = backend.predict_velocity(*inputs, tokens.requires_grad_())
            forward_flops = step.totals["flops"]
            velocity.square().mean().backward()
    requested_bytes = estimate_working_memory(dit, latents[0, 0].numel() // 4, torch.bfloat16)[1]
    with simulate_gpu(GPU_BYTES):
        weights = create_placeholder_model(sum(weight.numel() * weight.element_size() for weight in dit.parameters()))
        comfy.model_management.load_models_gpu([weights], memory_required=requested_bytes)
        resident, peak = weights.loaded_size(), step.totals["peak"]
    total = settings.steps * step.totals["flops"] + 4 * VALIDATION_SAMPLES * forward_flops
    harness.print_comparison(
        f"{wan_config.name}, fp8: GPU memory, against its capacity",
        (resident + peak) / GIB,
        GPU_BYTES / GIB,
        "GiB",
        "simulated",
    )
    print(f"  a step holds {peak / GIB:.1f} GiB, requests {requested_bytes / GIB:.1f}; weights {resident / GIB:.1f}")
    harness.print_comparison(
        f"{wan_config.name}: the steps and the verdict", total / 1e15, FLOP_BUDGET / 1e15, "PF", "simulated"
    )
    step_flops = step.totals["flops"]
    print(f"  a step is {step_flops / 1e12:.0f} TFLOP, {step_flops / forward_flops:.2f} forward passes")


def run_fit(model, latents, text, steps, checkpointed_block_count):
    data = FitData(A14B, [EncodedTarget(latents, latents, text)], [], 0)
    with load_comfy_backend(model, A14B, data.video_token_count) as backend, patch.object(fitting, "evaluate_tokens"):
        backend.checkpointed_block_count = checkpointed_block_count
        fitting.fit_tokens(backend, data, FitSettings(steps))


def run_train_lora(model, latents, text, steps, **changes):
    defaults = {spec.id: getattr(spec, "default", None) for spec in TrainLoraNode.define_schema().inputs}
    # TrainLoraNode computes in float32, as the fit does on a CPU without bfloat16.
    inputs = defaults | {"model": model, "steps": steps, "training_dtype": "fp32", "lora_dtype": "fp32"} | changes
    inputs |= {"latents": {"samples": latents[None]}, "positive": [[text[None], {}]]}
    TrainLoraNode.execute(**{name: [value] for name, value in inputs.items()})


def measure_step_cost(train, path, **options):
    """Returns a step's median CPU seconds, excluding the first, and its peak MiB above the persistent memory."""
    profiler, measurements = CostProfiler(), []

    def record_step(*_):
        measurements.append((time.process_time(), profiler.totals["peak"] - profiler.totals["bytes"]))
        profiler.totals["peak"] = 0

    hook = register_optimizer_step_post_hook(record_step)
    with torch.inference_mode():
        inputs = (
            comfy.sd.load_diffusion_model(str(path), {"dtype": torch.float32}),
            make_seeded_noise("clip", *SMALL_LATENTS),
        )
        train(*inputs, make_seeded_noise("text", 512, 4096), STEPS, **options)
        seconds = median(after[0] - before[0] for before, after in pairwise(measurements))
        with profiler:
            train(*inputs, make_seeded_noise("text", 512, 4096), 2, **options)
    hook.remove()
    return seconds, measurements[-1][1] / 2**20


for wan_config in (A14B, TI2V):
    simulate_full_size(wan_config)
with tempfile.TemporaryDirectory() as temporary_directory:
    save_file(quantize_fp8_scaled(make_dit_weights(**SMALL_DIT)), path := Path(temporary_directory, "dit.safetensors"))
    checkpointed, uncheckpointed = (
        measure_step_cost(run_fit, path, checkpointed_block_count=blocks) for blocks in (SMALL_DIT["layers"], 0)
    )
    low_memory_options = {"checkpoint_depth": 2, "bypass_mode": True}
    for name, options in (("its defaults", {}), ("each block checkpointed, bypass", low_memory_options)):
        baseline = measure_step_cost(run_train_lora, path, **options)
        harness.print_comparison(f"A step, against TrainLoraNode ({name})", checkpointed[0], baseline[0], "s")
        harness.print_comparison("  and its memory", checkpointed[1], baseline[1], "MiB")
    print(f"With no block checkpointed, a step takes {uncheckpointed[0]:.2f} s and {uncheckpointed[1]:.0f} MiB")
