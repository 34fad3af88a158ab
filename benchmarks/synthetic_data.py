"""Clips, and full-size models with random weights, generated once and cached in the temp directory."""

import math
import shutil
import tempfile
from pathlib import Path

import av
import harness  # noqa: F401
import numpy as np
import torch
from safetensors.torch import save_file

from support.clips import render_ball_frame, write_bouncing_ball, write_clip
from support.mllms import QWEN_4B, make_random_adapter, write_qwen
from support.quantization import quantize_fp8_scaled
from support.wan import make_dit_weights, make_random_weights, write_vae

CACHE_DIRECTORY = Path(tempfile.gettempdir(), "viper-benchmarks")
MLLM_NAME = "Qwen3-VL-4B-Instruct"


def get_or_create(name, write_file):
    path, temporary_path = CACHE_DIRECTORY / name, CACHE_DIRECTORY / "unfinished" / name
    if not path.exists():
        shutil.rmtree(temporary_path.parent, ignore_errors=True)
        temporary_path.parent.mkdir(parents=True)
        write_file(temporary_path)
        temporary_path.rename(path)
    return path


def get_qwen_4b():
    return get_or_create(MLLM_NAME, lambda path: write_qwen(path, QWEN_4B, torch.bfloat16))


def get_adapter_4b(name="default", **settings):
    return get_or_create(
        f"{name}.safetensors", lambda path: make_random_adapter(MLLM_NAME, 2560, 5120, 64, **settings).save(path)
    )


def get_expert_14b(seed):
    def write_file(path):
        block = quantize_fp8_scaled(make_dit_weights(dim=5120, ffn_dim=13824, layers=1, seed=seed))
        save_file(_repeat_block(block, "blocks", 40), path)

    return get_or_create(f"{seed}-14b.safetensors", write_file)


def get_wan_vae():
    return get_or_create("vae.safetensors", lambda path: write_vae(path, 96))


def get_umt5():
    """Returns a random umT5 in bf16, with a small test tokenizer."""

    def write_file(path):
        from transformers import UMT5Config, UMT5EncoderModel

        from support.training import train_spiece_model

        with torch.device("meta"):
            config = UMT5Config(vocab_size=256_384, d_model=4096, d_kv=64, d_ff=10240, num_heads=64, num_layers=1)
            model = UMT5EncoderModel(config)
        del model.encoder.embed_tokens
        weights = _repeat_block(make_random_weights(model, "", torch.bfloat16), "encoder.block", 24)
        save_file(weights | {"spiece_model": torch.tensor(list(train_spiece_model()), dtype=torch.uint8)}, path)

    return get_or_create("umt5.safetensors", write_file)


def _repeat_block(weights, block_prefix, num_layers):
    """Repeats the single block under `block_prefix` to `num_layers` blocks."""
    first_block = {name: weight for name, weight in weights.items() if name.startswith(f"{block_prefix}.0.")}
    return weights | {
        name.replace(".0.", f".{index}.", 1): weight.clone()
        for index in range(num_layers)
        for name, weight in first_block.items()
    }


def get_ball_clip(seconds=5, size=(720, 1280), fps=24):
    return get_or_create(
        f"{seconds}s-{size[0]}p.mp4", lambda path: write_bouncing_ball(path, seconds=seconds, size=size, fps=fps)
    )


def get_panning_clip(seconds, height, fps, megabits, **encoding):
    name = f"{seconds}s-{height}p{fps}-{megabits}Mbit-{encoding.get('codec', 'libx264')[3:]}.mp4"
    return get_or_create(
        name, lambda path: _write_panning_clip(path, seconds, fps, (height, height * 16 // 9), megabits, **encoding)
    )


def get_segment_clips():
    """A 2 s clip of 720p at 5 Mbit/s, and one file that holds its packets twice."""
    segment = get_panning_clip(2, 720, 30, 5)
    return segment, get_or_create("two-segments.mp4", lambda path: _concatenate_clips(path, [segment] * 2))


def _write_panning_clip(path, seconds, fps, shape, megabits, **encoding):
    """A ball on a panning background, with grain. A long clip repeats the packets of its first five seconds."""
    rng = np.random.default_rng(0)
    low_resolution = rng.integers(96, size=(shape[0] // 6, shape[1] // 3, 3), dtype=np.uint8)
    background = av.VideoFrame.from_ndarray(low_resolution, "rgb24").to_ndarray(width=shape[1] * 2, height=shape[0])
    grain = rng.integers(12, size=(2 * shape[0], shape[1], 1), dtype=np.uint8)
    frames = (
        render_ball_frame(index / fps, shape) // 2
        + background[:, index * 3 :][:, : shape[1]]
        + grain[offset:][: shape[0]]
        for index, offset in enumerate(rng.integers(shape[0], size=min(seconds, 5) * fps))
    )
    options = {"preset": "medium", "crf": "14", "maxrate": f"{megabits}M", "bufsize": f"{megabits}M"}
    segment_path = write_clip(
        path.with_stem("piece"), frames, fps=fps, options={**options, **encoding.pop("options", {})}, **encoding
    )
    _concatenate_clips(path, [segment_path] * math.ceil(seconds / 5))
    segment_path.unlink()


def get_single_event_clip(seconds, options):
    """720p30 at 8 Mbit/s: a static, grainy background, on which a ball bounces for one second, halfway through."""

    def write_file(path):
        rng, shape = np.random.default_rng(0), (720, 1280)
        low_resolution = rng.integers(96, size=(120, 214, 3), dtype=np.uint8)
        background = av.VideoFrame.from_ndarray(low_resolution, "rgb24").to_ndarray(width=1280, height=720)
        grain = rng.integers(12, size=(1440, 1280, 1), dtype=np.uint8)
        settings = {"preset": "medium", "crf": "14", "maxrate": "8M", "bufsize": "8M", "g": "60", **options}
        segment_paths = []
        for name, frame_times in (("still", np.zeros(150)), ("event", np.arange(150) / 30 * (np.arange(150) < 30))):
            frames = (
                render_ball_frame(time, shape) // 2 + background + grain[rng.integers(720) :][:720]
                for time in frame_times
            )
            segment_paths.append(write_clip(path.with_stem(name), frames, fps=30, options=settings))
        _concatenate_clips(path, [segment_paths[offset == seconds // 2] for offset in range(0, seconds, 5)])
        for segment_path in segment_paths:
            segment_path.unlink()

    return get_or_create(f"event-{seconds}s{''.join(options)}.mp4", write_file)


def _concatenate_clips(path, segment_paths):
    """Copies the packets of five-second clips."""
    with av.open(path, "w") as output:
        for index, segment_path in enumerate(segment_paths):
            with av.open(segment_path) as source:
                if not index:
                    stream = output.add_stream_from_template(source.streams.video[0])
                for packet in source.demux(video=0):
                    if packet.size:
                        pts_offset = round(5 * index / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + pts_offset, packet.dts + pts_offset, stream
                        output.mux(packet)
