"""A scene in which no layer moves as a whole."""

import numpy as np

from ..scene.layout import Scene
from .geometry import Shape
from .poses import Animation, Poses


def create_static_animation(scene: Scene, times: np.ndarray) -> Animation:
    subject, *obstacles = (
        Poses(Shape.from_mask(mask).centroid, np.zeros((len(times), 2)), np.zeros(len(times)), np.zeros(len(times)))
        for mask in (scene.subject_mask, *scene.obstacle_masks)
    )
    return Animation(subject, tuple(obstacles))
