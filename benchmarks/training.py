"""The MLLM's part of a training step, against the reference encoder's forward and backward.

Qwen3-VL-4B's widths at a fraction of its depth, with random weights, in bf16, on a default 32-frame reference.

That is 3,084 tokens and 64 queries, and ours includes the anchor's queries. Times are the best of two or three, and
activations are the bytes that autograd saves, excluding weights. The ratios shrink with the clip, since the queries
cost the same whatever its length.
"""

import argparse
import tempfile
from pathlib import Path

import harness
import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from comfyui_viper.models.mllm import load_mllm
from comfyui_viper.models.physics import prompts
from comfyui_viper.models.physics.encode import build_encoder_prompt
from comfyui_viper.training.tokens import AdapterTokenSource
from support import mllms


def measure_saved_bytes(step, weights):
    """Runs `step`, and returns its seconds and the bytes that autograd saves, excluding `weights`."""
    weight_pointers, saved_bytes = {weight.untyped_storage().data_ptr() for weight in weights}, {}

    def record_tensor(tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weight_pointers:
            saved_bytes[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(record_tensor, lambda tensor: tensor):
        seconds, _ = harness.measure_min_seconds(step)
    return seconds, sum(saved_bytes.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--divisor", type=int, default=6, help="divides the number of layers")
    parser.add_argument("--frames", type=int, default=prompts.DEFAULT_FRAME_COUNT)
    parser.add_argument("--models", type=Path, help="where to keep the random model")
    args = parser.parse_args()
    module = harness.load_reference("viper_encoder")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = (args.models or Path(temporary_directory)) / f"4B-over-{args.divisor}"
        if not directory.exists():
            text, vision = mllms.make_shallow_4b_size(args.divisor)
            mllms.write_qwen(directory, (text | {"vocab_size": 1024}, vision), torch.bfloat16)
        measure_step(directory, module, args.frames)


def measure_step(directory, module, frame_count):
    mllm = load_mllm(directory)
    # The connector is the same work on both sides, and is kept small so that the MLLM alone is compared.
    adapter = mllms.make_random_adapter(mllm.name, mllm.hidden_size, 128, 64, system_prompt="Watch.", question="How?")
    clip = mllms.make_noise_clip(frame_count, *mllm.compute_frame_size(480, 832, prompts.DEFAULT_MAX_PIXELS))
    segment, _ = build_encoder_prompt(mllm, adapter.settings, lambda *_: clip)
    anchor = mllm.prefill(segment)
    source, cached = AdapterTokenSource(adapter, mllm, anchor), type(anchor)(anchor.cache.clone(), anchor.next_position)

    model = AutoModelForImageTextToText.from_pretrained(directory, dtype=torch.bfloat16)
    baseline = mllms.build_reference_encoder(module, model, adapter)
    inputs = mllms.build_processor_inputs(AutoProcessor.from_pretrained(directory), clip, "Watch.", "How?", queries=64)
    weights = [*mllm.layers.parameters(), *baseline.parameters(), *adapter.parameters()]

    def measure_best(step, repeats):
        return min(measure_saved_bytes(lambda: step().square().mean().backward(), weights) for _ in range(repeats))

    baseline_seconds, baseline_bytes = measure_best(lambda: baseline(inputs), 2)
    uncached_seconds, activation_bytes = measure_best(lambda: source.compute_tokens([mllm.prefill(segment)]), 2)
    cached_seconds, _ = measure_best(lambda: source.compute_tokens([cached]), 3)
    batch_seconds, _ = measure_best(lambda: source.compute_tokens([cached] * 4), 2)
    print(
        f"{len(segment):,} tokens and 64 queries; a cached clip takes {cached.cache.nbytes / 1e6:.0f} MB at this depth"
    )
    harness.print_comparison("A new clip, with the anchor", uncached_seconds, baseline_seconds, "s")
    harness.print_comparison("A cached clip, with the anchor", cached_seconds, baseline_seconds, "s")
    harness.print_comparison(
        "Each of 4 cached clips in a batch, with the anchor", batch_seconds / 4, baseline_seconds, "s"
    )
    harness.print_comparison("Activations kept for the backward", activation_bytes / 1e6, baseline_bytes / 1e6, "MB")


if __name__ == "__main__":
    main()
