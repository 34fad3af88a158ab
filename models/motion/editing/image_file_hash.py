"""The hash that an RGB JPEG or an 8-bit RGB PNG has in a workflow.

Load Image decodes with FFmpeg. Its pixels differ from `read_image`'s in rounding and chroma upsampling, and because it
applies neither a color profile nor alpha.
"""

import warnings
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
from PIL import ExifTags, Image, ImageOps

from ...image import EXIF_ERRORS
from .scene_input import compute_image_hash


def compute_workflow_image_hash(path: Path) -> str | None:
    """`path` must be an image that `read_image` accepts. Returns None if FFmpeg cannot decode it.

    Load Image then decodes it with Pillow, as `read_image` does.
    """
    try:
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            pixels = next(container.decode(video=0)).to_ndarray(format="rgb24")
    except (av.FFmpegError, ValueError, IndexError, StopIteration):
        return None
    return compute_image_hash(_apply_orientation(pixels, path))


def _apply_orientation(pixels: np.ndarray, path: Path) -> np.ndarray:
    """Applies the EXIF orientation of the file at `path`."""
    image = Image.fromarray(pixels)
    with warnings.catch_warnings(action="ignore"), Image.open(path) as source, suppress(*EXIF_ERRORS):
        image.getexif()[ExifTags.Base.Orientation] = source.getexif().get(ExifTags.Base.Orientation, 1)
    return np.asarray(ImageOps.exif_transpose(image))
