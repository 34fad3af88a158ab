"""Samples the frames of a reference clip for an MLLM."""

from collections.abc import Callable
from functools import partial

from ..errors import check_range
from ..mllm import MLLM
from ..sampled_frames import FrameSizeFn, SampledFrames
from . import prompts

ReadClipFn = Callable[[int, FrameSizeFn], SampledFrames]
"""Called with (frame count, size function). Returns the sampled frames of the reference clip."""
ReserveMemoryFn = Callable[[int], None]
"""Called with the working memory in bytes just before the MLLM runs, so that the caller can load its weights."""


def read_reference_frames(mllm: MLLM, read_clip: ReadClipFn, frame_count: int, max_pixels: int) -> SampledFrames:
    check_range("frames", frame_count, *prompts.FRAME_LIMITS)
    check_range("max_pixels", max_pixels, *prompts.PIXEL_LIMITS)
    return read_clip(frame_count, partial(mllm.compute_frame_size, max_pixels=max_pixels))
