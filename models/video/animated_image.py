"""Animated WebP and AVIF, through Pillow. FFmpeg cannot decode the former, and reads the latter as a still image."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from ..sampled_frames import FrameSizeFn
from .frame_conversion import Crop
from .frame_index import TrimWindow
from .scaler import Scaler, composite_on_black
from .source import CONVERSION_ADVICE, MediaFile

ANIMATION_TIME_BASE = 0.001
DEFAULT_FRAME_MILLISECONDS = 100
"""The duration that browsers use for a frame that declares none."""


def is_animated_image(media_file: MediaFile) -> bool:
    media_file.file.seek(0)
    header = media_file.file.read(32)
    return header[8:12] == b"WEBP" or (header[4:8] == b"ftyp" and b"avis" in header[8:])


class AnimatedImage:
    def __init__(self, media_file: MediaFile) -> None:
        self.media_file, self.scaler = media_file, Scaler()
        Image.init()
        with _translate_decode_errors(media_file):
            self.image = Image.open(media_file.file, formats=[name for name in ("WEBP", "AVIF") if name in Image.OPEN])
        media_file.check_size(*self.image.size)

    def convert_frame(self, index: int, size: FrameSizeFn, crop: Crop | None = None) -> np.ndarray:
        self.load_frame(index)
        frame = composite_on_black(np.array(ImageOps.exif_transpose(self.image).convert("RGBA")))
        if crop:
            left, top, width, height = crop
            frame = frame[top : top + height, left : left + width]
        return self.scaler.resize(frame, size(frame.shape[0], frame.shape[1]))

    def load_frame(self, index: int) -> int:
        """Decodes frame `index`, and returns its duration in milliseconds."""
        with _translate_decode_errors(self.media_file):
            self.image.seek(index)
            self.image.load()
        return round(self.image.info.get("duration") or DEFAULT_FRAME_MILLISECONDS)


class AnimatedImageFrameIndex:
    """Indexes frames by decoding them, because Pillow reports a frame's duration only after decoding."""

    def __init__(self, animation: AnimatedImage, window: TrimWindow, check_cancelled: Callable[[], None]) -> None:
        boundaries = [0]
        while len(boundaries) <= getattr(animation.image, "n_frames", 1) and boundaries[-1] < window.end_pts:
            check_cancelled()
            boundaries.append(boundaries[-1] + animation.load_frame(len(boundaries) - 1))
        pts = np.array(boundaries[:-1])
        self.window, self.frame_numbers = window, np.flatnonzero(window.contains(pts))
        self.times, self.end = pts[self.frame_numbers] * ANIMATION_TIME_BASE, boundaries[-1] * ANIMATION_TIME_BASE

    def decode_frames(self, indices: list[int]) -> Iterator[int]:
        return iter(self.frame_numbers[indices].tolist())


@contextmanager
def _translate_decode_errors(media_file: MediaFile) -> Iterator[None]:
    try:
        yield
    except Image.UnidentifiedImageError as error:
        raise media_file.make_error(
            f"is truncated or damaged, or this Pillow cannot read its format. {CONVERSION_ADVICE}"
        ) from error
    except (OSError, EOFError, SyntaxError, ValueError, RuntimeError, Image.DecompressionBombError) as error:
        raise media_file.make_corruption_error(str(error)) from error
