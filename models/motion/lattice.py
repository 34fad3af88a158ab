"""Images and vector fields on a regular lattice, whose cells have their centres at their index plus 0.5."""

import cv2
import numpy as np


def build_lattice(rows: int, columns: int) -> np.ndarray:
    """Returns float32 [rows, columns, 2]: the x and y of each cell's centre, in cells."""
    return np.stack(np.meshgrid(*(np.arange(count, dtype=np.float32) + 0.5 for count in (columns, rows))), -1)


def sample_image(image: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Returns `image`, interpolated at `positions` [rows, columns, 2]. Its border continues outwards."""
    x, y = ((positions[..., axis] - 0.5).astype(np.float32) for axis in range(2))
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def compute_local_mean(values: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    """Returns the weighted Gaussian mean of `values` [rows, columns, 2]. Gaps take it from a wider neighbourhood."""
    weighted = np.dstack([values * weights[..., None], weights]).astype(np.float32)
    near, far = (
        cv2.GaussianBlur(weighted, (0, 0), each, borderType=cv2.BORDER_CONSTANT) for each in (sigma, 4 * sigma)
    )
    total = near + 1e-2 * far + 1e-5 * weighted.mean((0, 1))
    return np.asarray(total[..., :2] / total[..., 2:].clip(min=1e-12))
