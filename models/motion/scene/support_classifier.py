"""A linear probe on DINOv2's features that tells whether a subject rests, hangs or is in the air."""

from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage

from ..config import SCENE
from .dino import PatchEncoding
from .layout import SupportKind

SUPPORT_KINDS: tuple[SupportKind, ...] = ("resting", "hanging", "airborne")
WEIGHTS_PATH = Path(__file__).with_suffix(".npy")
"""[features, kinds], written by benchmarks/fit_support_classifier.py."""
CONTEXT_WIDTH = 3
"""Patches around the subject that make up its context."""


def classify_support(encoding: PatchEncoding, subject: np.ndarray) -> SupportKind | None:
    """`subject` is a mask that spans the image of `encoding`. None if no kind is likely, as in a flat drawing."""
    scores = compute_support_features(encoding, subject) @ _load_weights()
    return SUPPORT_KINDS[int(scores.argmax())] if scores.max() > SCENE.min_support_score else None


def compute_support_features(encoding: PatchEncoding, subject: np.ndarray) -> np.ndarray:
    """The unit mean features of the subject, of its context above and below, and of all else; then a constant 1."""
    coverage = encoding.compute_coverage(subject)
    inside = coverage >= coverage.max() / 2
    context = ~inside & (ndimage.distance_transform_edt(~inside) <= CONTEXT_WIDTH)
    rows, subject_rows = np.arange(len(inside))[:, None], np.nonzero(inside)[0]
    above = context & (rows < subject_rows.mean())
    below = context & (rows > (subject_rows.mean() + subject_rows.max()) / 2)
    sums = np.einsum("nrc,rcf->nf", np.stack([coverage, above, below, ~inside]), encoding.features)
    return np.concatenate([*(sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(min=1e-6)), np.ones(1)])


@cache
def _load_weights() -> np.ndarray:
    return np.asarray(np.load(WEIGHTS_PATH))
