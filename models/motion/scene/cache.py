"""Caches each step of `analyze_scene`, so that an edit repeats only the steps that depend on it."""

import hashlib
from collections.abc import Callable, Hashable

import numpy as np

from ...progress import Progress, no_op_progress
from ..sam import Sam
from .dino import Dino
from .edits import Point
from .image_analysis import ImageAnalysis
from .layout import SceneAnalysis
from .pipeline import STAGE, STEP_COUNT, analyze_image, complete_scene
from .subject import Subject, find_subject

MAX_CACHED_IMAGES, MAX_CACHED_SUBJECTS, MAX_CACHED_SCENES = 2, 4, 4


class LruCache[Value]:
    def __init__(self, max_size: int) -> None:
        self.max_size = max_size
        self._values: dict[Hashable, Value] = {}
        """From the least to the most recently used."""

    def get_or_compute(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        value = self._values[key] = self._values.pop(key) if key in self._values else compute()
        if len(self._values) > self.max_size:
            del self._values[next(iter(self._values))]
        return value


class SceneCache:
    """Entries are keyed by the image's content. They hold no model and no GPU memory."""

    def __init__(self, load_sam: Callable[[str], Sam], load_dino: Callable[[], Dino]) -> None:
        """`load_sam` takes the model's name. Neither function is called for a cached scene."""
        self._load_sam, self._load_dino = load_sam, load_dino
        self._images = LruCache[ImageAnalysis](MAX_CACHED_IMAGES)
        self._subjects = LruCache[Subject](MAX_CACHED_SUBJECTS)
        self._scenes = LruCache[SceneAnalysis](MAX_CACHED_SCENES)

    def analyze_scene(
        self,
        sam_name: str,
        image: np.ndarray,
        mask: np.ndarray | None = None,
        points: tuple[Point, ...] = (),
        progress: Progress = no_op_progress,
    ) -> SceneAnalysis:
        """The result of `pipeline.analyze_scene` with the edits `SceneEdits(points)`. Callers must not modify it."""
        key = sam_name, _hash_arrays([image] if mask is None else [image, mask])

        def compute_scene() -> SceneAnalysis:
            sam, load_dino, point = self._load_sam(sam_name), self._load_dino, next(iter(points), None)
            progress(STAGE, 0, STEP_COUNT)
            analysis = self._images.get_or_compute(key, lambda: analyze_image(sam, load_dino, image, mask))
            progress(STAGE, 1, STEP_COUNT)
            subject = self._subjects.get_or_compute((key, point), lambda: find_subject(sam, load_dino, analysis, point))
            return complete_scene(sam, analysis, subject, points, progress)

        return self._scenes.get_or_compute((key, points), compute_scene)


def _hash_arrays(arrays: list[np.ndarray]) -> str:
    digest = hashlib.sha256(repr([array.shape for array in arrays]).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
