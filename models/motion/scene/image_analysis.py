"""The part of the analysis that depends only on the image and its mask, so that every click can reuse it."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..sam import Sam
from .dino import PatchEncoding
from .segmentation import Proposal, Segmenter


@dataclass(frozen=True, eq=False)
class ImageAnalysis:
    """It holds no model and no GPU memory, and no later step modifies it."""

    original_image: np.ndarray
    """uint8 [height, width, 3] at its original size."""
    image: np.ndarray
    """At the working size."""
    thumbnail: np.ndarray
    """At the size of `proposals`."""
    marks: np.ndarray | None
    """bool at the original size, if the user's mask indicates a subject."""
    encoding: PatchEncoding | None
    """None if there are `marks`."""
    embeddings: tuple[Tensor, ...]
    """SAM's, of `image`, on the CPU."""
    proposals: tuple[Proposal, ...]
    """A cut-out has none."""

    def create_segmenter(self, sam: Sam) -> Segmenter:
        """`sam` must have the weights that computed `embeddings`."""
        return Segmenter(sam, self.image, self.embeddings)
