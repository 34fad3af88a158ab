"""Functions that read a video in one call."""

from typing import NamedTuple

import torch

from ..errors import ViperError
from ..progress import Progress, no_op_progress
from ..sampled_frames import FrameSizeFn, SampledFrames
from .animated_image import AnimatedImage, is_animated_image
from .decoder import PacketDecoder
from .frame_conversion import Crop, FrameConverter, get_original_size
from .frame_sampling import resample_indices
from .reader import FileVideoReader, TensorVideoReader, check_frame_rate
from .source import VideoSource, open_source, open_video


class VideoInfo(NamedTuple):
    """A video's displayed size in pixels, and its duration in seconds."""

    height: int
    width: int
    duration: float


def sample_clip(
    source: VideoSource,
    frames: int,
    size: FrameSizeFn,
    *,
    start: float = 0.0,
    duration: float = 0.0,
    crop: Crop | None = None,
    progress: Progress = no_op_progress,
) -> SampledFrames:
    """Returns up to `frames` frames, uniformly spaced in time. A `duration` of 0 reads to the end."""
    return FileVideoReader(source, start, duration, crop).sample_uniform(frames, size, progress)


def resample_clip(source: VideoSource, fps: float, max_frames: int, size: FrameSizeFn) -> torch.Tensor:
    """Returns the frames displayed at 0, 1/fps, 2/fps..., at most `max_frames`, as uint8 [count, height, width, 3]."""
    check_frame_rate(fps)
    if max_frames < 1:
        raise ViperError(f"max_frames is {max_frames}, but must be at least 1.")
    return (
        FileVideoReader(source)
        .read_frames(lambda times, end: resample_indices(times, end, fps, max_frames), size)
        .frames
    )


def probe(source: VideoSource) -> VideoInfo:
    """Validates `source`, and returns its size and duration from its packets and its first frame."""
    metadata = FileVideoReader(source).metadata
    return VideoInfo(metadata.height, metadata.width, metadata.duration)


def first_frame(source: VideoSource) -> torch.Tensor:
    """Returns the first frame as uint8 [height, width, 3]. Accepts a video that has only one frame."""
    with open_source(source) as media_file:
        if is_animated_image(media_file):
            return torch.from_numpy(AnimatedImage(media_file).convert_frame(0, get_original_size).copy())
        with open_video(media_file) as video:
            frame = next(PacketDecoder(video).decode_all(), None)
            if frame is None:
                raise video.make_corruption_error("it has no frame that can be decoded")
            return torch.from_numpy(FrameConverter(video, frame, get_original_size).convert_frame(frame).copy())


def sample_frames(
    images: torch.Tensor,
    fps: float,
    frames: int,
    size: FrameSizeFn,
    progress: Progress = no_op_progress,
    *,
    transfer: int = 0,
) -> SampledFrames:
    """Like `sample_clip`, for `images`, [count, height, width, channels].

    `transfer` is `color.PQ` or `color.HLG` for HDR.
    """
    return TensorVideoReader(images, fps, transfer).sample_uniform(frames, size, progress)
