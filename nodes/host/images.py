"""Validates and converts the IMAGE and MASK outputs of Load Image."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from ...models.errors import ViperError
from ...models.image import convert_comfy_image

BLANK_MASK_THRESHOLD = 1.5 / 255


def get_nonempty_mask(mask: Tensor | None) -> Tensor | None:
    """Returns [count, height, width], or None for the blank mask that Load Image outputs when nothing is masked."""
    if mask is None or not mask.numel():
        return None
    masks = mask.reshape(-1, *mask.shape[-2:])
    return None if len(masks) == 1 and masks.max() < BLANK_MASK_THRESHOLD else masks


def composite_on_white(images: Tensor, masks: Tensor | None) -> Iterator[Tensor]:
    """Yields each image as uint8 [height, width, 3], composited on white where its mask marks it as transparent."""
    if images.ndim != 4 or not images.numel():
        raise ViperError(f"The image has the shape {list(images.shape)}. Connect a batch of at least one image.")
    masks = get_nonempty_mask(masks)
    if masks is None or masks.max() < BLANK_MASK_THRESHOLD:  # an opaque animation has a blank mask for each frame
        return map(convert_comfy_image, images)
    if masks.shape != images.shape[:3]:
        mask_size, image_size = (
            f"{batch.shape[2]}x{batch.shape[1]} (a batch of {len(batch)})" for batch in (masks, images)
        )
        raise ViperError(
            f"The mask is {mask_size} and the image {image_size}, but each image needs its own mask. Connect both "
            "directly from the same Load Image. For a batch, disconnect the mask, and put Join Image with Alpha on the "
            "images that it belongs to."
        )
    return map(convert_comfy_image, images, masks)


def get_single_image(input_name: str, images: Tensor) -> np.ndarray:
    """Returns the RGB channels of a batch of one, as float32 [height, width, 3]. Wan ignores an alpha channel too."""
    if len(images) != 1:
        raise ViperError(
            f"{input_name} is a batch of {len(images)}, and a guide has one image. Pick one with ImageFromBatch."
        )
    return images[0, ..., :3].expand(-1, -1, 3).float().cpu().numpy()
