"""How fast the motion route is.

Tracking: a whole clip, from the file to the figures, beside transformers' stock SAM 2 video pipeline, which is its
processor, its 1024 px float32 model and `propagate_in_video_iterator`. That is given our first centre as its click,
and neither side's time includes loading. Ours reads a 224 px crop around the object, and only in frames that template
matching cannot follow; it is the median of three, and stock runs once. Give clips, or one is generated.

Finding the action: three minutes of 720p30 with grain and one bounce in it, beside decoding every frame once with
PyAV on all cores and converting none. Medians of five alternating runs. Memory is the resident peak that a first
search adds in a fresh process.
"""

import argparse
import multiprocessing
from functools import partial
from pathlib import Path

import av
import harness
import numpy as np
import synthetic_data
import torch
from transformers import Sam2VideoModel, Sam2VideoProcessor

from comfyui_viper.demo.handheld_renderer import render_handheld_clip
from comfyui_viper.models import hub
from comfyui_viper.models.devices import select_device
from comfyui_viper.models.motion.config import SAM
from comfyui_viper.models.motion.measurement import track_motion
from comfyui_viper.models.motion.sam import CATALOG, load_sam
from comfyui_viper.models.motion.tracking.activity import detect_active_segment
from comfyui_viper.models.video import FileVideoReader, sample_clip


def track_with_stock_sam(model, processor, path, frame, click):
    frames = sample_clip(path, 100_000, lambda *size: size).frames.numpy()
    session = processor.init_video_session(video=list(frames), inference_device=model.device)
    processor.add_inputs_to_inference_session(session, frame, 1, [[[[click.real, click.imag]]]], [[[1]]])
    centres = np.full(len(frames), np.nan, complex)
    for reverse in (False, True):
        for output in model.propagate_in_video_iterator(session, frame, reverse=reverse):
            mask = processor.post_process_masks([output.pred_masks], [frames.shape[1:3]])[0][0, 0].cpu().numpy()
            rows, columns = np.nonzero(mask)
            centres[output.frame_idx] = complex(columns.mean() + 0.5, rows.mean() + 0.5) if len(rows) else np.nan
    return centres


def time_tracking(paths):
    device = select_device()
    sam, repo = load_sam(hub.resolve(SAM, CATALOG), device), CATALOG.known_repos[SAM]
    stock = Sam2VideoModel.from_pretrained(repo).to(device), Sam2VideoProcessor.from_pretrained(repo)
    for path in paths:
        ours = partial(track_motion, sam, FileVideoReader(path))
        motion, (seconds,) = ours(), harness.measure_median_seconds([ours], 3)
        frames = FileVideoReader(path).metadata.times.searchsorted(motion.times - 1e-6)
        centroids = motion.objects[0].centres @ [1, 1j]
        first = np.flatnonzero(np.isfinite(centroids) & (motion.times >= motion.start))[0]
        baseline, centres = harness.measure_min_seconds(
            partial(track_with_stock_sam, *stock, path, int(frames[first]), centroids[first])
        )
        harness.print_comparison(
            f"Track {Path(path).name}, {len(centres)} frames", seconds, baseline, "s", device.type.upper()
        )
        apart = abs(centroids - centres[frames]) / motion.objects[0].size
        print(f"  {np.isfinite(apart).sum()} are {np.nanquantile(apart, [0.5, 1]).round(3)} sizes apart (50%, all)")
        if sam.video.dtype != torch.float32:
            (slower,) = harness.measure_median_seconds(
                [partial(track_motion, load_sam(hub.resolve(SAM, CATALOG)).to(device), FileVideoReader(path))], 3
            )
            harness.print_comparison("  ours in float32", slower, baseline, "s", device.type.upper())


def decode_once(path):
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


def measure_search_memory(path):
    return harness.measure_peak_memory(partial(detect_active_segment, FileVideoReader(path)))[0] / 1e6


def time_search():
    for name, options in (("B-frames", {}), ("no B-frames", {"bf": "0"})):
        path = synthetic_data.get_single_event_clip(180, options)
        seconds, baseline = harness.measure_median_seconds(
            [partial(detect_active_segment, FileVideoReader(path)), partial(decode_once, path)], 5
        )
        harness.print_comparison(f"Find the action at 90 s in 3 min, {name}", seconds, baseline, "s")
        print(f"  found {detect_active_segment(FileVideoReader(path)).span}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for seconds in (20, 180, 900):
            clip = synthetic_data.get_single_event_clip(seconds, {})
            print(f"Memory for {seconds} s: {pool.apply(measure_search_memory, [clip]):.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="*", type=Path)
    parser.add_argument("--only", choices=("tracking", "search"))
    args = parser.parse_args()
    if args.only != "tracking":
        time_search()
    if args.only != "search":
        time_tracking(
            args.clips
            or [synthetic_data.get_or_create("bounce.mp4", lambda path: render_handheld_clip(path, 0.7, 0.45, 1))]
        )


if __name__ == "__main__":
    main()
