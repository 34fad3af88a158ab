"""The geometry of the user's image. Positions are (x, y) in pixels of `Scene.image`, with y pointing down."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

type SupportKind = Literal["resting", "hanging", "airborne"]


@dataclass(frozen=True, eq=False)
class Support:
    """What holds the subject."""

    kind: SupportKind
    surface_y: float
    """The row at which the subject's underside rests, or would land."""
    surface_span: tuple[float, float]
    """The left and right ends of that surface. It is the whole width for a floor."""
    pivot: tuple[float, float] | None = None
    """Where a hanging subject is attached, which may be outside the image."""
    tether_mask: np.ndarray | None = None
    """bool [height, width]: the rope, chain or stem between `pivot` and the subject. Disjoint from `subject_mask`."""


@dataclass(frozen=True, eq=False)
class Scene:
    image: np.ndarray
    """uint8 [height, width, 3] at the video's size."""
    subject_mask: np.ndarray
    """bool [height, width]."""
    support: Support
    obstacle_masks: tuple[np.ndarray, ...]
    """bool [height, width] each: other whole objects at the subject's depth, which it can strike."""
    background: np.ndarray
    """`image` without the subject, its tether, its shadow and the obstacles. An obstacle that stays at rest is drawn
    from `image`."""
    is_center_crop: bool = True
    """Whether `image` is the crop that ComfyUI's Wan nodes take of the original. If not, Wan must be given `image`."""
    is_subject_prompted: bool = False
    """Whether the user's mask or click chose the subject."""
    crop: tuple[float, float, float, float] = (0.0, 0.0, 1.0, 1.0)
    """The part of the original image that `image` shows: left, top, right and bottom as fractions of its size."""
    direction: Literal[-1, 0, 1] = 0
    """The side to which the subject travels: -1 for left, 1 for right, and 0 to follow the clip and the free space."""

    def map_to_original(self, x: float, y: float) -> tuple[float, float]:
        """Converts pixels of `image` to fractions of the original image."""
        (left, top, right, bottom), (height, width) = self.crop, self.subject_mask.shape
        return left + x / width * (right - left), top + y / height * (bottom - top)

    def map_from_original(self, x: float, y: float) -> tuple[float, float]:
        """Converts fractions of the original image to pixels of `image`."""
        (left, top, right, bottom), (height, width) = self.crop, self.subject_mask.shape
        return (x - left) / (right - left) * width, (y - top) / (bottom - top) * height


@dataclass(frozen=True, eq=False)
class SceneAnalysis:
    """All that is known of an image before the video's size is. Every array covers the whole image."""

    original_image: np.ndarray
    """uint8 [height, width, 3] at its original size."""
    scene: Scene
    """At the working resolution."""
    exact_mask: np.ndarray | None = None
    """bool at the original size: the subject and its tether, if the user's mask gave their outline."""
