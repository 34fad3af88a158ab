"""Frames sampled from a video, with their timestamps."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

FrameSizeFn = Callable[[int, int], tuple[int, int]]
"""Maps a video's displayed (height, width) to the requested output (height, width)."""


@dataclass(frozen=True, eq=False)
class SampledFrames:
    frames: torch.Tensor
    """uint8 [count, height, width, 3], in sRGB and display orientation."""
    times: tuple[float, ...]
    """Each frame's presentation time, in seconds from the first sampled frame."""
    start: float = 0.0
    """The first sampled frame's time, in seconds from the first frame of the `VideoReader`."""
