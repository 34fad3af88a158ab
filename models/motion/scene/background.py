"""Removes the subject and the obstacles from the image, with their shadows and reflections."""

import numpy as np
from scipy import ndimage

from ..config import SCENE
from .appearance import convert_to_lab, has_plain_backdrop
from .inpainting import inpaint_image
from .layout import Support
from .regions import close_mask, compute_border_fraction, compute_diameter, dilate_mask, get_bounding_box, resize_mask
from .segmentation import Proposal
from .shadows import find_reflection, find_shadow


def reconstruct_background(
    image: np.ndarray,
    subject: np.ndarray,
    support: Support,
    obstacles: tuple[np.ndarray, ...],
    proposals: list[Proposal],
) -> np.ndarray:
    """`image` with the subject, its tether and the obstacles inpainted. No object of `proposals` is duplicated."""
    lab, diameter = convert_to_lab(image), compute_diameter(subject)
    objects = subject.copy()
    if obstacles:  # their outlines are coarser than the subject's
        objects |= dilate_mask(np.any(obstacles, axis=0), SCENE.edge_width)
    if support.tether_mask is not None:
        objects |= support.tether_mask
    others = _select_other_objects(proposals, subject)
    hole, visible = objects.copy(), ~dilate_mask(objects, 1)

    # On a plain backdrop a halo of shadow shows most, and there is no detail to lose.
    margin = SCENE.context_margin * diameter
    for halo_width in sorted((margin, SCENE.halo_width)):
        if has_plain_backdrop(lab, objects, halo_width):
            hole |= dilate_mask(objects, halo_width)
            break
    if support.kind == "resting":
        # SAM also segments shadows, but those are flat.
        upright = [mask for mask in others if (box := get_bounding_box(mask)).height > box.width / 2]
        surface = visible & ~dilate_mask(_merge_masks(upright, subject.shape), 1)
        hole |= find_shadow(lab, subject, support.surface_y, surface) | find_reflection(lab, subject, visible)
    elif support.kind == "airborne":
        shadow = find_shadow(lab, subject, support.surface_y, visible)
        if has_plain_backdrop(lab, shadow, margin):  # among clutter, a dark region is more likely an object
            hole |= dilate_mask(shadow, margin)

    # The gaps between adjacent objects show only their shadows.
    hole = close_mask(hole, SCENE.contact_depth * diameter)
    hole = ndimage.binary_fill_holes(dilate_mask(hole, SCENE.edge_width + SCENE.rim_width * diameter))
    return inpaint_image(image, hole, _merge_masks(others, subject.shape))


def _select_other_objects(proposals: list[Proposal], subject: np.ndarray) -> list[np.ndarray]:
    """The masks of the whole objects that are not much larger than the subject, at the proposals' size."""
    return [
        proposal.mask
        for proposal in proposals
        if proposal.is_plausible
        and not compute_border_fraction(proposal.mask)
        and proposal.mask.mean() < SCENE.max_obstacle_ratio * subject.mean()
    ]


def _merge_masks(masks: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    return resize_mask(np.any(masks, axis=0), shape[1], shape[0]) if masks else np.zeros(shape, bool)
