"""Finds the other objects that the subject can strike."""

import numpy as np

from ..config import SCENE
from .appearance import compute_outline_contrast, convert_to_lab
from .layout import Support
from .regions import (
    are_distinct,
    compute_diameter,
    compute_interior_prior,
    dilate_mask,
    get_bounding_box,
    get_largest_component,
)
from .segmentation import Proposal, Segmenter, refine_proposals_with_boxes, suppress_duplicates

MAX_SURFACE_PROMPTS = 16


def propose_neighbors(
    segmenter: Segmenter, subject: np.ndarray, support: Support, size: tuple[int, int]
) -> list[Proposal]:
    """Proposals of `size` from a row of points just above the surface, where the subject's neighbors stand."""
    (left, right), diameter = support.surface_span, compute_diameter(subject)
    count = min(round(2 * (right - left) / diameter) + 1, MAX_SURFACE_PROMPTS)
    xs = left + (np.arange(count) + 0.5) / count * (right - left)
    points = np.stack([xs, np.full(count, support.surface_y - SCENE.context_margin * diameter)], axis=1)
    proposals = suppress_duplicates(segmenter.segment_points((points / subject.shape[::-1])[:, None], size))
    standing = [
        proposal
        for proposal in proposals
        if _is_standing_beside(get_largest_component(proposal.resize(*subject.shape[::-1]).mask), subject, support)
    ]
    return refine_proposals_with_boxes(segmenter, standing[:MAX_SURFACE_PROMPTS])


def find_obstacles(
    image: np.ndarray,
    subject: np.ndarray,
    support: Support,
    proposals: list[Proposal],
    peers: list[Proposal],
    clicked: list[np.ndarray],
) -> tuple[np.ndarray, ...]:
    """Disjoint masks of the whole objects at the subject's depth, at `image`'s size.

    An object is at that depth if it is one of the subject's `peers`, or if it stands on the same row of the surface.
    The `clicked` masks are obstacles wherever they are.
    """
    lab, size = convert_to_lab(image), subject.shape[::-1]
    obstacles = [mask for peer in peers if are_distinct(mask := peer.resize(*size).mask, subject)]
    if len(obstacles) == 1 and _is_reflection(lab, subject, obstacles[0]):
        obstacles = []
    obstacles = clicked + [mask for mask in obstacles if all(are_distinct(mask, other) for other in clicked)]
    surround = dilate_mask(subject, SCENE.edge_width)
    plausible = [proposal for proposal in proposals if proposal.is_plausible and support.kind != "hanging"]
    for proposal in sorted(plausible, key=lambda proposal: -proposal.mask.sum()):
        mask = get_largest_component(proposal.resize(*size).mask)
        if (
            _is_standing_beside(mask, subject, support)
            and not (mask & surround).any()
            and all(are_distinct(mask, other) for other in obstacles)
            and compute_outline_contrast(lab, mask) > SCENE.min_contrast
        ):
            obstacles.append(mask)
    occupied, disjoint = subject.copy(), []
    for mask in obstacles:
        disjoint.append(get_largest_component(mask & ~occupied))
        occupied |= mask
    return tuple(mask for mask in disjoint if mask.any())


def _is_standing_beside(mask: np.ndarray, subject: np.ndarray, support: Support) -> bool:
    box, diameter = get_bounding_box(mask), compute_diameter(subject)
    left, right = support.surface_span
    return (
        compute_interior_prior(mask) > SCENE.min_quality
        and 1 / SCENE.max_obstacle_ratio < compute_diameter(mask) / diameter < SCENE.max_obstacle_ratio
        and abs(box.bottom - support.surface_y) < SCENE.contact_depth * diameter
        and box.top < support.surface_y - SCENE.context_margin * diameter
        and box.top > SCENE.edge_width  # a piece of the wall reaches the top
        and box.height > box.width / 2  # a board, a plate or a book carries other objects
        and left <= box.left + box.width / 2 <= right
    )


def _is_reflection(lab: np.ndarray, subject: np.ndarray, mask: np.ndarray) -> bool:
    """Whether `mask` is a darker copy of the subject directly below it."""
    box, other = get_bounding_box(subject), get_bounding_box(mask)
    offset = max(abs(other.left - box.left), abs(other.top - box.bottom))
    lightness = lab[..., 0]
    is_darker = lightness[mask].mean() < lightness[subject].mean() - SCENE.min_contrast
    return bool(is_darker and offset < SCENE.contact_depth * compute_diameter(subject))
