"""Converts decoded frames to sRGB, in display orientation and at the output size."""

import math
import struct
from typing import Any, cast

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer

from ..sampled_frames import FrameSizeFn
from . import color
from .scaler import Scaler, composite_on_black
from .source import CONVERSION_ADVICE, VideoFile

Crop = tuple[int, int, int, int]
"""(left, top, width, height) in stored pixels, after rotation to display orientation."""

MAX_PIXEL_ASPECT_RATIO = 8
UNSPECIFIED_TRANSFER = 2
SIDE_DATA_TYPES = "DISPLAYMATRIX", "CONTENT_LIGHT_LEVEL", "MASTERING_DISPLAY_METADATA", "DOVI_METADATA"


def get_original_size(height: int, width: int) -> tuple[int, int]:
    return height, width


def compute_letterbox_size(
    shape: tuple[int, int], reference_shape: tuple[int, int], size: tuple[int, int]
) -> tuple[int, int]:
    """Returns the (height, width) for a frame of `shape`, if a frame of `reference_shape` fills `size`."""
    aspect_ratio = shape[1] / shape[0] * reference_shape[0] / reference_shape[1]
    if abs(aspect_ratio - 1) < 0.02:
        return size
    return max(1, round(size[0] / max(aspect_ratio, 1))), max(1, round(size[1] * min(aspect_ratio, 1)))


def pad_to_size(frame: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Centers a [height, width, channels] frame between black bars."""
    if frame.shape[:2] == size:
        return frame
    rows, columns = size[0] - frame.shape[0], size[1] - frame.shape[1]
    return np.pad(frame, ((rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2), (0, 0)))


class FrameConverter:
    """Converts all frames to one size, with the orientation, aspect ratio and peak luminance of the first."""

    def __init__(self, video: VideoFile, frame: av.VideoFrame, size: FrameSizeFn, crop: Crop | None = None) -> None:
        self.video, self.crop = video, crop
        self.scaler, self.post_crop_scaler = Scaler(), Scaler()
        side_data = _read_side_data(frame)
        if "DOVI_METADATA" in side_data and video.stream.codec_context.color_trc == UNSPECIFIED_TRANSFER:
            raise video.make_error(
                "is Dolby Vision profile 5, whose colours need a Dolby player. Export it as SDR or HDR10."
            )
        self._read_orientation(side_data.get("DISPLAYMATRIX"), frame.rotation)
        self.peak_nits = _read_peak_nits(side_data)

        self.stored_size = self._orient_size(frame.height, frame.width)
        height, width = self._orient_size(crop[3], crop[2]) if crop else (frame.height, frame.width)
        pixel_aspect_ratio = float(video.stream.sample_aspect_ratio or 1)
        if not 1 / MAX_PIXEL_ASPECT_RATIO <= pixel_aspect_ratio <= MAX_PIXEL_ASPECT_RATIO:
            raise video.make_error(
                f"has an unsupported pixel aspect ratio of {pixel_aspect_ratio:g}. {CONVERSION_ADVICE}"
            )
        self.size = size(*self._orient_size(height, max(1, round(width * pixel_aspect_ratio))))

    def _read_orientation(self, matrix: bytes | None, rotation: int) -> None:
        cos, sin = math.cos(math.radians(rotation)), math.sin(math.radians(rotation))
        a, b, _, c, d = struct.unpack_from("=5i", matrix) if matrix else (cos, -sin, 0, sin, cos)
        angle = math.degrees(math.atan2(b, a))
        if 1 < angle % 90 < 89:
            raise self.video.make_error(
                f"has a rotation of {angle:.0f} degrees, not a multiple of 90. {CONVERSION_ADVICE}"
            )
        self.is_transposed = abs(b) > abs(a)
        y_scale, x_scale = (b, c) if self.is_transposed else (d, a)
        self.flips = slice(None, None, -1 if y_scale < 0 else 1), slice(None, None, -1 if x_scale < 0 else 1)

    def _orient_size(self, height: int, width: int) -> tuple[int, int]:
        return (width, height) if self.is_transposed else (height, width)

    def convert_frame(self, frame: av.VideoFrame) -> np.ndarray:
        size = self._compute_content_size(frame)
        codec = self.video.stream.codec_context
        transfer, primaries = codec.color_trc, codec.color_primaries
        is_high_bit_depth = color.needs_srgb_conversion(transfer, primaries)
        has_alpha = frame.format.has_palette or any(component.is_alpha for component in frame.format.components)
        pixel_format = (("rgb24", "rgba"), ("rgb48le", "rgba64le"))[is_high_bit_depth][has_alpha]
        scaled_size = self._orient_size(*(self.stored_size if has_alpha or self.crop else size))
        try:
            rgb = self.scaler.convert(frame, scaled_size, pixel_format).to_ndarray()
        except av.FFmpegError as error:
            raise self.video.make_error(
                f"is in a colour space that FFmpeg cannot convert. {CONVERSION_ADVICE}"
            ) from error
        rgb = (rgb.swapaxes(0, 1) if self.is_transposed else rgb)[self.flips]
        if self.crop:
            left, top, width, height = self.crop
            rgb = rgb[top : top + height, left : left + width]
        rgb = self.post_crop_scaler.resize(composite_on_black(rgb) if has_alpha else rgb, size)
        if is_high_bit_depth:
            rgb = color.convert_to_srgb(rgb, transfer, primaries, self.peak_nits)
        return pad_to_size(rgb, self.size)

    def _compute_content_size(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Returns the size before padding. Frames after a resolution change are letterboxed, not stretched."""
        if self.crop:
            return self.size
        return compute_letterbox_size(self._orient_size(frame.height, frame.width), self.stored_size, self.size)


def _read_side_data(frame: av.VideoFrame) -> dict[str, bytes]:
    try:
        # `frame.side_data` creates a reference cycle, which holds the decoder's buffers until garbage collection.
        entries = cast(Any, SideDataContainer)(frame)
    except ValueError:  # PyAV 16 raises on an unknown side data type, such as a Motion JPEG's EXIF
        return {}
    return {kind: bytes(entries[kind]) for kind in SIDE_DATA_TYPES if kind in entries}


def _read_peak_nits(side_data: dict[str, bytes]) -> float:
    """Returns the content's peak luminance (MaxCLL), or else that of the mastering display."""
    peak = 0.0
    if content := side_data.get("CONTENT_LIGHT_LEVEL"):
        peak = struct.unpack_from("=I", content)[0]
    if not peak and (display := side_data.get("MASTERING_DISPLAY_METADATA")):
        numerator, denominator = struct.unpack_from("=2i", display, 72)
        peak = numerator / max(denominator, 1)
    return min(max(peak, color.WHITE_NITS), 10_000) if peak > 0 else color.PEAK_NITS
