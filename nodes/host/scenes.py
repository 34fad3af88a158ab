"""The analysis of an image, cached by content so that only a changed image, mask or subject runs a model."""

import numpy as np
from torch import Tensor

from ...models.errors import ViperError
from ...models.motion.scene import SceneAnalysis, SceneEdits
from ...models.motion.scene.cache import SceneCache
from ...models.progress import Progress
from .dino import load_managed_dino
from .images import get_nonempty_mask
from .sam import load_managed_sam

_cache = SceneCache(load_managed_sam, load_managed_dino)


def get_scene_analysis(
    image: np.ndarray, mask: Tensor | None, sam_name: str, edits: SceneEdits, progress: Progress
) -> SceneAnalysis:
    """`image` is float [height, width, 3], and `mask` is Load Image's MASK. Only the subjects of `edits` apply."""
    masks = get_nonempty_mask(mask)
    if masks is not None and len(masks) != 1:
        raise ViperError(f"mask is a batch of {len(masks)}. Connect the MASK of the Load Image that gives image.")
    marks = None if masks is None else masks[0].float().cpu().numpy()
    return _cache.analyze_scene(sam_name, image, marks, edits.subject_points, progress)
