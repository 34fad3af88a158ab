"""Reading a clip, beside ComfyUI's `get_components`, a seek for each sampled frame, and FFmpeg's decoder alone.

python benchmarks/video.py [CLIP...]

The nodes' reader takes 32 frames of at most 200,704 pixels. Without arguments the clips are generated: a panning scene
with grain, in H.264 unless named otherwise. Times are medians of seven alternating calls, and memory is the resident
peak that a first call adds in a fresh process. The seeking baseline does no tone mapping. `get_components` takes a time
that follows the frame count, and the reader one that follows the bits that the chosen frames depend on.

`--joined` measures only Concatenate Video: two 2 s clips, against the same packets in one file. Its times are CPU time.
"""

import argparse
import multiprocessing
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median
from timeit import timeit
from unittest import mock

import av
import harness
import numpy as np
import synthetic_data

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.physics.prompts import DEFAULT_FRAME_COUNT, DEFAULT_MAX_PIXELS
from comfyui_viper.models.progress import no_op_progress
from comfyui_viper.models.video.decoder import PacketDecoder
from comfyui_viper.models.video.frame_conversion import FrameConverter

harness.require_comfyui()

from comfy_api.latest import InputImpl

from comfyui_viper.nodes.host.video_input import create_video_reader

ROUNDS = 7


def compute_frame_size(height, width):
    scale = min(1, (DEFAULT_MAX_PIXELS / (height * width)) ** 0.5)
    return int(height * scale) // 32 * 32, int(width * scale) // 32 * 32


def seek_each(path):
    """Seeks to each sampled frame, the usual method for a long clip. Returns the decoded frame count."""
    decoded_count, frames = 0, []
    with av.open(path) as container:
        stream = container.streams.video[0]
        stream.thread_type = "AUTO"
        height, width = compute_frame_size(stream.height, stream.width)
        for index in np.linspace(0, stream.frames - 1, DEFAULT_FRAME_COUNT).round():
            pts = round(index / stream.guessed_rate / stream.time_base)
            container.seek(pts, stream=stream)
            for frame in container.decode(stream):
                decoded_count += 1
                if frame.pts >= pts:
                    break
            frames.append(frame.to_ndarray(height=height, width=width, format="rgb24", interpolation="BICUBIC"))
    return decoded_count


def read_sampled_frames(path):
    """Returns how many frames it decoded, like the baselines."""
    decode, decoded_count = PacketDecoder.decode, 0

    def count_decoded_frames(self, *args, **kwargs):
        nonlocal decoded_count
        frames = decode(self, *args, **kwargs)
        decoded_count += len(frames)
        return frames

    with mock.patch.object(PacketDecoder, "decode", count_decoded_frames):
        create_video_reader(InputImpl.VideoFromFile(path)).sample_uniform(
            DEFAULT_FRAME_COUNT, compute_frame_size, no_op_progress
        )
    return decoded_count


def get_components(path):
    return len(InputImpl.VideoFromFile(path).get_components().images)


def decode_only(path):
    """Decodes what the chosen frames depend on, on all cores, and scales nothing."""
    with mock.patch.object(FrameConverter, "convert_frame", lambda self, frame: np.zeros((1, 1, 3), np.uint8)):
        read_sampled_frames(path)


def run_in_subprocess(function, *args):
    """Calls `function` in a new process, so that it cannot reuse memory that an earlier case freed."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, args)


def measure_first_call(method, path):
    return harness.measure_peak_memory(lambda: method(path))


def compare_with_baseline(clip, baseline):
    """Returns the reader's peak memory in MB."""
    path, baseline_name = str(clip), baseline.__name__
    calls = [partial(method, path) for method in (read_sampled_frames, baseline, decode_only)]
    reader_seconds, baseline_seconds, decode_seconds = run_in_subprocess(harness.measure_median_seconds, calls, ROUNDS)
    harness.print_comparison(f"{clip.name}: time ({baseline_name})", reader_seconds, baseline_seconds, "s")
    harness.print_comparison(f"{clip.name}: time (decode_only)", reader_seconds, decode_seconds, "s")
    peaks, counts = zip(
        run_in_subprocess(measure_first_call, read_sampled_frames, path),
        run_in_subprocess(measure_first_call, baseline, path),
        strict=True,
    )
    harness.print_comparison(f"{clip.name}: memory ({baseline_name})", *(peak / 1e6 for peak in peaks), "MB")
    harness.print_comparison(f"{clip.name}: decoded ({baseline_name})", *counts, "fr")
    return peaks[0] / 1e6


def read_video(video):
    create_video_reader(video).sample_uniform(DEFAULT_FRAME_COUNT, compute_frame_size, no_op_progress)


def measure_cpu_seconds(calls):
    """The median of each call. They alternate."""
    rounds = [[timeit(call, number=1, timer=time.process_time) for call in calls] for _ in range(ROUNDS)]
    return [median(column) for column in zip(*rounds, strict=True)]


def compare_joined():
    segment, single_file = map(InputImpl.VideoFromFile, map(str, run_in_subprocess(synthetic_data.get_segment_clips)))
    joined = InputImpl.VideoFromList([segment, segment])
    calls = {
        "joined": partial(read_video, joined),
        "one file": partial(read_video, single_file),
        "get_components": joined.get_components,
    }
    seconds = dict(zip(calls, run_in_subprocess(measure_cpu_seconds, list(calls.values())), strict=True))
    megabytes = {name: run_in_subprocess(measure_peak_bytes, call) / 1e6 for name, call in calls.items()}
    for baseline in ("one file", "get_components"):
        harness.print_comparison(f"two joined clips: time ({baseline})", seconds["joined"], seconds[baseline], "s")
        harness.print_comparison(
            f"two joined clips: memory ({baseline})", megabytes["joined"], megabytes[baseline], "MB"
        )


def measure_peak_bytes(call):
    return harness.measure_peak_memory(call)[0]


def write_clips():
    hlg = {"codec": "libx265", "pixels": "yuv420p10le", "color_trc": 18, "color_primaries": 9, "colorspace": 9}
    return (
        synthetic_data.get_panning_clip(180, 720, 60, 8, options={"g": "120"}),
        synthetic_data.get_panning_clip(30, 1080, 30, 10, options={"preset": "ultrafast", "g": "30"}, **hlg),
        *(
            synthetic_data.get_panning_clip(5, 720, fps, megabits)
            for fps, megabits in ((30, 1.5), (30, 5), (60, 5), (16, 1.5))
        ),
    )


def main(user_clips):
    for clip in user_clips:
        compare_with_baseline(clip, get_components)
    if not user_clips:
        long, hdr, *short = run_in_subprocess(write_clips)
        short_megabytes = [compare_with_baseline(clip, get_components) for clip in short]
        harness.print_comparison(
            f"{long.name}: memory (ours for 5 s)", compare_with_baseline(long, seek_each), short_megabytes[2], "MB"
        )
        compare_with_baseline(hdr, seek_each)
        compare_joined()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="*", type=Path, help="short clips of your own, in place of the generated ones")
    parser.add_argument("--joined", action="store_true", help="measure only Concatenate Video")
    arguments = parser.parse_args()
    try:
        if arguments.joined:
            compare_joined()
        else:
            main(arguments.clips)
    except ViperError as error:
        sys.exit(str(error))
