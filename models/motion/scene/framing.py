"""Crops and scales an analyzed image to the video's size."""

import math

import cv2
import numpy as np

from ...errors import ViperError
from ..config import SCENE
from .layout import Scene, SceneAnalysis, Support
from .regions import Box, get_bounding_box, resize_image

DEFAULT_VIDEO_AREA = 640 * 640
DEFAULT_SIZE_MULTIPLE, SIZE_MULTIPLE = 32, 16
"""Wan's 5B model needs multiples of 32 pixels, and its 14B models multiples of 16."""


def resolve_video_size(
    image_shape: tuple[int, ...],
    width: int = 0,
    height: int = 0,
    size_multiple: int = SIZE_MULTIPLE,
    default_area: int = DEFAULT_VIDEO_AREA,
) -> tuple[int, int]:
    """The video's (width, height). A side of 0 follows the aspect ratio of `image_shape`, (height, width, ...).

    Such a side is rounded to `size_multiple`, and two also to `DEFAULT_SIZE_MULTIPLE`, at `default_area` pixels.
    """
    if width < 0 or height < 0:
        raise ViperError(f"The size is {width}x{height}. Set width and height to 0 to follow the image's shape.")
    aspect = image_shape[1] / image_shape[0]
    if not width and not height:
        side, multiple = math.sqrt(default_area / aspect), math.lcm(DEFAULT_SIZE_MULTIPLE, size_multiple)
        return _round_to(side * aspect, multiple), _round_to(side, multiple)
    return width or _round_to(height * aspect, size_multiple), height or _round_to(width / aspect, size_multiple)


def crop_and_resize_scene(
    analysis: SceneAnalysis,
    width: int = 0,
    height: int = 0,
    background: np.ndarray | None = None,
    size_multiple: int = SIZE_MULTIPLE,
    default_area: int = DEFAULT_VIDEO_AREA,
) -> Scene:
    """The scene at the video's size. It runs no model.

    Args:
        analysis: From `analyze_scene`.
        width, height: The video's size in pixels. A side of 0 follows the image's shape.
        background: The same view without the subject, in the image's shape: uint8, or float in 0..1, [H, W, 3].
            It replaces the inpainting of the subject.
        size_multiple: In pixels. The video model needs it of both sides.
        default_area: In pixels, if both sides are 0.

    Raises:
        ViperError: If no crop of that shape holds the subject, or `background` has another shape.
    """
    original, source = analysis.original_image, analysis.scene
    size = resolve_video_size(original.shape, width, height, size_multiple, default_area)
    default_size = resolve_video_size(original.shape, 0, 0, size_multiple, default_area)
    is_shape_requested = bool(width and height) and size != default_size
    center_crop = _get_center_crop(original.shape, *size)
    crop = _shift_crop(center_crop, analysis, size, default_size if is_shape_requested else None)

    def frame_layer(layer: np.ndarray) -> np.ndarray:
        return _resample_crop(layer, crop, original.shape, size)

    def frame_mask(mask: np.ndarray) -> np.ndarray:
        return frame_layer(mask.astype(np.float32)) > 0.5

    def frame_point(x: float, y: float) -> tuple[float, float]:
        x, y = x * original.shape[1] / source.image.shape[1], y * original.shape[0] / source.image.shape[0]
        return (x - crop.left) * size[0] / crop.width, (y - crop.top) * size[1] / crop.height

    # Bilinear with no antialiasing, as ComfyUI scales Wan's start image.
    image = cv2.resize(original[crop.slices].astype(np.float32), size).round().astype(np.uint8)
    support = source.support
    subject = frame_mask(source.subject_mask if analysis.exact_mask is None else analysis.exact_mask)
    tether = None
    if support.tether_mask is not None:
        tether = frame_layer(support.tether_mask.astype(np.float32)) > 0
        subject &= ~tether | frame_mask(source.subject_mask)
        tether &= ~subject
    if not subject.any():
        raise ViperError(f"The subject is smaller than a pixel at {size[0]}x{size[1]}. Raise width and height.")
    obstacles = tuple(mask for obstacle in source.obstacle_masks if (mask := frame_mask(obstacle) & ~subject).any())

    is_inpainted = frame_layer((source.background != source.image).any(axis=2).astype(np.float32)) > 0
    plate = np.where((is_inpainted | subject)[..., None], frame_layer(source.background), image)
    if background is not None:
        _check_background_shape(background.shape, original.shape)
        plate = frame_layer(convert_to_uint8(background))

    surface_y: float = get_bounding_box(subject).bottom
    (left, landing_y), (right, _) = (frame_point(x, support.surface_y) for x in support.surface_span)
    if support.kind != "resting":
        lowest_y = size[1] * SCENE.lowest_landing if support.kind == "airborne" else math.inf
        surface_y = max(surface_y, min(landing_y, lowest_y))
    pivot = support.pivot and frame_point(*support.pivot)
    framed_support = Support(support.kind, float(surface_y), (max(left, 0.0), min(right, size[0])), pivot, tether)
    left, top, right, bottom = np.divide(crop, original.shape[1::-1] * 2).tolist()
    return Scene(
        image,
        subject,
        framed_support,
        obstacles,
        plate,
        crop == center_crop,
        source.is_subject_prompted,
        (left, top, right, bottom),
    )


def convert_to_uint8(image: np.ndarray) -> np.ndarray:
    """Contiguous uint8 RGB of an image that is uint8, or float in 0..1."""
    if image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise ViperError(f"An image must have the shape [height, width, 3], not {list(image.shape)}.")
    if image.dtype != np.uint8:
        image = np.nan_to_num(image * np.float32(255)).clip(0, 255).round()
    return np.ascontiguousarray(image, np.uint8)


def _round_to(length: float, multiple: int) -> int:
    return max(round(length / multiple), 1) * multiple


def _get_center_crop(shape: tuple[int, ...], width: int, height: int) -> Box:
    """The crop that ComfyUI's Wan nodes take: equal whole margins on the two sides that are in excess."""
    ratio = (width / height) / (shape[1] / shape[0])
    margin_x, margin_y = (
        min(max(round((side - side * fraction) / 2), 0), (side - 1) // 2)
        for side, fraction in ((shape[1], ratio), (shape[0], (shape[1] / shape[0]) / (width / height)))
    )
    return Box(margin_x, margin_y, shape[1] - margin_x, shape[0] - margin_y)


def _shift_crop(
    crop: Box, analysis: SceneAnalysis, size: tuple[int, int], suggested_size: tuple[int, int] | None
) -> Box:
    """`crop` if it holds the subject; otherwise the nearest crop of its size that does, with a margin.

    If none does, the error names `suggested_size`. Without that, `size` follows the image's shape, and only its
    rounding trims the subject.
    """
    shape, mask = analysis.original_image.shape, analysis.scene.subject_mask
    scale = max(shape[:2]) / max(mask.shape)
    box = get_bounding_box(mask)
    offsets = []
    for start, length, limit, low, high in (
        (crop.left, crop.width, shape[1], box.left * scale, box.right * scale),
        (crop.top, crop.height, shape[0], box.top * scale, box.bottom * scale),
    ):
        tolerance = scale  # one pixel of the mask
        slack = length - (high - low)
        if slack < -tolerance and suggested_size:
            suggested_width, suggested_height = suggested_size
            raise ViperError(
                f"No crop of the image in the shape {size[0]}x{size[1]} holds the whole subject. Set width and "
                f"height to {suggested_width} and {suggested_height}, or to 0 to follow the image's shape."
            )
        if slack >= -tolerance and (low < start - tolerance or high > start + length + tolerance):
            margin = min(SCENE.crop_margin * length, slack / 2)
            start = round(np.clip(np.clip(start, high + margin - length, low - margin), 0, limit - length))
        offsets.append(start)
    left, top = offsets
    return Box(left, top, left + crop.width, top + crop.height)


def _resample_crop(layer: np.ndarray, crop: Box, shape: tuple[int, ...], size: tuple[int, int]) -> np.ndarray:
    """The part of `layer`, which spans the whole image at any resolution, under `crop` of an image of `shape`."""
    scale_x, scale_y = size[0] / crop.width, size[1] / crop.height
    scaled = resize_image(layer, round(shape[1] * scale_x), round(shape[0] * scale_y))
    translation = np.array([[1, 0, -crop.left * scale_x], [0, 1, -crop.top * scale_y]])
    return cv2.warpAffine(scaled, translation, size, borderMode=cv2.BORDER_REPLICATE)


def _check_background_shape(shape: tuple[int, ...], image_shape: tuple[int, ...]) -> None:
    if abs(shape[1] * image_shape[0] / (shape[0] * image_shape[1]) - 1) > SCENE.crop_margin:
        raise ViperError(
            f"background is {shape[1]}x{shape[0]} and image is {image_shape[1]}x{image_shape[0]}. Connect the same "
            "view without the subject, in the same aspect ratio."
        )
