"""The hue rotation that the training and fitting augmentations share."""

import math

import torch
from torch import Tensor


def build_hue_matrix(hue_shift: float, saturation: float) -> Tensor:
    """Returns the [3, 3] matrix that right-multiplies RGB pixels to rotate them about the gray axis.

    `hue_shift` is in revolutions, and `saturation` scales the chroma. Unlike torchvision's `adjust_hue`, which works
    in HSV, the rotation is linear and keeps each pixel's mean intensity, so it keeps an object's contrast.
    """
    identity, gray_projection, angle = torch.eye(3), torch.full((3, 3), 1 / 3), 2 * math.pi * hue_shift
    cross_product = (identity.roll(1, 1) - identity.roll(-1, 1)) / math.sqrt(3)
    chroma_rotation = math.cos(angle) * (identity - gray_projection) + math.sin(angle) * cross_product
    return gray_projection + saturation * chroma_rotation
