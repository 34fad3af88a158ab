"""Opens a file's video stream, and reports why an invalid file cannot be read."""

import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from PIL import Image

from ..errors import ViperError

VideoSource = str | os.PathLike[str] | BinaryIO

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf"}
    | {".ts", ".webm", ".wmv", ".3g2", ".apng", ".asf", ".avif", ".dv", ".f4v", ".ivf", ".m2t", ".ogv", ".qt", ".vob"}
    | {".webp", ".y4m"}
)
MAX_FRAME_PIXELS = 8192 * 8192
CONVERSION_ADVICE = "Convert it to an H.264 MP4."
FORMATS_WITH_DURATION = ("mov", "matroska", "avi", "flv", "mxf")
"""The containers that declare a duration. For the others, FFmpeg estimates it from the data present."""
DURATION_TOLERANCE_SECONDS = 0.1

# Playlists (HLS, DASH, concat) are excluded because they open other files and URLs. Audio and image formats are
# allowed so that they get a specific error message.
_CONTAINER_OPTIONS = {
    "format_whitelist": "mov,matroska,gif,apng,avi,mpegts,mpeg,flv,asf,mxf,ogg,dv,ivf,yuv4mpegpipe,"
    "mp3,wav,flac,aac,aiff,png_pipe,jpeg_pipe",
    "protocol_whitelist": "none",
}
# Before 19, PyAV rejects non-UTF-8 metadata unless `metadata_errors` is set. From 19 it rejects that option.
_METADATA_OPTIONS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


class MediaFile:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self.file, self.name = file, name
        if not file.seek(0, 2):
            raise self.make_error("is empty. Download or copy it again.")

    def make_error(self, problem: str) -> ViperError:
        return ViperError(f"{self.name} {problem}")

    def make_corruption_error(self, detail: str) -> ViperError:
        return self.make_error(f"is truncated or damaged ({detail}). Download, copy or export it again.")

    def check_size(self, width: int, height: int) -> None:
        if width * height > MAX_FRAME_PIXELS:
            raise self.make_error(f"has frames of {width}x{height}, past the limit of 8192x8192. Scale it down.")


class VideoFile(MediaFile):
    container: InputContainer
    stream: av.VideoStream

    def __init__(self, file: BinaryIO, name: str) -> None:
        super().__init__(file, name)
        self._open()

    @property
    def format(self) -> str:
        return self.container.format.name.split(",")[0]

    def iterate_packets(self) -> Iterator[av.Packet]:
        """Yields the video packets from the current position, in decode order. Raises at the end if truncated."""
        last_packet, end_time, max_packet_seconds = None, 0.0, 0.0
        for packet in self.container.demux(list(self.container.streams)):
            if not packet.size:
                continue
            time_base, duration_ticks = float(packet.time_base), packet.duration or 0
            end_time = max(end_time, ((packet.pts or packet.dts or 0) + duration_ticks) * time_base)
            if packet.stream_index == self.stream.index:
                if packet.is_corrupt and self.format != "mpegts":  # MPEG-TS also flags harmless splices
                    raise self.make_corruption_error("a frame is incomplete")
                if last_packet and last_packet.dts is not None and packet.dts is not None:
                    duration_ticks = max(duration_ticks, packet.dts - last_packet.dts)
                yield (last_packet := packet)
            max_packet_seconds = max(max_packet_seconds, duration_ticks * time_base)
        if last_packet:  # a declared duration may include audio priming, or an extended last frame
            self._check_truncation(last_packet, end_time + max_packet_seconds + DURATION_TOLERANCE_SECONDS)

    def _check_truncation(self, last_packet: av.Packet, end_time: float) -> None:
        """Raises if the file is truncated, which FFmpeg would read as a shorter video.

        `end_time` is an upper bound, in seconds, on the end of any stream.
        """
        duration_ticks = self.stream.duration
        declared_duration = (
            float(duration_ticks * last_packet.time_base)
            if duration_ticks
            else (self.container.duration or 0) / av.time_base
        )
        if self.format in FORMATS_WITH_DURATION and end_time < declared_duration:
            raise self.make_corruption_error(f"it ends before its declared duration of {declared_duration:.1f} s")
        # An incomplete download may be preallocated with zeros. Uncompressed black frames are also zeros.
        data = bytes(last_packet)
        is_zero_filled = self.stream.codec_context.name not in ("rawvideo", "r210") and not any(data)
        if is_zero_filled or (self.format == "gif" and not self._is_gif_complete(data)):
            raise self.make_corruption_error("its last frame is incomplete")

    def _is_gif_complete(self, last_packet: bytes) -> bool:
        """A GIF declares no duration. FFmpeg includes its trailer, and any later bytes, in the last packet."""
        if (has_trailer := last_packet.rstrip(b"\0").endswith(b"\0;")) or last_packet.endswith(bytes(256)):
            return has_trailer
        try:
            with Image.open(self.file, formats=["GIF"]) as gif:
                gif.seek(getattr(gif, "n_frames", 1) - 1)
                gif.load()
        except (OSError, EOFError, ValueError, IndexError, struct.error, Image.DecompressionBombError):
            return False
        return True

    def rewind(self) -> None:
        """Reopens the file, because not every format is seekable."""
        self.container.close()
        self._open()

    def seek(self, pts: int) -> bool:
        """Seeks to a keyframe near `pts`. Returns False, without seeking, if the format has no keyframe index."""
        if self.format not in ("mov", "matroska"):
            return False
        try:
            self.container.seek(pts, stream=self.stream)
        except av.FFmpegError:
            self.rewind()
        return True

    def _open(self) -> None:
        self.file.seek(0)
        # Without a file name, FFmpeg detects the format from the content only.
        unnamed_file = SimpleNamespace(read=self.file.read, seek=self.file.seek, tell=self.file.tell)
        try:
            # Given as `options`, these would crash PyAV 16 on an FLV.
            self.container = av.open(unnamed_file, "r", container_options=_CONTAINER_OPTIONS, **_METADATA_OPTIONS)
        except (av.FFmpegError, OSError) as error:
            raise self.make_error(
                "is not a video file, or is truncated or damaged. Copy it again, "
                "or choose an MP4, MOV, MKV, WebM or GIF clip."
            ) from error
        try:
            self.stream = self._select_video_stream()
        except ViperError:
            self.container.close()
            raise

    def _select_video_stream(self) -> av.VideoStream:
        streams = self.container.streams
        stream = next((s for s in streams.video if not s.disposition & Disposition.attached_pic), None)
        if stream is None:
            content = "only audio and cover art" if streams.video else "only audio" if streams.audio else "no tracks"
            raise self.make_error(f"has no video: it holds {content}. Choose a clip that shows the motion.")
        if stream.codec_context is None:
            raise self.make_error(f"uses a video codec that FFmpeg cannot decode. {CONVERSION_ADVICE}")
        self.check_size(stream.codec_context.width, stream.codec_context.height)
        return stream


@contextmanager
def open_source(source: VideoSource) -> Iterator[MediaFile]:
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            name = os.fspath(source)
            if not os.path.isfile(name):
                raise ViperError(f"There is no video file at {name}. Give the path of a clip on this computer.")
            try:
                media_file = MediaFile(stack.enter_context(Path(name).open("rb")), name)
            except OSError as error:
                raise ViperError(f"{name} cannot be read ({error.strerror}). Check its permissions.") from error
        else:
            media_file = MediaFile(source, str(getattr(source, "name", "The video")))
        yield media_file


@contextmanager
def open_video(media_file: MediaFile) -> Iterator[VideoFile]:
    """Passes FFmpeg the open file, never its path, which FFmpeg would parse as a URL."""
    video = VideoFile(media_file.file, media_file.name)
    try:
        yield video
    except av.FFmpegError as error:
        raise video.make_corruption_error(error.strerror or "FFmpeg cannot decode it") from error
    finally:
        video.container.close()
