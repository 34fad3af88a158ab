"""Geometry and resampling of boolean masks."""

from typing import NamedTuple

import cv2
import numpy as np

from ..config import SCENE


class Box(NamedTuple):
    """In pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def expand(self, margin: float, shape: tuple[int, ...]) -> "Box":
        """Larger by `margin` pixels on each side, and clipped to an image of `shape`."""
        step = round(margin)
        left, top = max(self.left - step, 0), max(self.top - step, 0)
        return Box(left, top, min(self.right + step, shape[1]), min(self.bottom + step, shape[0]))


def count_pixels(mask: np.ndarray) -> int:
    return int(np.count_nonzero(mask))


def get_bounding_box(mask: np.ndarray) -> Box:
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return Box(left, top, left + width, top + height)


def get_relative_box(mask: np.ndarray) -> np.ndarray:
    """The bounding box as fractions of the width and height."""
    return np.asarray(np.divide(get_bounding_box(mask), mask.shape[::-1] * 2))


def compute_diameter(mask: np.ndarray) -> float:
    """The side of a square of the mask's area."""
    return float(np.sqrt(count_pixels(mask)))


def compute_iou(mask: np.ndarray, other: np.ndarray) -> float:
    return count_pixels(mask & other) / max(count_pixels(mask | other), 1)


def compute_coverage(mask: np.ndarray, cover: np.ndarray) -> float:
    """The fraction of `mask` that lies inside `cover`."""
    return count_pixels(mask & cover) / max(count_pixels(mask), 1)


def are_distinct(mask: np.ndarray, other: np.ndarray) -> bool:
    """Whether the masks overlap no more than those of two adjacent objects do."""
    return count_pixels(mask & other) <= SCENE.max_overlap * min(count_pixels(mask), count_pixels(other))


def compute_shape_iou(mask: np.ndarray, other: np.ndarray) -> float:
    """The IoU with the centers of the two bounding boxes aligned."""
    first, second = (region[get_bounding_box(region).slices] for region in (mask, other))
    shared_shape = np.minimum(first.shape, second.shape)
    first_center, second_center = (
        region[top:, left:][: shared_shape[0], : shared_shape[1]]
        for region in (first, second)
        for top, left in [(region.shape - shared_shape) // 2]
    )
    intersection = count_pixels(first_center & second_center)
    return intersection / max(count_pixels(first) + count_pixels(second) - intersection, 1)


def compute_border_fraction(mask: np.ndarray) -> float:
    """The fraction of the image's border that lies inside `mask`."""
    return float(np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean())


def compute_interior_prior(mask: np.ndarray) -> float:
    """1 for a mask that is clear of the image's border, and near 0 for a wall, a floor or the sky."""
    return float(np.exp(-compute_border_fraction(mask) / SCENE.border_scale))


def compute_truncation(mask: np.ndarray) -> float:
    """The fraction of the outline of `mask` that lies on the image's border."""
    border_count = count_pixels(mask) - count_pixels(mask[1:-1, 1:-1])
    return border_count / max(border_count + count_pixels(mask & ~erode_mask(mask, 1)), 1)


def get_largest_component(mask: np.ndarray) -> np.ndarray:
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return labels == 1 + stats[1:, cv2.CC_STAT_AREA].argmax() if count > 1 else mask


def clean_mask(mask: np.ndarray) -> np.ndarray:
    """The largest component and those close to it, such as a wheel on a thin axle, with pinholes filled."""
    nearby = dilate_mask(mask, SCENE.contact_depth * compute_diameter(mask) / 2)
    kept = mask & get_connected_components(nearby, get_largest_component(mask))
    return kept | get_small_components(~kept, SCENE.min_object_area * mask.size)


def get_small_components(mask: np.ndarray, min_area: float) -> np.ndarray:
    """The components of `mask` with fewer than `min_area` pixels."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return np.asarray((stats[:, cv2.CC_STAT_AREA] < min_area)[labels.astype(np.intp)] & mask)


def get_connected_components(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """The components of `mask` that contain a pixel of `seeds`."""
    _, labels = cv2.connectedComponents(mask.astype(np.uint8))
    return np.isin(labels, np.unique(labels[seeds & mask]))


def dilate_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5) <= radius


def erode_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    return ~dilate_mask(~mask, radius)


def close_mask(mask: np.ndarray, radius: float) -> np.ndarray:
    """Fills the gaps narrower than twice `radius`, except those between `mask` and the image's border."""
    padding = int(radius) + 2
    closed = erode_mask(dilate_mask(np.pad(mask, padding), radius), radius + 1)
    return mask | closed[padding:-padding, padding:-padding]


def resize_image(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Antialiased when it shrinks."""
    interpolation = cv2.INTER_AREA if width * height < image.shape[0] * image.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=interpolation)


def resize_mask(mask: np.ndarray, width: int, height: int) -> np.ndarray:
    return resize_image(mask.astype(np.uint8) * 255, width, height) > 127


def fit_size(shape: tuple[int, ...], long_side: int) -> tuple[int, int]:
    """The (width, height) with the aspect ratio of `shape` whose longer side is `long_side`."""
    scale = long_side / max(shape[:2])
    return max(round(shape[1] * scale), 1), max(round(shape[0] * scale), 1)
