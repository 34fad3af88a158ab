"""Readers that stream selected frames from a video file or a tensor."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import av
import numpy as np
import torch

from ..errors import ViperError
from ..progress import Progress, iterate_with_progress, no_op_progress
from ..sampled_frames import FrameSizeFn, SampledFrames
from . import color
from .animated_image import ANIMATION_TIME_BASE, AnimatedImage, AnimatedImageFrameIndex, is_animated_image
from .frame_conversion import Crop, FrameConverter, get_original_size
from .frame_index import DecodedFrameIndex, FrameIndex, PacketFrameIndex, TrimWindow, UnreliablePacketsError
from .frame_sampling import sample_uniform_indices
from .scaler import Scaler, composite_on_black
from .source import MediaFile, VideoFile, VideoSource, open_source, open_video

type ConvertFrameFn[F] = Callable[[F], np.ndarray]
FrameSelector = Callable[[np.ndarray, float], list[int]]
"""Maps (frame times, duration), in seconds from the first frame, to the ascending indices of the requested frames."""
type FrameConsumer[T] = Callable[[np.ndarray, Iterator[np.ndarray]], T]
"""Called with the selected frames' times, and an iterator of those frames as uint8 [height, width, 3]."""
TimeSpan = tuple[float, float]
"""The first and last time, inclusive, in seconds from the first frame."""

READ_STAGE = "Reading the clip"
TOO_FEW_FRAMES_MESSAGE = "but motion needs at least two"
FULL_SPAN: TimeSpan = (0.0, math.inf)


class Timeline(NamedTuple):
    """The timing of a video's frames, in seconds."""

    times: np.ndarray
    """Each frame's presentation time, from the first frame."""
    duration: float
    offset: float = 0.0
    """The first frame's time in the untrimmed video."""


TimelineSelector = Callable[[Timeline], list[int]]


class VideoMetadata(NamedTuple):
    """The fields of `Timeline`, and the displayed size in pixels."""

    times: np.ndarray
    duration: float
    offset: float
    height: int
    width: int


@dataclass
class ReadProgress:
    """Counts the frames that were delivered, of the `total` requested."""

    progress: Progress
    done: int = 0
    total: int = 0

    def report(self) -> None:
        self.progress(READ_STAGE, self.done, max(self.total, 1))


@dataclass(frozen=True)
class VideoTrack[F]:
    """An open file's frame index, and the conversion of its decoded frames to RGB."""

    file: MediaFile
    frame_index: FrameIndex[F]
    convert_frame: ConvertFrameFn[F]

    def compute_timeline(self) -> Timeline:
        times, window = self.frame_index.times, self.frame_index.window
        start = float(times[0]) if len(times) else 0.0
        origin = 0.0 if window.stream_clock else window.first_pts * window.time_base
        offset = start - origin if window.start or window.stream_clock else 0.0
        return Timeline(times - start, self.frame_index.end - start, offset)

    def decode_frames(self, indices: list[int], read_progress: ReadProgress) -> Iterator[np.ndarray]:
        """Yields the RGB frames at `indices`, which are ascending and may repeat."""
        distinct, repeats = np.unique(indices, return_counts=True)
        for frame, count in zip(self.frame_index.decode_frames(distinct.tolist()), repeats.tolist(), strict=True):
            yield from [self.convert_frame(frame)] * count
            read_progress.done += count
            read_progress.report()


class VideoReader(ABC):
    @property
    def file_name(self) -> str:
        """The file name for messages. Empty unless the frames come from one named file."""
        return ""

    @property
    def offset(self) -> float:
        """The first frame's time in the untrimmed video, in seconds. Reads `metadata` on first use."""
        return self.metadata.offset

    @abstractmethod
    def _stream_frames[T](
        self, select_indices: TimelineSelector, size: FrameSizeFn, consume: FrameConsumer[T], progress: Progress
    ) -> T:
        """Implements `stream_frames`, passing the whole `Timeline` to `select_indices`."""

    def stream_frames[T](
        self,
        select_indices: FrameSelector,
        size: FrameSizeFn,
        consume: FrameConsumer[T],
        progress: Progress = no_op_progress,
    ) -> T:
        """Passes the selected frames to `consume`, and returns its result.

        `select_indices` and `consume` are called again if a file's packet timestamps prove unreliable.
        """
        return self._stream_frames(
            lambda timeline: select_indices(timeline.times, timeline.duration), size, consume, progress
        )

    def read_frames(
        self, select_indices: FrameSelector, size: FrameSizeFn, progress: Progress = no_op_progress
    ) -> SampledFrames:
        return self.stream_frames(select_indices, size, _stack_frames, progress)

    def sample_uniform(
        self, frame_count: int, size: FrameSizeFn, progress: Progress = no_op_progress, span: TimeSpan = FULL_SPAN
    ) -> SampledFrames:
        """Returns `frame_count` frames uniformly spaced over `span`, or all of its frames if it has fewer."""
        if frame_count < 2:
            raise ViperError(f"frames is {frame_count}, {TOO_FEW_FRAMES_MESSAGE}.")

        def select_indices(times: np.ndarray, _: float) -> list[int]:
            first, stop = int(times.searchsorted(span[0] - 1e-6)), times.searchsorted(span[1] + 1e-6)
            return [first + index for index in sample_uniform_indices(times[first:stop], frame_count)]

        return self.read_frames(select_indices, size, progress)

    def validate(self) -> "VideoReader":
        """Raises if the video is unreadable, so that the caller can fail before a model download. Returns `self`."""
        _ = self.metadata
        return self

    @cached_property
    def metadata(self) -> VideoMetadata:
        """The frame times and the displayed size. Decodes only the first frame."""
        timelines: list[Timeline] = []

        def select_first_frame(timeline: Timeline) -> list[int]:
            timelines.append(timeline)
            return [0]

        clip = self._stream_frames(select_first_frame, get_original_size, _stack_frames, no_op_progress)
        _, height, width, _ = clip.frames.shape
        return VideoMetadata(*timelines[-1], height, width)


@dataclass(eq=False)
class FileVideoReader(VideoReader):
    """Reads `duration` seconds from `start`, which counts from the first displayed frame. 0 reads to the end."""

    source: VideoSource
    start: float = 0.0
    duration: float = 0.0
    crop: Crop | None = None
    stream_clock: bool = False
    """Whether `start` counts from the stream's timestamp 0 instead, as in ComfyUI's Trim Video."""
    _has_reliable_packets: bool = field(default=True, init=False, repr=False)

    def __post_init__(self) -> None:
        if not (0 <= self.start <= 1e9 and 0 <= self.duration <= 1e9):
            raise ViperError(
                f"A clip's start and duration must be non-negative seconds, not {self.start:g} and {self.duration:g}."
            )

    @property
    def file_name(self) -> str:
        return os.path.basename(self.source) if isinstance(self.source, str | os.PathLike) else ""

    def _stream_frames[T](
        self, select_indices: TimelineSelector, size: FrameSizeFn, consume: FrameConsumer[T], progress: Progress
    ) -> T:
        def read_once() -> T:
            read_progress = ReadProgress(progress)
            with self.open_track(size, read_progress) as track:
                timeline = track.compute_timeline()
                self._check_frame_count(track.file, len(timeline.times))
                indices = select_indices(timeline)
                read_progress.total = len(indices)
                return consume(timeline.times[indices], track.decode_frames(indices, read_progress))

        with suppress(UnreliablePacketsError):
            return read_once()
        return read_once()

    @contextmanager
    def open_track(self, size: FrameSizeFn, read_progress: ReadProgress) -> Iterator[VideoTrack[Any]]:
        """Opens and indexes the file. Once the block raises `UnreliablePacketsError`, later calls index by decoding."""
        with open_source(self.source) as file, ExitStack() as stack:
            track: VideoTrack[Any]
            if is_animated_image(file):
                animation = AnimatedImage(file)
                window = self._make_trim_window(ANIMATION_TIME_BASE)
                frame_index = AnimatedImageFrameIndex(animation, window, read_progress.report)
                track = VideoTrack(file, frame_index, lambda index: animation.convert_frame(index, size, self.crop))
            else:
                video = stack.enter_context(open_video(file))
                track = VideoTrack(
                    file, self._index_frames(video, read_progress), self._make_frame_converter(video, size)
                )
            try:
                yield track
            except UnreliablePacketsError:
                self._has_reliable_packets = False
                raise

    def _index_frames(self, video: VideoFile, read_progress: ReadProgress) -> FrameIndex[av.VideoFrame]:
        window = self._make_trim_window(float(video.stream.time_base or 1))
        if self._has_reliable_packets:
            with suppress(UnreliablePacketsError):
                return PacketFrameIndex(video, window, read_progress.report)
        return DecodedFrameIndex(video, window, read_progress.report)

    def _make_trim_window(self, time_base: float) -> TrimWindow:
        return TrimWindow(time_base, self.start, self.duration, self.stream_clock)

    def _make_frame_converter(self, video: VideoFile, size: FrameSizeFn) -> ConvertFrameFn[av.VideoFrame]:
        converter = None

        def convert_frame(frame: av.VideoFrame) -> np.ndarray:
            nonlocal converter
            converter = converter or FrameConverter(video, frame, size, self.crop)
            return converter.convert_frame(frame)

        return convert_frame

    def _check_frame_count(self, video: MediaFile, count: int) -> None:
        if count >= 2:
            return
        if self.start or self.duration:
            end_label = f"{self.start + self.duration:g} s" if self.duration else "its end"
            raise video.make_error(
                f"has {describe_frame_count(count)} from {self.start:g} s to {end_label}, {TOO_FEW_FRAMES_MESSAGE}. "
                "Widen or move the trim."
            )
        if not count:
            raise video.make_corruption_error("it has no frame that can be decoded")
        raise video.make_error(f"has only one frame, {TOO_FEW_FRAMES_MESSAGE}. Choose a clip, not a still image.")


@dataclass(eq=False)
class TensorVideoReader(VideoReader):
    """`images` is [count, height, width, channels], and `transfer` is `color.PQ` or `color.HLG` for HDR."""

    images: torch.Tensor
    fps: float
    transfer: int = 0

    def __post_init__(self) -> None:
        check_frame_rate(self.fps)
        shape = list(self.images.shape)
        if len(shape) != 4 or not 1 <= shape[3] <= 4 or 0 in shape[1:]:
            raise ViperError(f"The video's frames have the shape {shape}. Give a batch of images.")
        if shape[0] < 2:
            raise ViperError(
                f"The video has {describe_frame_count(shape[0])}, {TOO_FEW_FRAMES_MESSAGE}. "
                "Give a batch of consecutive frames."
            )

    def _stream_frames[T](
        self, select_indices: TimelineSelector, size: FrameSizeFn, consume: FrameConsumer[T], progress: Progress
    ) -> T:
        count, height, width, _ = self.images.shape
        times = np.arange(count) / float(self.fps)
        indices, shape, scaler = select_indices(Timeline(times, count / float(self.fps))), size(height, width), Scaler()

        def convert_frames() -> Iterator[np.ndarray]:
            for index in iterate_with_progress(indices, READ_STAGE, progress):
                frame = scaler.resize(
                    _convert_to_rgb(self.images[index], np.uint16 if self.transfer else np.uint8), shape
                )
                yield color.convert_to_srgb(frame, self.transfer, color.BT2020) if self.transfer else frame
            progress(READ_STAGE, len(indices), len(indices))

        return consume(times[indices], convert_frames())


def check_frame_rate(fps: float) -> None:
    if not 0 < fps < math.inf:
        raise ViperError(f"The frame rate is {fps}, but must be a number above 0.")


def _stack_frames(times: np.ndarray, frame_iterator: Iterator[np.ndarray]) -> SampledFrames:
    for index, frame in enumerate(frame_iterator):
        if not index:
            frames = np.empty((len(times), *frame.shape), np.uint8)
        frames[index] = frame
    return SampledFrames(torch.from_numpy(frames), tuple((times - times[0]).tolist()), float(times[0]))


def _convert_to_rgb(image: torch.Tensor, dtype: type[np.uint8] | type[np.uint16]) -> np.ndarray:
    image, max_value = image.detach().cpu(), np.iinfo(dtype).max
    if image.is_floating_point():
        frame = image.float().mul(max_value).nan_to_num_().clamp_(0, max_value).round_().numpy().astype(dtype)
    else:
        frame = np.multiply(image.numpy(), max_value // 255, dtype=dtype)
    if frame.shape[2] < 3:
        frame = frame[..., [0, 0, 0, 1][: frame.shape[2] + 2]]
    return composite_on_black(frame) if frame.shape[2] == 4 else frame


def describe_frame_count(count: int) -> str:
    return "only one frame" if count else "no frames"
