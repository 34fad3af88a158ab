"""The open_clip vision tower, and its image preprocessing."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from ..errors import ViperError
from .layers import build_mlp, compute_attention, project_qkv

NUM_HEADS = 16
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MAX_ASPECT_RATIO = 32


def build_tower(weights: Mapping[str, Tensor]) -> Any:
    """Builds a tower from the shapes of `weights`, because one published `open_clip_config.json` lacks needed flags."""
    from open_clip.transformer import VisionTransformer  # takes seconds, so it is deferred past startup

    width, _, patch_size, _ = weights["conv1.weight"].shape
    mlp_dim = len(weights["transformer.resblocks.0.mlp.c_fc.weight"])
    tower = VisionTransformer(
        image_size=patch_size * math.isqrt(len(weights["positional_embedding"]) - 1),
        patch_size=patch_size,
        width=width,
        layers=sum(name.endswith(".ln_1.weight") for name in weights),
        heads=NUM_HEADS,
        mlp_ratio=1,  # open_clip would truncate So400m's, and these layers are replaced below
        output_dim=weights["proj"].shape[-1],
        no_ln_pre=True,
        pool_type="avg",
        final_ln_after_pool=True,
        output_tokens=True,
        norm_layer=partial(nn.LayerNorm, eps=1e-6),
    )
    # Equivalent but faster: open_clip projects queries, keys and values separately, and through MKL.
    for block in tower.transformer.resblocks:
        block.attention = partial(_compute_self_attention, block.attn)
        block.mlp = build_mlp(width, mlp_dim, approximate="none")
    return tower


def _compute_self_attention(layer: Any, q_x: Tensor, **unused: None) -> Tensor:
    length_axis = int(getattr(layer, "batch_first", True))  # early open_clip puts the batch second
    return compute_attention(layer, *project_qkv(layer, q_x.transpose(1, length_axis))).transpose(1, length_axis)


def resize_and_crop_square(image: Tensor, size: int) -> Tensor:
    """Resizes the short side of uint8 `image`, [height, width, 3], to `size`, and center-crops to [size, size, 3].

    As in the authors' script, the long side is rounded to the nearest pixel, and the crop's offset is rounded down.
    """
    if image.dtype != torch.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.numel():
        raise ViperError(f"An image must be uint8 [height, width, 3], not {image.dtype} {list(image.shape)}.")
    short_side = min(image.shape[:2])
    image = _crop_center(image, short_side * MAX_ASPECT_RATIO)  # bounds the resized size
    height, width = (round(side * (size / short_side)) for side in image.shape[:2])
    resized = Image.fromarray(image.cpu().numpy()).resize((width, height), Image.Resampling.BILINEAR)
    return _crop_center(torch.from_numpy(np.array(resized)), size)


def normalize_pixels(crops: Tensor) -> Tensor:
    """Converts uint8 `crops`, [batch, size, size, 3], to the tower's float32 input, [batch, 3, size, size]."""
    mean, std = torch.tensor((MEAN, STD), device=crops.device)
    return ((crops / 255 - mean) / std).permute(0, 3, 1, 2)


def _crop_center(image: Tensor, size: int) -> Tensor:
    top, left = (max(0, (side - size) // 2) for side in image.shape[:2])
    return image[top : top + size, left : left + size]
