"""Segments the objects under the user's clicks."""

import numpy as np

from ...errors import ViperError
from ..config import SCENE
from .edits import Point
from .peers import is_group
from .regions import (
    are_distinct,
    clean_mask,
    compute_coverage,
    compute_interior_prior,
    dilate_mask,
    get_connected_components,
)
from .segmentation import Proposal, Segmenter, refine_proposals_with_boxes
from .selection import QUALITY_EXPONENT

AREA_EXPONENT = 0.3
"""It favors a can over its label. A higher one joins an object to its stand, which no further click can undo."""


def contains_point(mask: np.ndarray, point: Point) -> bool:
    """`point` is in fractions of the width and height."""
    return bool(mask[_get_pixel_index(mask, point)])


def segment_click(
    segmenter: Segmenter, point: Point, proposals: list[Proposal], subject: np.ndarray | None = None
) -> np.ndarray:
    """The whole object under `point`, at the image's size. Given `subject`, it is another object or a part.

    Masks are ranked by quality and area, and a group of objects is passed over.
    """
    size = segmenter.width, segmenter.height
    pointed = segmenter.segment_points([[point]], proposals[0].mask.shape[::-1] if proposals else None)
    scores = {}
    for proposal in pointed + refine_proposals_with_boxes(segmenter, pointed) + proposals:
        if contains_point(proposal.mask, point) and proposal.mask.mean() < SCENE.max_object_area:
            scores[proposal] = (
                proposal.quality**QUALITY_EXPONENT
                * proposal.mask.mean() ** AREA_EXPONENT
                * compute_interior_prior(proposal.mask)
            )
    masks = {proposal: proposal.resize(*size).mask for proposal in scores}
    if subject is not None:
        separate = {proposal: score for proposal, score in scores.items() if are_distinct(masks[proposal], subject)}
        scores = separate or scores
    for proposal in sorted(scores, key=lambda proposal: -scores[proposal]):
        if not is_group(proposal, proposals):
            mask = masks[proposal] if subject is None else masks[proposal] & ~subject
            if (selected := _select_component(mask, point)).any():
                return selected
    raise ViperError(
        f"No object was found at the point ({point[0]:.2f}, {point[1]:.2f}). Click nearer to the object's middle."
    )


def add_clicked_objects(
    segmenter: Segmenter, subject: np.ndarray, points: tuple[Point, ...], proposals: list[Proposal]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Returns `subject` with the objects under `points` that touch it or each other, and the remaining objects."""
    separate: list[np.ndarray] = []
    for point in points:
        if not any(contains_point(mask, point) for mask in (subject, *separate)):
            separate.append(segment_click(segmenter, point, proposals, subject))
    if separate:
        connected = get_connected_components(
            dilate_mask(np.any([subject, *separate], axis=0), SCENE.edge_width / 2), subject
        )
        parts = [mask for mask in separate if (mask & connected).any()]
        separate = [mask for mask in separate if not (mask & connected).any()]
        subject = np.any([subject, *parts], axis=0)
    return subject, separate


def _get_pixel_index(mask: np.ndarray, point: Point) -> tuple[int, int]:
    height, width = mask.shape
    return min(int(point[1] * height), height - 1), min(int(point[0] * width), width - 1)


def _select_component(mask: np.ndarray, point: Point) -> np.ndarray:
    """`clean_mask`, unless that drops the component at `point`."""
    seed = np.zeros_like(mask)
    seed[_get_pixel_index(mask, point)] = True
    clicked, cleaned = get_connected_components(mask, dilate_mask(seed, SCENE.edge_width)), clean_mask(mask)
    return cleaned if compute_coverage(clicked, cleaned) > 0.5 else clicked
