"""The files that the browser is sent, so that a node can show what it read or made."""

import hashlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import folder_paths
import numpy as np
from PIL import Image
from torch import Tensor

from ...models.files import write_bytes_atomically
from ...models.sampled_frames import SampledFrames
from ...models.video import VideoReader

MAX_THUMBNAIL_SIZE = 192


def compute_thumbnail_size(height: int, width: int, max_size: int = MAX_THUMBNAIL_SIZE) -> tuple[int, int]:
    scale = min(1.0, max_size / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def create_frames_preview(
    clip: SampledFrames, reader: VideoReader
) -> dict[str, list[tuple[str, float, tuple[float, ...]]]]:
    """Returns a JPEG with the frames stacked from top to bottom, their aspect ratio, and their times.

    The times are those of the untrimmed clip. They are in a tuple, because ComfyUI counts every dict among the files
    that a job made.
    """
    thumbnails = [np.asarray(_create_thumbnail(frame.numpy())) for frame in clip.frames]
    height, width, _ = thumbnails[0].shape
    filename, start = _save_image(Image.fromarray(np.concatenate(thumbnails)), ".jpg"), reader.offset + clip.start
    return {"frames": [(filename, width / height, tuple(start + time for time in clip.times))]}


def create_thumbnail_preview(image: Tensor | np.ndarray, max_size: int = MAX_THUMBNAIL_SIZE) -> str:
    """`image` is uint8 [height, width, 3]."""
    return _save_image(_create_thumbnail(np.asarray(image), max_size), ".jpg")


def create_image_preview(frames: Sequence[Image.Image], fps: float = 1.0) -> dict[str, list[str]]:
    """Saves one image, or an animation."""
    options = {"save_all": True, "append_images": frames[1:], "duration": round(1000 / fps), "method": 0}
    return {"picture": [_save_image(frames[0], ".webp", **options)]}


def save_temp_file(content: bytes, suffix: str) -> str:
    """Returns its name in the temp directory. It is named by content, so equal previews are stored and shown once."""
    path = Path(folder_paths.get_temp_directory(), f"viper_{hashlib.sha256(content).hexdigest()[:32]}{suffix}")
    if not path.exists():
        write_bytes_atomically(path, content)
    return path.name


def _create_thumbnail(pixels: np.ndarray, max_size: int = MAX_THUMBNAIL_SIZE) -> Image.Image:
    image = Image.fromarray(pixels)
    image.thumbnail((max_size, max_size))
    return image


def _save_image(image: Image.Image, suffix: str, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, Image.registered_extensions()[suffix], quality=85, **options)
    return save_temp_file(buffer.getvalue(), suffix)
