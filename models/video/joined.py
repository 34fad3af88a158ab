"""Reads several consecutive video files as one video."""

import os
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..errors import ViperError
from ..progress import Progress
from ..sampled_frames import FrameSizeFn
from .frame_conversion import compute_letterbox_size, pad_to_size
from .frame_index import UnreliablePacketsError
from .reader import (
    TOO_FEW_FRAMES_MESSAGE,
    FileVideoReader,
    FrameConsumer,
    ReadProgress,
    Timeline,
    TimelineSelector,
    VideoReader,
    VideoTrack,
    describe_frame_count,
)

DEFAULT_FRAME_SECONDS = 1 / 25
"""The duration of a segment whose only frame declares none."""
MAX_OPEN_SEGMENTS = 8
"""Opening a file decodes its first frames, so this many stay open between indexing and decoding."""


class SegmentReader:
    """Indexes one segment, and later decodes it, reopening the file if it was closed in between."""

    def __init__(self, file_reader: FileVideoReader, size: FrameSizeFn, read_progress: ReadProgress) -> None:
        self.file_reader, self.size, self.read_progress = file_reader, size, read_progress
        self._stack = ExitStack()
        self._track: VideoTrack[Any] | None = None
        timeline = self._open_track().compute_timeline()
        self.times, self.offset = timeline.times, timeline.offset
        self.duration = timeline.duration or DEFAULT_FRAME_SECONDS

    def decode_frames(self, indices: list[int]) -> Generator[np.ndarray, None, None]:
        """Closes the file afterwards, which frees the decoder's buffers."""
        with self._stack:
            track, self._track = self._open_track(), None
            yield from track.decode_frames(indices, self.read_progress)

    def close(self) -> None:
        self._track = None
        self._stack.close()

    def _open_track(self) -> VideoTrack[Any]:
        if self._track is None:
            self._track = self._stack.enter_context(self.file_reader.open_track(self.size, self.read_progress))
        return self._track


@dataclass(eq=False)
class JoinedVideoReader(VideoReader):
    """Each segment starts when the last frame of the previous one ends, and is letterboxed to the first one's shape."""

    segments: Sequence[FileVideoReader]
    _display_size: tuple[int, int] | None = field(default=None, init=False)

    def _stream_frames[T](
        self, select_indices: TimelineSelector, size: FrameSizeFn, consume: FrameConsumer[T], progress: Progress
    ) -> T:
        for _ in self.segments:  # a segment that raises this is then indexed by decoding, so it raises it only once
            with suppress(UnreliablePacketsError):
                return self._read_once(select_indices, size, consume, progress)
        return self._read_once(select_indices, size, consume, progress)

    def _read_once[T](
        self, select_indices: TimelineSelector, size: FrameSizeFn, consume: FrameConsumer[T], progress: Progress
    ) -> T:
        read_progress = ReadProgress(progress)
        with ExitStack() as stack:
            readers = self._index_segments(stack, partial(self._compute_frame_size, size), read_progress)
            *start_times, duration = np.cumsum([0.0, *(reader.duration for reader in readers)]).tolist()
            times = np.concatenate([reader.times + start for reader, start in zip(readers, start_times, strict=True)])
            indices = np.array(select_indices(Timeline(times, duration, readers[0].offset)), dtype=int)
            read_progress.total = len(indices)
            return consume(times[indices], stack.enter_context(closing(self._decode_frames(readers, indices, size))))

    def _index_segments(self, stack: ExitStack, size: FrameSizeFn, read_progress: ReadProgress) -> list[SegmentReader]:
        """Returns the readers of the segments that have frames. `stack` closes them."""
        readers, sources = [], [segment.source for segment in self.segments]
        for index, segment in enumerate(self.segments):
            reader = stack.enter_context(closing(SegmentReader(segment, size, read_progress)))
            shares_file_object = not isinstance(segment.source, str | os.PathLike) and sources.count(segment.source) > 1
            if index >= MAX_OPEN_SEGMENTS or shares_file_object:
                reader.close()
            if len(reader.times):
                readers.append(reader)
        if (frame_count := sum(len(reader.times) for reader in readers)) < 2:
            raise ViperError(
                f"The joined video has {describe_frame_count(frame_count)}, {TOO_FEW_FRAMES_MESSAGE}. "
                "Widen or move the trim."
            )
        return readers

    def _decode_frames(
        self, readers: Sequence[SegmentReader], indices: np.ndarray, size: FrameSizeFn
    ) -> Generator[np.ndarray, None, None]:
        for reader in readers:
            local_indices = indices[(indices >= 0) & (indices < len(reader.times))].tolist()
            indices = indices - len(reader.times)
            if local_indices:
                for frame in reader.decode_frames(local_indices):
                    assert self._display_size
                    yield pad_to_size(frame, size(*self._display_size))
            elif not self._display_size:  # the first segment sets the shape, even if none of its frames is requested
                reader.read_progress.total += 1
                list(reader.decode_frames([0]))

    def _compute_frame_size(self, size: FrameSizeFn, height: int, width: int) -> tuple[int, int]:
        """Returns the output size, before padding, of a segment that is displayed at `height` x `width`."""
        self._display_size = self._display_size or (height, width)
        return compute_letterbox_size((height, width), self._display_size, size(*self._display_size))
