"""The `fluid` kind: a splash, a pour, smoke or a flame."""

from dataclasses import dataclass
from typing import ClassVar, Self

import cv2
import numpy as np

from ..animation.poses import Animation
from ..animation.static import create_static_animation
from ..config.nonrigid import FLUID
from ..parameters import FluidForm, FluidParameters, Matte
from ..scene.layout import Scene
from ..tracking.fluid_matte import find_bounding_boxes
from .dynamics import Dynamics

FORM_DESCRIPTIONS: dict[FluidForm, str] = {
    "flame": "a flame that flickers",
    "pour": "a stream that falls from above",
    "plume": "a splash or smoke that spreads from one point",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Fluid(Dynamics[FluidParameters]):
    kind: ClassVar[str] = "fluid"
    matte: Matte

    @classmethod
    def fit(
        cls, times: np.ndarray, masks: np.ndarray, form: FluidForm | None = None, origin: np.ndarray | None = None
    ) -> Self:
        """`masks` is bool [count, height, width] over the whole frame. `form` and `origin` are found unless given."""
        present = np.flatnonzero(masks.any((1, 2)))
        span = slice(max(present[0] - 1, 0), present[-1] + 2)
        times, masks = times[span], masks[span]
        form = form or ("pour" if _is_stream(masks) else "plume")
        origin = _find_origin(masks, form) if origin is None else origin
        left, top, width, height = cv2.boundingRect(masks.any(0).view(np.uint8))
        (x, y), cropped = origin.tolist(), masks[:, top : top + height, left : left + width].copy()
        return cls(
            parameters=FluidParameters(float(times[-1] - times[0]), form, (x / masks.shape[2], y / masks.shape[1])),
            matte=Matte(times - times[0], cropped, (x - left, y - top)),
            start=float(times[0]),
            end=float(times[-1]),
            fitted_positions={},
        )

    def animate(self, scene: Scene, times: np.ndarray) -> Animation:
        return create_static_animation(scene, times)

    def extract_time_series(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns times from `start`, and the matte's area at each."""
        return self.matte.times, np.count_nonzero(self.matte.masks, axis=(1, 2))

    def format_parameters(self) -> list[str]:
        x, y = self.parameters.origin
        return [f"Fluid: {FORM_DESCRIPTIONS[self.parameters.form]}", f"Origin: ({x:.2f}, {y:.2f}) of the frame"]

    def format_facts(self) -> list[str]:
        description, (times, areas) = FORM_DESCRIPTIONS[self.parameters.form], self.extract_time_series()
        return [f"There is {description}. It is largest {times[areas.argmax()]:.1f} seconds after it appears."]


def _is_stream(masks: np.ndarray) -> bool:
    """Returns whether the matte is usually much taller than wide, and starts at the top of all that it covers."""
    boxes = find_bounding_boxes(masks)
    _, top, width, height = np.median(boxes, 0)
    return bool(height > FLUID.min_stream_aspect * width and top - boxes[:, 1].min() < FLUID.base_fraction * height)


def _find_origin(masks: np.ndarray, form: FluidForm) -> np.ndarray:
    """Returns the middle of the matte's base: where it first is, or for a pour where it usually is."""
    areas = np.count_nonzero(masks, axis=(1, 2))
    first = int(np.argmax(areas >= FLUID.quiet_ratio * areas.max()))
    _, rows, columns = np.nonzero(masks if form == "pour" else masks[first : first + 1])
    bottom = np.quantile(rows, 1 - FLUID.base_fraction / 4)
    return np.array([columns[rows >= np.quantile(rows, 1 - FLUID.base_fraction)].mean(), bottom]) + 0.5
