"""Places a fluid's matte in the scene, and chooses its colour from the user's image."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..config.nonrigid import FLUID_LAYER
from ..parameters import FluidForm, Matte
from ..scene.layout import Scene
from .geometry import Shape

type Color = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class FluidLayer:
    masks: np.ndarray
    """bool [count, height, width]: the matte in each frame of the guide."""
    matrix: np.ndarray
    """[2, 3]: from the pixels of `masks` to the image's."""
    origin: np.ndarray
    """[2], in the image."""
    color: Color
    notes: tuple[str, ...] = ()


def find_emitter_position(mask: np.ndarray) -> np.ndarray:
    """Returns the middle of the top of `mask`, just inside it: a vessel's mouth, or a candle's wick."""
    rows, columns = np.nonzero(mask)
    row = rows.min() + FLUID_LAYER.mouth_depth * np.ptp(rows)
    return np.array([np.median(columns[rows <= row]), row]) + 0.5


def build_fluid_layer(
    matte: Matte, form: FluidForm, scene: Scene, times: np.ndarray, origin: np.ndarray, color: Color | None = None
) -> FluidLayer:
    """`times` are the matte's, and `origin` is where its origin goes in the image."""
    masks, matte_origin = matte.masks[_select_frames(matte, times)], np.array(matte.origin)
    masks[times <= 0] = False
    diameter, notes = Shape.from_mask(scene.subject_mask).diameter, []
    scale = diameter / (matte.object_diameter or max(masks.shape[1:]) / FLUID_LAYER.size)
    if not matte.object_diameter:  # a pour comes from the frame's top, and anything else stays below that
        fitting_scale = origin[1] / max(matte_origin[1], 1)
        limits = np.array(FLUID_LAYER.scale_limits) * scale
        scale = float(np.clip(fitting_scale, limits[0], limits[1] if form == "pour" else scale))
    x_sign = _choose_x_sign(matte, origin[0] / scene.subject_mask.shape[1], scene.direction)
    linear = np.diag([x_sign * scale, scale])
    matrix = np.column_stack([linear, origin - linear @ matte_origin])
    coverage = cv2.warpAffine(matte.masks.mean(0), matrix, scene.subject_mask.shape[::-1])
    if times[-1] > matte.times[-1] and matte.masks[-1].any():
        notes.append(f"The clip's fluid lasts {matte.times[-1]:.1f} s, and then its second half repeats.")
    return FluidLayer(masks, matrix, origin, color or _choose_color(scene, coverage, form), tuple(notes))


def _select_frames(matte: Matte, times: np.ndarray) -> np.ndarray:
    """Returns the nearest frame to each of `times`. A fluid that outlasts its clip repeats its second half."""
    duration = matte.times[-1]
    if matte.masks[-1].any():
        times = np.where(times > duration, duration - (duration - times) % (duration / 2), times)
    return np.asarray(abs(times[:, None] - matte.times).argmin(1))


def _choose_x_sign(matte: Matte, origin_x: float, direction: int) -> int:
    """Returns -1 to mirror the matte, so that it extends in `direction` or, without one, into the larger space."""
    own_direction = np.nonzero(matte.masks)[2].mean() + 0.5 - matte.origin[0]
    return -1 if own_direction * (direction or 0.5 - origin_x) < 0 else 1


def _choose_color(scene: Scene, coverage: np.ndarray, form: FluidForm) -> Color:
    """Returns the common colour of the image that stands out most from what the fluid covers.

    The subject's own colours are preferred, and for a flame the bright and warm ones.
    """
    pixels = scene.image.reshape(-1, 3)
    bins = (pixels // FLUID_LAYER.color_bin_size).astype(int) @ (1 << 16, 1 << 8, 1)
    _, labels, counts = np.unique(bins, return_inverse=True, return_counts=True)
    colors = np.stack([np.bincount(labels, channel) for channel in pixels.T], 1) / counts[:, None]
    lab = cv2.cvtColor(colors[None].astype(np.float32) / 255, cv2.COLOR_RGB2Lab)[0]
    covered_weights = np.bincount(labels, coverage.ravel() + 1e-9)
    distances = np.linalg.norm(lab[:, None] - lab, axis=2).clip(max=FLUID_LAYER.distinct_distance)
    scores = distances @ covered_weights / covered_weights.sum()
    subject_fractions = np.bincount(labels, scene.subject_mask.ravel()) / np.count_nonzero(scene.subject_mask)
    if form == "flame":
        scores = scores * (lab[:, 0] + lab[:, 2].clip(min=0))
    else:
        scores = scores * (1 + np.sqrt(subject_fractions))
    is_common = counts >= min(FLUID_LAYER.min_color_fraction * len(pixels), counts.max())
    red, green, blue = colors[(scores * is_common).argmax()].round().astype(int).tolist()
    return red, green, blue
