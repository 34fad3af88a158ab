"""Writes H.264 MP4 files."""

import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch

from ..files import atomic_path
from .scaler import Scaler

BT709, SRGB, LIMITED_RANGE = 1, 13, 1


def write_video(path: str | os.PathLike[str], frames: torch.Tensor, fps: float) -> None:
    """Encodes uint8 `frames`, [count, height, width, 3]. H.264 needs even sides, so an odd side is edge-padded."""
    if frames.dtype != torch.uint8 or frames.ndim != 4 or frames.shape[3] != 3 or not frames.numel():
        raise ValueError(f"frames must be uint8 [count, height, width, 3], not {frames.dtype} {list(frames.shape)}")
    padding = (0, frames.shape[1] % 2), (0, frames.shape[2] % 2), (0, 0)
    size = frames.shape[1] + padding[0][1], frames.shape[2] + padding[1][1]
    rate, scaler = Fraction(fps).limit_denominator(1001), Scaler()
    with (
        atomic_path(Path(path)) as temporary_path,
        av.open(f"file:{temporary_path}", "w", "mp4", {"movflags": "faststart"}) as container,
    ):
        stream = container.add_stream("libx264", rate, {"crf": "18"})
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *size, "yuv420p"
        codec.colorspace, codec.color_primaries, codec.color_trc, codec.color_range = BT709, BT709, SRGB, LIMITED_RANGE
        for index, rgb in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.pad(rgb.cpu().numpy(), padding, "edge"), "rgb24")
            frame = scaler.convert(frame, size, "yuv420p", "bt709")
            frame.pts, frame.time_base = index, 1 / rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
