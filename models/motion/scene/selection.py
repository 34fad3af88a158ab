"""Chooses the subject among SAM's proposals."""

import numpy as np

from ...errors import ViperError
from ..config import SCENE
from .appearance import compute_outline_contrast, convert_to_lab
from .dino import PatchEncoding
from .mask_prompt import MASK_INSTRUCTIONS
from .peers import is_group, select_peers
from .regions import (
    are_distinct,
    compute_coverage,
    compute_diameter,
    compute_interior_prior,
    compute_truncation,
    dilate_mask,
    get_bounding_box,
    get_largest_component,
    resize_image,
)
from .segmentation import Proposal, Segmenter, refine_proposals_with_boxes

FINALIST_COUNT = 6
MIN_PILE_COUNT = 4
JUST_NOTICEABLE_DIFFERENCE = 1.0
"""Delta E. SAM also finds masks in a blank image."""
QUALITY_EXPONENT = 4
"""A box prompt also yields unions of several objects, which hold more attention and have a lower quality.
A confident core is preferred, since `attach_parts` completes it."""


def select_salient_proposal(
    segmenter: Segmenter, thumbnail: np.ndarray, proposals: list[Proposal], encoding: PatchEncoding
) -> Proposal:
    """The single object that holds the most of DINOv2's attention."""
    if proposals:
        lab = convert_to_lab(thumbnail)
        saliency = resize_image(encoding.attention, *thumbnail.shape[1::-1])
        scores = {proposal: _score_saliency(proposal, saliency) for proposal in proposals}
        finalists = sorted(proposals, key=lambda proposal: -scores[proposal])[:FINALIST_COUNT]
        scores |= {box: _score_saliency(box, saliency) for box in refine_proposals_with_boxes(segmenter, finalists)}
        for proposal in sorted(scores, key=lambda proposal: -scores[proposal]):
            is_visible = compute_outline_contrast(lab, proposal.mask) > JUST_NOTICEABLE_DIFFERENCE
            if (
                scores[proposal] > 0
                and is_visible
                and not is_group(proposal, proposals)
                and not _has_separate_members(proposal, list(scores), encoding)
            ):
                return proposal
    raise ViperError(f"No subject stands out in the image. {MASK_INSTRUCTIONS}")


def select_free_peer(peers: list[Proposal]) -> Proposal:
    """The peer that is most free to move, such as the top block of a stack. The first wins a tie.

    It also wins among fewer than `MIN_PILE_COUNT`, which may be alike by chance.
    """
    if len(peers) < MIN_PILE_COUNT:
        return peers[0]

    def count_contacts(peer: Proposal) -> tuple[int, int]:
        box = get_bounding_box(peer.mask)
        reach = dilate_mask(peer.mask, SCENE.max_overlap * compute_diameter(peer.mask))
        touching = [other.mask for other in peers if other is not peer and (other.mask & reach).any()]
        return sum(get_bounding_box(mask).bottom < box.top + box.height / 2 for mask in touching), len(touching)

    return min(peers, key=count_contacts)


def _has_separate_members(proposal: Proposal, proposals: list[Proposal], encoding: PatchEncoding) -> bool:
    """Whether much of the attention in `proposal` is on objects that have a peer of their class outside it."""
    confident = [other for other in proposals if other.is_confident]
    outside = [other for other in confident if are_distinct(other.mask, proposal.mask)]
    members = np.zeros_like(proposal.mask)
    for member in confident:
        if (
            compute_coverage(member.mask, proposal.mask) > 1 - SCENE.max_overlap
            and compute_coverage(proposal.mask, member.mask) < SCENE.match_iou
            and any(encoding.are_same_class(member.mask, peer.mask) for peer in select_peers(member.mask, outside))
        ):
            members |= member.mask
    attention = resize_image(encoding.attention, *proposal.mask.shape[::-1])
    return bool(attention[members].sum() > SCENE.min_group_coverage * attention[proposal.mask].sum())


def _score_saliency(proposal: Proposal, saliency: np.ndarray) -> float:
    mask = get_largest_component(proposal.mask)
    if mask.mean() > SCENE.max_object_area:
        return 0.0
    excess = (saliency[mask] - SCENE.background_attention).sum()
    prior = compute_interior_prior(mask) * np.exp(-compute_truncation(mask) / SCENE.truncation_scale)
    return float(excess * proposal.quality**QUALITY_EXPONENT * prior)
