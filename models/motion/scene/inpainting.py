"""Exemplar-based inpainting by guided image quilting.

Interpolation along lines gives the hole its structure and its colors. Overlapping tiles from the rest of the image,
chosen to match that guide and each other, give it detail.
"""

import cv2
import numpy as np
from scipy import ndimage

from .appearance import blur_masked, compute_gradient_magnitude
from .interpolation import interpolate_along_lines
from .regions import dilate_mask, resize_image

TILE_RADIUS = 6
"""In pixels of the reduced image that is searched. Tiles are this far apart, so that each overlaps half of the next."""
SEARCH_SCALES = (6, 4)
"""The factor by which the image is reduced for the search in each pass. One pass's result is the next one's guide."""
TEXTURE_WEIGHT = 4.0
"""Of the channel that holds the mean gradient. Without it, a flat tile is the best match for a texture."""
GUIDE_WEIGHT = 0.3
"""Of the guide against the tiles that are already placed, in what the next tile must match."""
ROW_COST = 1.0
"""Squared 8-bit error per row between a tile and its source, since perspective and focus change with the row."""
REUSE_COST = 0.5
"""The fraction by which each use of a source raises its cost, so that no pattern repeats."""
EXCLUDED_COST = 1e5
"""Squared 8-bit error for a source that lies entirely in the excluded region."""
FINE_SIGMA, FINE_WINDOW_EXPONENT = 2.0, 3
"""Detail below this scale in pixels is blended with this power of the Hann window, which keeps a texture's contrast."""
GUIDE_SIGMA = 0.8
"""In tile radii. Variation at a larger scale than this comes from the guide."""


def inpaint_image(image: np.ndarray, hole: np.ndarray, excluded: np.ndarray) -> np.ndarray:
    """A copy of uint8 `image` with the mask `hole` filled. The mask `excluded` is the last resort as a source."""
    if hole.all() or not hole.any():
        return image.copy()
    pixels = image.astype(np.float32)
    known = ~dilate_mask(hole, 1.5)
    texture = blur_masked(compute_gradient_magnitude(pixels)[..., None], known, 2)
    guide = interpolate_along_lines(np.dstack([pixels, TEXTURE_WEIGHT * texture]), ~hole)
    depth = ndimage.distance_transform_edt(hole)
    for scale in SEARCH_SCALES:
        if matches := _match_tiles(guide, depth, excluded, scale):
            guide[hole, :3] += _blend_tiles(guide[..., :3], scale * np.array(matches), scale * TILE_RADIUS)[hole]
    return np.asarray(guide[..., :3].round().clip(0, 255), np.uint8)


def _match_tiles(
    guide: np.ndarray, depth: np.ndarray, excluded: np.ndarray, scale: int
) -> list[tuple[int, int, int, int]]:
    """The center's row and column for each tile over the hole and for its source, in the image reduced by `scale`.

    Tiles are matched from the hole's outline inward. The list is empty if no tile fits outside the hole.
    """
    side, source = 2 * TILE_RADIUS, _reduce_array(guide, scale)
    depth = _reduce_array(depth, scale)
    if min(depth.shape) < side:
        return []
    is_valid = _average_tiles(depth > 0) < 0.5 / side**2
    if not is_valid.any():
        return []
    base_costs = np.where(is_valid, EXCLUDED_COST * _average_tiles(_reduce_array(excluded, scale)) ** 2, np.inf)
    reuse_factors, rows = np.ones_like(base_costs), np.arange(len(base_costs))[:, None] + TILE_RADIUS
    padded = np.pad(source, [(TILE_RADIUS, side)] * 2 + [(0, 0)], "edge")
    expected, padded_depth = padded.copy(), np.pad(depth, (TILE_RADIUS, side))
    corners = TILE_RADIUS * np.argwhere(np.ones(np.array(depth.shape) // TILE_RADIUS + 2))
    tiles = [np.s_[top : top + side, left : left + side] for top, left in corners.tolist()]
    matches = []
    for tile in sorted((tile for tile in tiles if padded_depth[tile].any()), key=lambda tile: padded_depth[tile].sum()):
        errors = cv2.matchTemplate(source, expected[tile], cv2.TM_SQDIFF) / side**2
        costs = (errors + 1 + ROW_COST * scale * np.abs(rows - tile[0].start)) * reuse_factors + base_costs
        top, left = map(int, np.unravel_index(costs.argmin(), costs.shape))
        mixed = GUIDE_WEIGHT * padded[tile] + (1 - GUIDE_WEIGHT) * source[top : top + side, left : left + side]
        np.copyto(expected[tile], mixed, where=padded_depth[tile][..., None] > 0)
        reach = TILE_RADIUS // 2
        reuse_factors[max(top - reach, 0) : top + reach + 1, max(left - reach, 0) : left + reach + 1] += REUSE_COST
        matches.append((tile[0].start, tile[1].start, top + TILE_RADIUS, left + TILE_RADIUS))
    return matches


def _blend_tiles(guide: np.ndarray, matches: np.ndarray, radius: int) -> np.ndarray:
    """What the source tiles of `matches` add to `guide` at their targets. Two frequency bands are blended apart."""
    side, (height, width) = 2 * radius, guide.shape[:2]
    padded = np.pad(guide, [(radius, 2 * side)] * 2 + [(0, 0)], "edge")
    profile = np.hanning(side + 2)[1:-1]
    windows = np.outer(profile, profile)[..., None] ** np.array([1, FINE_WINDOW_EXPONENT])[:, None, None, None]
    totals, weights = np.zeros((2, *padded.shape)), np.zeros((2, *padded.shape[:2], 1))
    for top, left, source_top, source_left in matches:
        rows, columns = slice(top, top + side), slice(left, left + side)
        change = padded[source_top : source_top + side, source_left : source_left + side] - padded[rows, columns]
        smooth, coarse = (cv2.GaussianBlur(change, (0, 0), sigma) for sigma in (FINE_SIGMA, GUIDE_SIGMA * radius))
        totals[:, rows, columns] += windows * np.stack([smooth - coarse, change - smooth])
        weights[:, rows, columns] += windows
    detail = np.divide(totals, weights, out=totals, where=weights > 0).sum(axis=0)
    return np.asarray(detail[radius : radius + height, radius : radius + width])


def _average_tiles(values: np.ndarray) -> np.ndarray:
    """The mean of each tile that fits in `values`, indexed by its top left corner."""
    kernel = np.ones((2 * TILE_RADIUS, 2 * TILE_RADIUS), np.float32)
    return cv2.matchTemplate(values.astype(np.float32), kernel / kernel.size, cv2.TM_CCORR)


def _reduce_array(array: np.ndarray, scale: int) -> np.ndarray:
    """The float32 means of blocks of `scale` by `scale` pixels."""
    padding = [(0, -side % scale) for side in array.shape[:2]] + [(0, 0)] * (array.ndim - 2)
    padded = np.pad(array.astype(np.float32), padding, "edge")
    return resize_image(padded, padded.shape[1] // scale, padded.shape[0] // scale)
