"""Synthetic guide videos."""

import torch


def render_moving_square(length, size):
    """An IMAGE and its MASK. The subject's cells change with every frame, so a wrong frame grouping is visible."""
    frames = torch.rand(1, size, size, 3, generator=torch.Generator().manual_seed(0)).repeat(length, 1, 1, 1)
    masks, side = torch.zeros(length, size, size), size // 4
    for index in range(length):
        top, left = side * (index // 3 % 4), side * (index % 3)
        masks[index, top : top + side, left : left + 2 * side] = 1
    return frames.masked_fill(masks[..., None] > 0, 1.0), masks
