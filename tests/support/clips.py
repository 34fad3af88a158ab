"""Writes test videos with PyAV, independently of the product's writer."""

import os
import struct
import sys
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

INDEX_BITS = 16
FAST_ENCODER_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "18"},
    "libx265": {"preset": "ultrafast", "crf": "10", "x265-params": "log-level=none:bframes=0"},
    "libsvtav1": {"preset": "11", "crf": "10"},
    "libvpx": {"deadline": "realtime", "cpu-used": "-8", "b": "1M"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "20", "b": "0"},
}


@contextmanager
def restore_scheduling_policy():
    """Under root on Linux, SVT-AV1 leaves the calling thread in SCHED_FIFO.

    Every later server and browser would inherit that, and a busy thread of theirs would starve all others.
    """
    previous = (os.sched_getscheduler(0), os.sched_getparam(0)) if sys.platform == "linux" else None
    try:
        yield
    finally:
        if previous:
            os.sched_setscheduler(0, *previous)


@restore_scheduling_policy()
def write_clip(
    path,
    frames,
    *,
    fps=24,
    times=None,
    codec="libx264",
    pixels="yuv420p",
    options=None,
    container=None,
    muxer=None,
    audio=0.0,
    **tags,
):
    """Encodes RGB or RGBA arrays, or av.VideoFrames, at a constant rate or at `times` in seconds.

    `audio` adds that many seconds of silence, and `tags` are set on the encoder.
    """
    rate = Fraction(fps).limit_denominator(1001)
    time_base = 1 / rate if times is None else Fraction(1, 60_000)
    with av.open(f"file:{path}", "w", container, muxer or {}) as output:
        stream = output.add_stream(codec, rate, {**FAST_ENCODER_OPTIONS.get(codec, {}), **(options or {})})
        audio_stream = output.add_stream("aac", 8000, layout="mono") if audio else None
        for index, frame in enumerate(frames):
            if isinstance(frame, np.ndarray):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), ("rgb24", "rgba")[frame.shape[2] - 3])
            if index == 0:
                settings = {"width": frame.width, "height": frame.height, "pix_fmt": pixels, "time_base": time_base}
                for name, value in {**settings, **tags}.items():
                    setattr(stream.codec_context, name, value)
            frame.pts, frame.time_base = index if times is None else round(times[index] / time_base), time_base
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
        if audio_stream:
            _add_silence(output, audio_stream, audio)
    return Path(path)


def _add_silence(output, stream, seconds):
    frame = av.AudioFrame.from_ndarray(np.zeros((1, int(8000 * seconds)), np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    output.mux(stream.encode(frame) + stream.encode(None))


def render_ball_frame(time, size=(96, 128), *, restitution=0.75, gravity=6.0, colour=(220, 60, 40)):
    """Renders a ball `time` seconds after its release. `gravity` is in drop heights per second squared."""
    speed = (2 * gravity) ** 0.5
    flight_time = time + speed / gravity
    while flight_time > 2 * speed / gravity and speed > 0.01:
        flight_time, speed = flight_time - 2 * speed / gravity, speed * restitution
    elevation = max(0.0, speed * flight_time - gravity * flight_time**2 / 2)
    height, width = size
    radius, floor = min(size) / 10, 0.9 * height
    x, y = width * (0.5 - 0.3 * np.cos(time)), floor - radius - elevation * (floor - 2.5 * radius)
    image = np.full((height, width, 3), (200, 220, 240), np.uint8)
    image[round(floor) :] = (90, 70, 50)
    rows, columns = np.ogrid[:height, :width]
    image[(rows - y) ** 2 + (columns - x) ** 2 <= radius**2] = colour
    return image


def write_bouncing_ball(
    path, *, seconds=2.0, fps=24, size=(96, 128), restitution=0.75, gravity=6.0, colour=(220, 60, 40), **encoding
):
    """Writes an H.264 clip of a bouncing ball and returns its path. `size` is (height, width), both even."""
    times = encoding.get("times") or [index / fps for index in range(round(seconds * fps))]
    ball = {"restitution": restitution, "gravity": gravity, "colour": colour}
    return write_clip(path, (render_ball_frame(time, size, **ball) for time in times), fps=fps, **encoding)


def write_numbered_clip(path, count, **encoding):
    """Writes `count` frames that encode their indices as binary stripes, for `decode_frame_numbers`."""
    stripes = ((index >> np.arange(INDEX_BITS) & 1).astype(np.uint8).repeat(8) * 255 for index in range(count))
    return write_clip(path, (np.broadcast_to(row[:, None], (32, INDEX_BITS * 8, 3)) for row in stripes), **encoding)


def decode_frame_numbers(frames):
    frames = np.asarray(frames)
    columns = ((np.arange(INDEX_BITS) + 0.5) * frames.shape[2] / INDEX_BITS).astype(int)
    return ((frames[:, frames.shape[1] // 2, columns, 1] > 127) @ (1 << np.arange(INDEX_BITS))).tolist()


def write_audio_only(path, *, cover=False):
    """Writes an MP4 or M4A with one second of audio and no video. `cover` adds cover art."""
    with av.open(f"file:{path}", "w", "mp4") as output:
        audio_stream = output.add_stream("aac", 8000, layout="mono")
        if cover:
            cover_stream = output.add_stream("png", width=128, height=96, pix_fmt="rgb24")
            cover_stream.disposition = av.stream.Disposition.attached_pic.value
            output.mux(
                cover_stream.encode(av.VideoFrame.from_ndarray(render_ball_frame(0), "rgb24"))
                + cover_stream.encode(None)
            )
        _add_silence(output, audio_stream, 1)
    return Path(path)


def set_display_matrix(path, a, b, c, d):
    """Tags an MP4 so that players move (x, y) to (ax + cy, bx + dy). (0, 1, -1, 0) is a phone held upright."""
    data = bytearray(path.read_bytes())
    fixed_point = [round(value * 65536) for value in (a, b, 0, c, d)]
    struct.pack_into(">5i", data, data.index(b"tkhd", data.rindex(b"moov")) + 44, *fixed_point)
    path.write_bytes(data)
    return path
