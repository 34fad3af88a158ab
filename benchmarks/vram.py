"""The VRAM cost of encoding on a GPU that a DiT fills, at Qwen3-VL-4B's size, against ComfyUI's default loading.

The weights are random, in bf16, and an encode reads the default 32 frames of a 720p clip. Without a GPU, device memory
is the peak of the tensors alive during the pass, with each streamed weight copied; the CUDA context and kernels'
workspace are left out. Evictions are those of ComfyUI's real manager on a simulated GPU, and their
baseline is `load_models_gpu`, as a stock model is loaded. fp8's error is the change in the real SmolVLM2's query
states relative to their norm, against the change from another segment of the same clip.
"""

import os
import sys
from contextlib import suppress
from functools import partial

import synthetic_data
import torch
from harness import print_comparison

from support.pack import import_comfyui

import_comfyui()

import comfy.model_management as mm
from comfy_api.latest import InputImpl

from comfyui_viper.models import hub
from comfyui_viper.models.mllm import CATALOG
from comfyui_viper.models.physics.adapter import AdapterSettings
from comfyui_viper.models.physics.encode import build_encoder_prompt
from comfyui_viper.models.video import sample_clip
from comfyui_viper.nodes.host.encoder import Encoder
from support.mllms import SMOL, make_seeded_noise
from support.simulated_gpu import GIB, TensorMemoryTracker, create_placeholder_model, force_weight_copies, simulate_gpu


def measure_device_memory(encoder, video):
    """Returns the peak device bytes during one encode, and the tokens."""
    mm.unload_all_models()
    if os.environ.get("VIPER_GPU"):
        torch.cuda.reset_peak_memory_stats()
        tokens = encoder.encode(video)[0].tokens
        return torch.cuda.max_memory_allocated(), tokens
    mllm, memory, is_streaming = encoder.managed.model, TensorMemoryTracker(), encoder.placement == "stream"
    compute_query_states = mllm.compute_query_states

    def compute_and_track(*args, **kwargs):
        with memory, force_weight_copies(is_streaming):
            return compute_query_states(*args, **kwargs)

    mllm.compute_query_states = compute_and_track
    tokens = encoder.encode(video)[0].tokens
    return memory.peak + (0 if is_streaming else mm.module_size(mllm.layers)), tokens


def benchmark_streaming(create_encoder, video):
    (streamed_bytes, tokens), (resident_bytes, expected) = (
        measure_device_memory(create_encoder(placement), video) for placement in ("stream", "gpu")
    )
    device_label = "GPU" if os.environ.get("VIPER_GPU") else "simulated"
    print_comparison(
        f"Device memory, streamed (same tokens: {torch.equal(tokens, expected)})",
        streamed_bytes / GIB,
        resident_bytes / GIB,
        "GiB",
        device_label,
    )


def benchmark_eviction(create_encoder, video):
    """Each run is interrupted once the weights are loaded, after which ComfyUI evicts nothing more."""

    def raise_interrupt(*args, **kwargs):
        raise InterruptedError

    def measure_evicted_gib(capacity_gib, free_gib, placement):
        with simulate_gpu(capacity_gib * GIB):
            dit, encoder = create_placeholder_model((capacity_gib - free_gib) * GIB), create_encoder(placement)
            mm.load_models_gpu([dit], force_full_load=True)
            encoder.managed.model.compute_query_states = raise_interrupt
            with suppress(InterruptedError):
                encoder.encode(video)
            return (dit.model_size() - dit.loaded_size()) / GIB

    for capacity_gib, free_gib in ((8, 2), (12, 2), (16, 2), (24, 2), (24, 11), (16, 0.25)):
        sizes = (measure_evicted_gib(capacity_gib, free_gib, placement) for placement in ("auto", "gpu"))
        print_comparison(
            f"DiT weights evicted, {capacity_gib} GiB GPU with {free_gib} GiB free", *sizes, "GiB", "simulated"
        )


def benchmark_fp8(create_encoder):
    sizes = [
        mm.module_size(create_encoder("stream", dtype).managed.model.layers) / GIB
        for dtype in ("fp8_e4m3fn", "default")
    ]
    print_comparison("Weights in fp8, 4B", *sizes, "GiB")
    mm.unload_all_models()

    directory, query_states = hub.resolve(SMOL, CATALOG), []
    for dtype, seconds in (("default", 5), ("fp8_e4m3fn", 5), ("default", 1)):
        encoder = Encoder(directory, None, "stream", dtype)
        mllm = encoder.managed.model
        read_clip = partial(sample_clip, synthetic_data.get_ball_clip(), duration=seconds)
        segment, _ = build_encoder_prompt(mllm, AdapterSettings(SMOL, frames=8, max_pixels=256**2), read_clip)
        query_states.append(
            mllm.compute_query_states(segment, 0.02 * make_seeded_noise("queries", 64, mllm.hidden_size))
        )
    errors = (100 * float((other - query_states[0]).norm() / query_states[0].norm()) for other in query_states[1:])
    print_comparison("Change in real SmolVLM2's features: fp8, against another clip", *errors, "%")


@torch.inference_mode()
def main(names):
    create_encoder = partial(Encoder, synthetic_data.get_qwen_4b(), synthetic_data.get_adapter_4b())
    video = InputImpl.VideoFromFile(str(synthetic_data.get_ball_clip()))
    benchmarks = {
        "streaming": partial(benchmark_streaming, create_encoder, video),
        "eviction": partial(benchmark_eviction, create_encoder, video),
        "fp8": partial(benchmark_fp8, create_encoder),
    }
    for name in names or benchmarks:
        benchmarks[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
