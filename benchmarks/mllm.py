"""Encoding against the reference encoder, and describing against transformers' `generate`, at Qwen3-VL-4B's size.

Name `encode` or `describe` to run only one. Describing reads fewer frames on a CPU, as encoding times that part.

The weights are random, in bf16, and both sides start from the same frames in memory. On a CPU each runs once, and both
spend nearly all their time in the same PyTorch kernels. On a GPU the best of three counts.
"""

import sys
from functools import partial

import synthetic_data
import torch
from harness import load_reference, measure_min_seconds, print_comparison
from transformers import AutoModelForImageTextToText, AutoProcessor

from comfyui_viper.models import video
from comfyui_viper.models.devices import select_device
from comfyui_viper.models.mllm import load_mllm
from comfyui_viper.models.physics import prompts
from comfyui_viper.models.physics.adapter import Adapter
from comfyui_viper.models.physics.describe import Describer
from comfyui_viper.models.physics.encode import encode_physics
from comfyui_viper.models.physics.reference import read_reference_frames
from support.mllms import build_processor_inputs, build_reference_encoder, make_noise_clip

REPLY_TOKENS = 64
DEVICE = select_device()
DEVICE_LABEL, REPEATS = ("CPU", 1) if DEVICE.type == "cpu" else ("GPU", 3)


def build_baseline_inputs(processor, clip, question, queries=0):
    inputs = build_processor_inputs(processor, clip, prompts.SYSTEM_PROMPT, question, queries=queries)
    return {name: tensor.to(DEVICE) for name, tensor in inputs.items()}


def build_encode_case(mllm, model, processor):
    adapter = Adapter.load(synthetic_data.get_adapter_4b())
    baseline = build_reference_encoder(load_reference("viper_encoder"), model, adapter).to(DEVICE)

    def run_product(clip):
        return encode_physics(mllm, adapter, "", lambda *_: clip)

    def run_baseline(clip):
        return baseline(build_baseline_inputs(processor, clip, prompts.ENCODE_QUESTION, 64)).cpu()

    return "Encode", run_product, run_baseline


def build_describe_case(mllm, model, processor):
    mllm.stop_ids = set()

    def run_product(clip):
        return Describer(mllm, lambda *_: clip, len(clip.frames), prompts.DEFAULT_MAX_PIXELS).describe(
            max_tokens=REPLY_TOKENS
        )

    def run_baseline(clip):
        inputs = build_baseline_inputs(processor, clip, prompts.build_description_question(False, ""))
        return model.generate(
            **inputs, min_new_tokens=REPLY_TOKENS, max_new_tokens=REPLY_TOKENS, do_sample=False
        ).tolist()

    return f"Describe in {REPLY_TOKENS} tokens", run_product, run_baseline


@torch.inference_mode()
def main(names):
    directory = synthetic_data.get_qwen_4b()
    mllm, processor = load_mllm(directory, DEVICE), AutoProcessor.from_pretrained(directory)
    model = AutoModelForImageTextToText.from_pretrained(directory, dtype=mllm.dtype).to(DEVICE)
    # Both sides touch all of their weights before the clock starts.
    warmup_clip = make_noise_clip(2, 32, 32)
    mllm.generate(mllm.prefill(mllm.build_video_prompt("", warmup_clip)), mllm.build_question_prompt(""), 1)
    model.generate(
        **{k: v.to(DEVICE) for k, v in build_processor_inputs(processor, warmup_clip, "", "").items()}, max_new_tokens=1
    )
    for name in names:
        frames = 8 if name == "describe" and DEVICE_LABEL == "CPU" else prompts.DEFAULT_FRAME_COUNT
        clip = read_reference_frames(
            mllm, partial(video.sample_clip, synthetic_data.get_ball_clip()), frames, prompts.DEFAULT_MAX_PIXELS
        )
        label, *runners = {"encode": build_encode_case, "describe": build_describe_case}[name](mllm, model, processor)
        seconds = [measure_min_seconds(partial(runner, clip), REPEATS)[0] for runner in runners]
        print_comparison(f"{label}, {len(clip.frames)} frames, 4B, {mllm.dtype}", *seconds, "s", DEVICE_LABEL)


if __name__ == "__main__":
    main(sys.argv[1:] or ["encode", "describe"])
