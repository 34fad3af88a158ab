"""Cut-outs and shadows, drawn in place on float32 frames [height, width, 3]. Positions are in pixels."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ..animation.fluid_layer import FluidLayer
from ..animation.warp import Warp
from ..config import ANIMATION
from ..lattice import build_lattice, sample_image


@dataclass(frozen=True, eq=False)
class Sprite:
    """The part of an image under a mask."""

    pixels: np.ndarray
    """float32 [height, width, 4]: RGB premultiplied by the alpha that follows it."""
    origin: np.ndarray
    """[2]: the position of its top left corner in the image."""

    @classmethod
    def from_mask(cls, image: np.ndarray, mask: np.ndarray) -> "Sprite":
        """`image` is uint8 [height, width, 3]."""
        left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
        region = np.s_[top : top + height, left : left + width]
        alpha = mask[region][..., None].astype(np.float32)
        return cls(np.concatenate([image[region] * alpha / 255, alpha], -1), np.array([left, top], float))

    def extend_upward(self, row_count: int) -> "Sprite":
        """Returns the sprite with its top row repeated `row_count` times above it."""
        return Sprite(np.pad(self.pixels, ((row_count, 0), (0, 0), (0, 0)), "edge"), self.origin - (0, row_count))

    def deform(self, warp: Warp, frame_index: int) -> "Sprite":
        """Returns the sprite after that frame's warp, which is inverted on a coarse lattice and interpolated."""
        displacements, size = warp.displacements[frame_index], np.array(self.pixels.shape[1::-1])
        low = np.floor(self.origin + displacements.min((0, 1))) - 1
        extent = np.ceil(self.origin + size + displacements.max((0, 1))) + 1 - low
        stride = math.ceil(extent.max() / (2 * len(displacements)))
        columns, rows = np.ceil(extent / stride).astype(int).tolist()
        targets = low + build_lattice(rows, columns) * stride
        offsets = cv2.resize(warp.find_sources(frame_index, targets) - targets, None, fx=stride, fy=stride)
        sources = build_lattice(*offsets.shape[:2]) + offsets + (low - self.origin + 1)
        return Sprite(sample_image(np.pad(self.pixels, ((1, 1), (1, 1), (0, 0))), sources), low)

    def draw_warped(self, frame: np.ndarray, matrix: np.ndarray, mask: np.ndarray | None = None) -> None:
        """Composites the sprite after the affine `matrix` [2, 3], and adds its alpha to `mask` [height, width]."""
        height, width = self.pixels.shape[:2]
        linear, translation = matrix[:, :2], matrix @ (*self.origin, 1)
        corners = np.array([(0, 0), (width, 0), (0, height), (width, height)]) @ linear.T + translation
        (left, top), (right, bottom) = _clip_box(corners.min(0) - 1, corners.max(0) + 1, frame)
        if left == right or top == bottom:
            return
        # OpenCV puts a pixel's centre at whole coordinates, and the scene puts its corner there.
        local_matrix = np.column_stack([linear, translation - (left, top) + linear @ (0.5, 0.5) - 0.5])
        warped = cv2.warpAffine(self.pixels, local_matrix, (right - left, bottom - top))
        region, alpha = np.s_[top:bottom, left:right], np.minimum(warped[..., 3], 1)
        composite = cv2.cvtColor(1 - alpha, cv2.COLOR_GRAY2RGB)
        composite *= frame[region]
        composite += np.asarray(cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB), np.float32)
        np.minimum(composite, 1, out=frame[region])
        if mask is not None:
            np.maximum(mask[region], alpha, out=mask[region])


def draw_fluid(frame: np.ndarray, fluid: FluidLayer, frame_index: int) -> np.ndarray:
    """Composites that frame's matte in its one colour, with a smooth edge. Returns its alpha [height, width]."""
    linear, matte = fluid.matrix[:, :2], np.pad(fluid.masks[frame_index], 1).astype(np.float32)
    matrix = np.column_stack([linear, fluid.matrix[:, 2] - linear @ (0.5, 0.5) - 0.5])
    coverage = cv2.warpAffine(cv2.GaussianBlur(matte, (3, 3), 0.6), matrix, frame.shape[1::-1])
    alpha = ((coverage - 0.4) * max(abs(linear[1, 1]), 2) + 0.5).clip(0, 1).astype(np.float32)
    is_covered = alpha > 0
    frame[is_covered] += alpha[is_covered, None] * (np.array(fluid.color, np.float32) / 255 - frame[is_covered])
    return alpha


def draw_contact_shadow(frame: np.ndarray, outline: np.ndarray, surface_y: float) -> None:
    """Darkens an ellipse at the row `surface_y` under the convex `outline` [vertices, 2]. It fades with height."""
    (left, _), (right, bottom) = outline.min(0), outline.max(0)
    width = right - left
    opacity = ANIMATION.shadow_opacity / (1 + max(surface_y - bottom, 0) / width) ** 2
    radii = width * np.array([1, ANIMATION.shadow_aspect_ratio]) * math.sqrt(0.5)
    centre = np.array([(left + right) / 2, surface_y - radii[1] / 4])
    low, high = _clip_box(centre - radii, centre + radii, frame)
    if low[0] == high[0] or low[1] == high[1]:
        return
    x, y = ((np.arange(low[axis], high[axis]) + 0.5 - centre[axis]) / radii[axis] for axis in range(2))
    falloff = (1 - x**2 - y[:, None] ** 2).clip(min=0).astype(np.float32)
    frame[low[1] : high[1], low[0] : high[0]] *= cv2.cvtColor(1 - np.float32(opacity) * falloff, cv2.COLOR_GRAY2RGB)


def _clip_box(low: np.ndarray, high: np.ndarray, frame: np.ndarray) -> tuple[list[int], list[int]]:
    """Returns the whole pixels' corners that enclose the box from `low` to `high` within `frame`."""
    size = frame.shape[1::-1]
    return np.floor(low).clip(0, size).astype(int).tolist(), np.ceil(high).clip(0, size).astype(int).tolist()
