"""Finds an object's peers: other objects of its size and shape, such as pool balls or blocks."""

import cv2
import numpy as np

from ..config import SCENE
from .appearance import compute_gradient_magnitude, compute_outline_contrast, convert_to_lab
from .regions import are_distinct, compute_coverage, compute_shape_iou, erode_mask, get_bounding_box
from .segmentation import Proposal, Segmenter, find_peaks


def select_peers(mask: np.ndarray, proposals: list[Proposal]) -> list[Proposal]:
    """The proposals that are congruent with `mask`, and distinct from it and from each other."""
    similarities = {proposal: compute_shape_iou(mask, proposal.mask) for proposal in proposals}
    peers: list[Proposal] = []
    for proposal in sorted(similarities, key=lambda proposal: -similarities[proposal]):
        others = (mask, *(peer.mask for peer in peers))
        if similarities[proposal] > SCENE.match_iou and all(are_distinct(proposal.mask, other) for other in others):
            peers.append(proposal)
    return peers


def find_peers(
    segmenter: Segmenter, thumbnail: np.ndarray, mask: np.ndarray, proposals: list[Proposal]
) -> list[Proposal]:
    """`select_peers`, with those that no prompt had hit, if one of them matches `mask` closely.

    The outline of `mask` is matched against the image's edges, and SAM is prompted with its box at each new match.
    """
    lab = convert_to_lab(thumbnail)

    def select_visible_peers(candidates: list[Proposal]) -> list[Proposal]:
        """SAM also cuts confident shapes out of a plain wall."""
        peers = select_peers(mask, candidates)
        return [peer for peer in peers if compute_outline_contrast(lab, peer.mask) > SCENE.min_contrast]

    peers = select_visible_peers([proposal for proposal in proposals if proposal.is_confident])
    # Any two compact shapes are roughly congruent. A set of equal objects has at least one close match.
    if not any(compute_shape_iou(mask, peer.mask) > 1 - SCENE.max_overlap for peer in peers):
        return []
    box, (height, width) = get_bounding_box(mask), mask.shape
    edges = np.minimum(compute_gradient_magnitude(lab), SCENE.min_contrast)
    outline = (mask & ~erode_mask(mask, 1))[box.slices].astype(np.float32)
    matches = cv2.matchTemplate(edges, outline, cv2.TM_CCORR)
    complete = [peer.mask for peer in peers if compute_shape_iou(mask, peer.mask) > SCENE.duplicate_iou]
    known = np.any([mask, *complete], axis=0).astype(np.float32)
    overlaps = cv2.matchTemplate(known, mask[box.slices].astype(np.float32), cv2.TM_CCORR)
    matches[overlaps > SCENE.max_overlap * mask.sum()] = 0
    corners = find_peaks(matches, min(box.width, box.height) // 2) * matches.shape[::-1]
    boxes = np.hstack([corners, corners + np.array([box.width, box.height])]) / ([width, height] * 2)
    matched = [proposal for proposal in segmenter.segment_boxes(boxes, (width, height)) if proposal.is_plausible]
    return select_visible_peers(peers + matched)


def is_group(proposal: Proposal, proposals: list[Proposal]) -> bool:
    """Whether `proposal` consists of peers that SAM is confident of: entirely, or in part if SAM doubts the whole."""
    min_coverage = 1 - SCENE.max_overlap if proposal.is_confident else SCENE.min_group_coverage
    members = [
        other
        for other in proposals
        if other.is_confident and compute_coverage(other.mask, proposal.mask) > 1 - SCENE.max_overlap
    ]
    return any(
        compute_coverage(proposal.mask, np.any([member.mask, *(peer.mask for peer in peers)], axis=0)) > min_coverage
        for member in members
        if (peers := select_peers(member.mask, members))
    )
