"""Color, contrast and texture, in CIELAB."""

import cv2
import numpy as np

from ..config import SCENE
from .regions import dilate_mask, erode_mask

SOBEL_SCALE = 1 / 4
"""Makes a 3x3 Sobel filter return the difference across two pixels."""
BACKDROP_PERCENTILE = 90
"""Of the color deviations around an object."""
TEXTURE_PERCENTILE = 80
"""Of a region's gradient magnitudes. One thin object in the region does not reach it."""


def convert_to_lab(image: np.ndarray) -> np.ndarray:
    """float32 CIELAB of uint8 RGB, in which Euclidean distance is delta E."""
    return cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)


def compute_gradient_magnitude(lab: np.ndarray) -> np.ndarray:
    """Delta E across two pixels, float32 [height, width]."""
    dx, dy = (cv2.Sobel(lab, cv2.CV_32F, *order, scale=SOBEL_SCALE) for order in ((1, 0), (0, 1)))
    return np.asarray(np.sqrt((dx**2 + dy**2).sum(axis=2)))


def blur_masked(values: np.ndarray, mask: np.ndarray, sigma: float) -> np.ndarray:
    """The Gaussian mean of float32 [height, width, channels] over the pixels in `mask` alone."""
    weights = mask.astype(np.float32)
    total = cv2.GaussianBlur(values * weights[..., None], (0, 0), sigma).reshape(values.shape)
    return total / np.maximum(cv2.GaussianBlur(weights, (0, 0), sigma), np.finfo(np.float32).tiny)[..., None]


def compute_outline_contrast(lab: np.ndarray, mask: np.ndarray) -> float:
    """The median delta E across the outline of `mask`."""
    outline = mask & ~erode_mask(mask, 1)
    if not outline.any():
        return 0.0
    inside, outside = (blur_masked(lab, side, SCENE.edge_width / 2)[outline] for side in (mask, ~mask))
    return float(np.median(np.linalg.norm(inside - outside, axis=1)))


def has_plain_backdrop(lab: np.ndarray, mask: np.ndarray, margin: float) -> bool:
    """Whether one color surrounds `mask`, at a distance from half of `margin` to `margin` pixels."""
    colors = lab[dilate_mask(mask, margin) & ~dilate_mask(mask, margin / 2)]
    if not colors.size:
        return False
    deviations = np.linalg.norm(colors - np.median(colors, axis=0), axis=1)
    return bool(np.percentile(deviations, BACKDROP_PERCENTILE) < SCENE.max_backdrop_deviation)


def measure_texture(lab: np.ndarray, region: np.ndarray) -> float:
    """Delta E across two pixels at the strong edges in `region`. It is low where that is plain or out of focus.

    Horizontal edges, such as the horizon or a table's edge, do not count.
    """
    dx = cv2.Sobel(cv2.GaussianBlur(lab, (0, 0), 1), cv2.CV_32F, 1, 0, scale=SOBEL_SCALE)
    gradients = np.linalg.norm(dx[region], axis=1)
    return float(np.percentile(gradients, TEXTURE_PERCENTILE)) if gradients.size else 0.0
