"""Frame selection and timestamps."""

import gc
import io
import os
import random
import sys
import tracemalloc
from itertools import accumulate, pairwise

import av
import numpy as np
import pytest
import torch

from comfyui_viper.models.video import (
    FileVideoReader,
    JoinedVideoReader,
    frame_index,
    probe,
    resample_clip,
    sample_clip,
    sample_frames,
)
from comfyui_viper.models.video.decoder import PacketDecoder
from comfyui_viper.models.video.frame_conversion import get_original_size
from comfyui_viper.models.video.frame_sampling import sample_uniform_indices
from support.clips import decode_frame_numbers, write_bouncing_ball, write_clip, write_numbered_clip

OPEN_HEVC = {"x265-params": "log-level=none:keyint=12:open-gop=1:bframes=4:b-adapt=0:scenecut=0"}
LAYERED_HEVC = {"x265-params": "log-level=none:keyint=24:temporal-layers=3:bframes=3"}
B_FRAMES = "keyint=12:bframes=3:b-adapt=0:scenecut=0"
H264 = {"options": {"x264-params": B_FRAMES}}
ENCODINGS = {
    "h264.mp4": H264,
    "h264.mov": H264,
    "h264.mkv": H264,
    "h264.ts": H264,
    "h264.flv": H264,
    "open-gop.mp4": {"options": {"x264-params": B_FRAMES + ":open-gop=1"}},
    "open-gop.mkv": {"options": {"x264-params": B_FRAMES + ":open-gop=1"}},
    "fragmented.mp4": {**H264, "muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc.mp4": {"codec": "libx265", "options": OPEN_HEVC},
    "layered-hevc.mov": {"codec": "libx265", "options": LAYERED_HEVC},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "12"}},
    "browser.webm": {"codec": "libvpx", "options": {"g": "30"}, "muxer": {"live": "1"}},
    "av1.mp4": {"codec": "libsvtav1", "options": {"g": "16"}},
    "prores.mov": {"codec": "prores", "pixels": "yuv422p10le"},
    "mjpeg.avi": {"codec": "mjpeg", "pixels": "yuvj420p"},
    "animation.gif": {"codec": "gif", "pixels": "rgb8"},
}
UNRELIABLE_PACKET_ENCODINGS = {
    "h264.avi": H264,
    "xvid.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "intra-refresh.mp4": {"options": {"x264-params": "keyint=12:intra-refresh=1:bframes=0:scenecut=0"}},
}


@pytest.fixture
def decoded_pts(monkeypatch):
    """Records the pts of each frame that the real decoder outputs."""
    timestamps, decode = [], PacketDecoder.decode

    def record_decoded_frames(self, *args, **kwargs):
        frames = decode(self, *args, **kwargs)
        timestamps.extend(frame.pts for frame in frames)
        return frames

    monkeypatch.setattr(PacketDecoder, "decode", record_decoded_frames)
    return timestamps


@pytest.mark.parametrize("name", [*ENCODINGS, *UNRELIABLE_PACKET_ENCODINGS])
def test_every_container_gives_the_same_frames_and_times(tmp_path, monkeypatch, name):
    if name in ENCODINGS:
        monkeypatch.delattr(frame_index.DecodedFrameIndex, "decode_frames")
    path = write_numbered_clip(tmp_path / name, 101, fps=25, **{**ENCODINGS, **UNRELIABLE_PACKET_ENCODINGS}[name])
    all_frames = sample_clip(path, 200, get_original_size)
    assert decode_frame_numbers(all_frames.frames) == list(range(101))
    for count in (2, 5, 11, 32):
        expected = [int(index * 100 / (count - 1) + 0.5) for index in range(count)]
        clip = sample_clip(path, count, get_original_size)
        assert torch.equal(clip.frames, all_frames.frames[expected])
        assert clip.times == pytest.approx([index / 25 for index in expected], abs=1e-3)
    assert probe(path) == pytest.approx((32, 128, 4.04), abs=1e-3)


@pytest.mark.parametrize("seed", range(200))
def test_uniform_indices_are_distinct_and_nearest(seed):
    rng = random.Random(seed)
    gaps = rng.choice([[1 / 24], [1001 / 30_000], [1 / 60, 1 / 30], [0.01, 0.02, 0.5, 3.0]])
    times = np.array(list(accumulate(rng.choices(gaps, k=rng.randint(1, 300)), initial=rng.uniform(-1, 50))))
    count = rng.randint(2, 80)
    indices = sample_uniform_indices(times, count)
    assert len(indices) == min(count, len(times))
    assert (indices[0], indices[-1]) == (0, len(times) - 1)
    assert all(earlier < later for earlier, later in pairwise(indices))
    sample_times = np.linspace(times[0], times[-1], count)
    if sample_times[1] - sample_times[0] > max(gaps):
        nearest = np.abs(times[:, None] - sample_times).min(0)
        assert np.abs(times[indices] - sample_times) == pytest.approx(nearest, abs=1e-9)
    if len(gaps) == 1:
        assert sample_uniform_indices(times.round(3), count) == indices


@pytest.mark.parametrize("seed", range(30))
def test_random_clips_and_windows_match_a_full_decode(tmp_path, seed):
    rng = random.Random(seed)
    name = rng.choice(["h264.mp4", "h264.mkv", "h264.ts", "open-gop.mp4", "open-gop.mkv", "hevc.mp4", "browser.webm"])
    gaps = rng.choices([0.02, 0.04, 0.1], k=rng.randint(60, 150))
    times = list(accumulate(gaps, initial=rng.choice([0, 0.5])))
    path = write_numbered_clip(tmp_path / name, len(times), times=times, **ENCODINGS[name])
    with av.open(path) as container:
        frame_times = np.array([frame.time for frame in container.decode(video=0)])
    frame_times -= frame_times[0]
    all_frames = sample_clip(path, 1000, get_original_size).frames
    assert decode_frame_numbers(all_frames) == list(range(len(times)))
    for _ in range(5):
        start, duration = rng.choice(frame_times[:-10]) + 0.005, rng.choice([0, 0.4, 1.0, 60.0])
        window_indices = np.flatnonzero((frame_times >= start) & (frame_times < start + (duration or 1e9)))
        count = rng.randint(2, 40)
        expected = window_indices[sample_uniform_indices(frame_times[window_indices], count)]
        clip = sample_clip(path, count, get_original_size, start=start, duration=duration)
        assert decode_frame_numbers(clip.frames) == expected.tolist()
        assert torch.equal(clip.frames, all_frames[expected])
        assert clip.times == pytest.approx(frame_times[expected] - frame_times[expected[0]])


@pytest.mark.parametrize("start_time", [0, 10])
@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "h264.ts", "h264.flv", "browser.webm"])
@pytest.mark.parametrize("indexes_by_decoding", [False, True])
def test_trim_window_counts_from_the_first_displayed_frame(
    tmp_path, monkeypatch, name, start_time, indexes_by_decoding
):
    def raise_unreliable_packets(*_):
        raise frame_index.UnreliablePacketsError

    if indexes_by_decoding:
        monkeypatch.setattr(frame_index.PacketFrameIndex, "decode_frames", raise_unreliable_packets)
    path = write_numbered_clip(
        tmp_path / name, 100, times=[start_time + index / 25 for index in range(100)], fps=25, **ENCODINGS[name]
    )
    reader = FileVideoReader(path, 1.99, 1)
    assert decode_frame_numbers(reader.sample_uniform(99, get_original_size).frames) == list(range(50, 75))
    assert reader.offset == pytest.approx(2)
    assert decode_frame_numbers(sample_clip(path, 99, get_original_size, duration=0.99).frames) == list(range(25))


@pytest.mark.parametrize(("start", "stream_clock", "expected"), [(0, False, 0), (0.99, False, 1), (0, True, 10)])
def test_offset_is_valid_before_any_read(tmp_path, start, stream_clock, expected):
    path = write_numbered_clip(tmp_path / "late.mkv", 50, times=[10 + index / 25 for index in range(50)], fps=25)
    first, second = (FileVideoReader(path, start, stream_clock=stream_clock) for _ in range(2))
    assert first.offset == pytest.approx(expected)
    assert JoinedVideoReader([second, first]).offset == pytest.approx(expected)


def test_sampled_positions_are_independent_of_the_frame_rate(tmp_path):
    slow_then_fast = [*np.arange(0, 0.25, 1 / 16), *np.arange(0.25, 0.501, 1 / 120)]
    timings = [{"fps": fps, "seconds": 0.5 + 1 / fps} for fps in (16, 24, 60)] + [{"times": slow_then_fast}]
    for index, timing in enumerate(timings):
        path = write_bouncing_ball(tmp_path / f"{index}.mp4", **timing)
        for frames in (sample_clip(path, 3, get_original_size).frames, resample_clip(path, 4, 99, get_original_size)):
            rows = [(frame[..., 0].int() - frame[..., 2] > 100).nonzero()[:, 0].float().mean() for frame in frames]
            assert rows == pytest.approx([14.4 + 62.4 * 3 * time**2 for time in (0, 0.25, 0.5)], abs=1)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_resampling_returns_the_displayed_frames(tmp_path, suffix):
    path = write_numbered_clip(tmp_path / f"clip.{suffix}", 24, fps=24)
    assert decode_frame_numbers(resample_clip(path, 24, 99, get_original_size)) == list(range(24))
    assert decode_frame_numbers(resample_clip(path, 16, 99, get_original_size)) == [
        index * 3 // 2 for index in range(16)
    ]
    assert decode_frame_numbers(resample_clip(path, 48, 99, get_original_size)) == [index // 2 for index in range(48)]
    assert decode_frame_numbers(resample_clip(path, 12, 3, get_original_size)) == [0, 2, 4]


def test_frames_discarded_by_an_edit_list_are_excluded(tmp_path):
    path = write_numbered_clip(
        tmp_path / "cut.mp4", 40, times=[(index - 7) / 25 for index in range(40)], fps=25, **H264
    )
    clip = sample_clip(path, 3, get_original_size)
    assert decode_frame_numbers(clip.frames) == [7, 23, 39]
    assert clip.times == pytest.approx((0, 0.64, 1.28))
    assert decode_frame_numbers(sample_clip(path, 2, get_original_size, start=0.39).frames) == [17, 39]


def test_stream_starting_between_keyframes_reads_from_the_first_keyframe(tmp_path):
    data = write_numbered_clip(tmp_path / "whole.ts", 60, **H264).read_bytes()
    frame_numbers = decode_frame_numbers(sample_clip(io.BytesIO(data[188 * 20 :]), 99, get_original_size).frames)
    assert frame_numbers[0] in (12, 24)
    assert frame_numbers == list(range(frame_numbers[0], 60))
    assert (
        decode_frame_numbers(sample_clip(io.BytesIO(data[188 * 20 :]), 2, get_original_size, start=0.49).frames)[0]
        == frame_numbers[0] + 12
    )


def test_concatenated_streams_get_monotonic_times(tmp_path):
    data = write_numbered_clip(tmp_path / "part.ts", 30, fps=25, **H264).read_bytes()
    clip = sample_clip(io.BytesIO(data * 2), 99, get_original_size)
    assert decode_frame_numbers(clip.frames) == list(range(30)) * 2
    assert clip.times == pytest.approx(np.arange(60) / 25)


def test_long_video_decodes_fewer_frames_than_per_frame_seeking(tmp_path, decoded_pts):
    path = write_numbered_clip(
        tmp_path / "long.mp4", 10_800, fps=60, options={"x264-params": "keyint=60:scenecut=0:b-adapt=0"}
    )
    frame_numbers = decode_frame_numbers(sample_clip(path, 32, get_original_size).frames)
    assert frame_numbers == np.linspace(0, 10_799, 32).round().tolist()
    assert len(set(decoded_pts)) == len(decoded_pts) < 0.7 * sum(index % 60 + 1 for index in frame_numbers)


def test_progress_reaches_its_total_and_cancels_between_frames(tmp_path, decoded_pts):
    path = write_numbered_clip(tmp_path / "one-keyframe.mp4", 400, options={"x264-params": "keyint=999:scenecut=0"})

    def cancel(stage, done, total):
        if len(decoded_pts) > 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sample_clip(path, 2, get_original_size, progress=cancel)
    assert len(decoded_pts) < 35
    calls = []
    assert decode_frame_numbers(
        sample_clip(path, 2, get_original_size, progress=lambda *call: calls.append(call[1:])).frames
    ) == [0, 399]
    assert calls == sorted(calls)
    assert calls[-1] == (2, 2)


@pytest.mark.parametrize("count", [4, 32, 99])
def test_frames_in_memory_match_the_same_frames_in_a_file(tmp_path, count):
    path = write_bouncing_ball(tmp_path / "lossless.mkv", fps=30, codec="ffv1", pixels="bgr0")
    images = sample_clip(path, 999, get_original_size).frames
    from_file = sample_clip(path, count, lambda height, width: (height // 3, width // 2))
    for batch in (images, images / 255, (images / 255).half()):
        clip = sample_frames(batch, 30, count, lambda height, width: (height // 3, width // 2))
        assert (clip.frames.int() - from_file.frames).abs().max() <= 1
        assert clip.times == pytest.approx(from_file.times, abs=1e-3)


def test_memory_does_not_grow_with_length(tmp_path):
    def measure_peak_bytes(count):
        path = write_numbered_clip(tmp_path / f"{count}.mp4", count, fps=60)
        tracemalloc.start()
        try:
            sample_clip(path, 32, lambda *_: (320, 576))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(10_800) < 1.05 * measure_peak_bytes(300)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads as Linux lists them")
def test_read_leaves_no_running_threads(tmp_path):
    path = write_bouncing_ball(tmp_path / "a.mp4")
    gc.collect()
    initial_threads = set(os.listdir("/proc/self/task"))
    probe(path)
    assert set(os.listdir("/proc/self/task")) <= initial_threads


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's scheduling policies")
def test_writing_an_av1_clip_leaves_the_scheduling_policy_unchanged(tmp_path):
    expected = os.sched_getscheduler(0)
    write_clip(tmp_path / "av1.mp4", np.zeros((2, 64, 64, 3), np.uint8), codec="libsvtav1")
    assert os.sched_getscheduler(0) == expected
