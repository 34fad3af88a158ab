"""Reads Load Image's MASK, which holds either the user's marks or the file's transparency."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from ...errors import ViperError
from ..config import SCENE
from .appearance import compute_outline_contrast, convert_to_lab
from .regions import (
    clean_mask,
    compute_border_fraction,
    compute_coverage,
    compute_interior_prior,
    compute_iou,
    get_bounding_box,
    get_connected_components,
    get_relative_box,
    get_small_components,
    resize_image,
)
from .segmentation import Proposal, Segmenter, refine_proposals_with_boxes

MASK_INSTRUCTIONS = "Right-click Load Image, open the mask editor, scribble on the subject, and connect its MASK."
MIN_MARK_OPACITY = 0.08
"""The mask editor's faintest brush has 0.1. Lower values are noise in a file's alpha channel."""
MIN_MARK_PIXELS = 4
MAX_CORNER_AREA = 0.055
"""What the largest corner radius removes of an image at one corner: (1 - pi / 4) / 4."""
SCRIBBLE_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
"""Where along a scribble its point prompts lie."""


def extract_marks(mask: np.ndarray | None, image: np.ndarray) -> np.ndarray | None:
    """The pixels of a float `mask` that indicate a subject, or None if there are none.

    Alpha noise, stray pixels, rounded corners and a transparent margin indicate nothing.
    """
    if mask is None or not mask.size or mask.max() < MIN_MARK_OPACITY:
        return None
    if mask.shape != image.shape[:2]:
        raise ViperError(
            f"The mask is {mask.shape[-1]}x{mask.shape[-2]} and the image {image.shape[1]}x{image.shape[0]}. "
            "Connect both straight from the same Load Image."
        )
    if (mask > mask.max() / 2).all():
        raise ViperError(f"The mask covers the whole image. {MASK_INSTRUCTIONS}")
    visible = mask >= MIN_MARK_OPACITY
    opacity = np.where(_find_frame(visible) | get_small_components(visible, MIN_MARK_PIXELS), 0, mask)
    if opacity.max() < MIN_MARK_OPACITY:
        return None
    return opacity > opacity.max() / 2


def is_cutout(marks: np.ndarray) -> bool:
    """Whether `marks` is the transparent surround of a subject."""
    return compute_border_fraction(marks) > 0.5


def segment_marks(segmenter: Segmenter, image: np.ndarray, marks: np.ndarray) -> np.ndarray | None:
    """The object under a scribble or inside a loop, at `image`'s size. None if `marks` is already an object's mask."""
    height, width = image.shape[:2]
    strokes = resize_image(marks.astype(np.float32), width, height) > 0
    filled = ndimage.binary_fill_holes(strokes)
    boxed = segmenter.segment_boxes([get_relative_box(filled)])
    if strokes.sum() < filled.sum() * SCENE.match_iou:  # a loop
        candidates = boxed + _segment_interior(segmenter, filled)
        return _select_best(candidates, lambda mask: _score_enclosure(mask, filled), filled)

    lab, pointed = convert_to_lab(image), _segment_interior(segmenter, filled)
    closest = max((proposal.mask for proposal in pointed + boxed), key=lambda mask: compute_iou(mask, strokes))
    min_contrast = max(SCENE.min_contrast, SCENE.match_iou * compute_outline_contrast(lab, closest))
    follows_edges = compute_iou(closest, strokes) > 0.5 and compute_outline_contrast(lab, strokes) > min_contrast
    if follows_edges or any(compute_iou(proposal.mask, strokes) > SCENE.duplicate_iou for proposal in pointed):
        return None
    # A scribble's own box is left out: SAM would return the part of the object inside it.
    candidates = pointed + refine_proposals_with_boxes(segmenter, pointed)
    return _select_best(
        candidates, lambda mask: max(compute_coverage(filled, mask) ** 2, _score_enclosure(mask, filled)), filled
    )


def _segment_interior(segmenter: Segmenter, region: np.ndarray) -> list[Proposal]:
    """Proposals from points spread along the middle of `region`: all together, and the central one alone."""
    depth = ndimage.distance_transform_edt(region)
    interior = (np.argwhere(depth >= depth.max() / 2)[:, ::-1] + 0.5) / region.shape[::-1]
    points = interior[(np.array(SCRIBBLE_QUANTILES) * len(interior)).astype(int)]
    return segmenter.segment_points([points]) + segmenter.segment_points([[points[len(points) // 2]]])


def _score_enclosure(mask: np.ndarray, region: np.ndarray) -> float:
    """High if `mask` lies inside `region` and fills much of it."""
    return compute_coverage(mask, region) * float(np.sqrt(compute_coverage(region, mask)))


def _select_best(
    candidates: list[Proposal], score_agreement: Callable[[np.ndarray], float], default: np.ndarray
) -> np.ndarray:
    """The largest mask among those that score about as well as the best: the whole ball, and not its label."""
    scores = [
        score_agreement(candidate.mask) * candidate.quality * compute_interior_prior(candidate.mask)
        for candidate in candidates
    ]
    threshold = max(SCENE.duplicate_iou * max(scores), 0)
    masks = [candidate.mask for candidate, score in zip(candidates, scores, strict=True) if score > threshold]
    return clean_mask(max(masks, key=np.count_nonzero, default=default))


def _find_frame(transparent: np.ndarray) -> np.ndarray:
    """The transparency that only shapes the image's outline: rounded corners, or a margin around a rectangle."""
    corners = np.zeros_like(transparent)
    corners[np.ix_([0, -1], [0, -1])] = True
    surround = get_connected_components(transparent, corners)
    corner_count = np.count_nonzero(transparent & corners)
    is_rounded = corner_count > 1 and surround.mean() < corner_count * MAX_CORNER_AREA and not is_cutout(surround)
    content = ~surround[get_bounding_box(~surround).slices]
    is_margin = 1 - surround.mean() > SCENE.max_object_area and content.mean() > 1 - MAX_CORNER_AREA
    return surround & (is_rounded or (is_margin and is_cutout(surround)))
