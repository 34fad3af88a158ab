"""Segments the subject that the user's mask or first click indicates, or else the salient one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...errors import ViperError
from ..sam import Sam
from .dino import Dino
from .edits import Point
from .image_analysis import ImageAnalysis
from .mask_prompt import is_cutout, segment_marks
from .parts import attach_parts
from .peers import find_peers
from .point_prompt import contains_point, segment_click
from .regions import clean_mask, resize_mask
from .segmentation import Proposal, Segmenter, refine_mask
from .selection import select_free_peer, select_salient_proposal


@dataclass(frozen=True, eq=False)
class Subject:
    mask: np.ndarray
    """bool at the working size."""
    exact_mask: np.ndarray | None
    """bool at the original size, if the user's mask gave the outline."""
    peers: tuple[Proposal, ...]
    """The objects of its size and shape."""


def find_subject(sam: Sam, load_dino: Callable[[], Dino], analysis: ImageAnalysis, point: Point | None) -> Subject:
    """`point` is the first click. `analyze_scene` documents the other arguments."""
    dino = None if analysis.encoding is None else load_dino()
    image, thumbnail, proposals = analysis.image, analysis.thumbnail, list(analysis.proposals)
    segmenter, exact_mask = analysis.create_segmenter(sam), None
    if analysis.encoding is not None and point is None:
        salient = select_salient_proposal(segmenter, thumbnail, proposals, analysis.encoding)
        peers = [salient, *find_peers(segmenter, thumbnail, salient.mask, proposals)]
        mask = refine_mask(sam, image, clean_mask(select_free_peer(peers).resize(*image.shape[1::-1]).mask))
    else:
        mask, exact_mask = _segment_prompted_subject(sam, segmenter, analysis, point)
        peers = find_peers(segmenter, thumbnail, resize_mask(mask, *thumbnail.shape[1::-1]), proposals)
    if dino is not None:
        mask = attach_parts(sam, dino, image, mask, proposals)
    return Subject(mask, exact_mask, tuple(peers))


def _segment_prompted_subject(
    sam: Sam, segmenter: Segmenter, analysis: ImageAnalysis, point: Point | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The subject of the marks, unless `point` lies outside it and it is no cut-out."""
    if analysis.marks is not None:
        mask, exact_mask = _segment_masked_subject(sam, segmenter, analysis.image, analysis.marks)
        if point is None or is_cutout(analysis.marks) or contains_point(mask, point):
            return mask, exact_mask
    assert point is not None
    return refine_mask(sam, analysis.image, segment_click(segmenter, point, list(analysis.proposals))), None


def _segment_masked_subject(
    sam: Sam, segmenter: Segmenter, image: np.ndarray, marks: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The subject at `image`'s size, and at that of `marks` if they give its exact outline."""
    if not is_cutout(marks) and (coarse := segment_marks(segmenter, image, marks)) is not None:
        subject, exact_mask = refine_mask(sam, image, coarse), None
    else:
        exact_mask = ~marks if is_cutout(marks) else marks
        subject = resize_mask(exact_mask, *image.shape[1::-1])
    if not subject.any():
        raise ViperError(f"The subject in the mask is under 1/{max(subject.shape)} of the image wide. Crop the image.")
    return subject, exact_mask
