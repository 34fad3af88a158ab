"""Frame sizes within a pixel budget."""

import math


def fit_size_to_pixel_budget(
    height: int, width: int, size_multiple: int, max_pixels: int, shrink_first: bool
) -> tuple[int, int]:
    """Returns a (height, width) in multiples of `size_multiple`, with about the same aspect ratio.

    The sides are rounded to the nearest multiple, or down if that would exceed `max_pixels`. With `shrink_first`, a
    large frame is scaled to `max_pixels` before rounding, as Wan does. Qwen3-VL rounds the original size.
    """
    scale = math.sqrt(max_pixels / (height * width)) / size_multiple
    max_cells = max(1, max_pixels // size_multiple**2)
    if shrink_first:
        scale = min(scale, 1 / size_multiple)
    rows, columns = (max(1, round(side * scale if shrink_first else side / size_multiple)) for side in (height, width))
    if rows * columns > max_cells:
        rows, columns = (min(max_cells, max(1, math.floor(side * scale + 1e-9))) for side in (height, width))
    return rows * size_multiple, columns * size_multiple
