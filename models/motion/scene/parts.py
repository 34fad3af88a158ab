"""Attaches the parts that SAM leaves out of an object's most confident mask: a handle, wheels, a basket."""

import numpy as np
from scipy import ndimage

from ..config import SCENE
from ..sam import Sam
from .appearance import compute_outline_contrast, convert_to_lab
from .dino import Dino, PatchEncoding
from .regions import (
    are_distinct,
    clean_mask,
    compute_coverage,
    compute_diameter,
    dilate_mask,
    fit_size,
    get_bounding_box,
    get_connected_components,
    get_relative_box,
    resize_image,
    resize_mask,
)
from .segmentation import Proposal, Segmenter

BOX_EXTENSIONS = (0.12, 0.3, 0.6)
"""Subject diameters by which each side of its box is moved outward, one side to a prompt."""
CROP_MARGIN = 0.9
"""Subject diameters."""
CROP_SIDE = 384
"""The longer side in pixels at which the masks in the crop are compared."""


def attach_parts(sam: Sam, dino: Dino, image: np.ndarray, subject: np.ndarray, proposals: list[Proposal]) -> np.ndarray:
    """`subject`, a mask at `image`'s size, with its missing parts. `proposals` cover the whole image.

    SAM is prompted with larger boxes. What it adds is a part if SAM is nearly as confident of the larger mask, and
    DINOv2 both attends to the addition and finds it more like the subject than like the background.
    """
    roi = get_bounding_box(subject).expand(CROP_MARGIN * compute_diameter(subject), image.shape).slices
    crop = image[roi]
    size = fit_size(crop.shape, CROP_SIDE)
    core, encoding = resize_mask(subject[roi], *size), dino.encode_patches(crop)
    attention = resize_image(encoding.attention, *size)
    affinity = resize_image(encoding.compute_affinity(core), *size)
    candidates = Segmenter(sam, crop).segment_boxes(_propose_boxes(core, affinity, attention), size)
    neighbors = [
        resize_mask(proposal.resize(*subject.shape[::-1]).mask[roi], *size)
        for proposal in proposals
        if proposal.is_confident
    ]
    affinity[_merge_same_class(encoding, core, neighbors)] = -1
    parts = select_parts(convert_to_lab(resize_image(crop, *size)), core, candidates, affinity, attention)
    completed = subject.copy()
    completed[roi] |= resize_mask(parts, *crop.shape[1::-1])
    return clean_mask(completed)


def select_parts(
    lab: np.ndarray, core: np.ndarray, candidates: list[Proposal], affinity: np.ndarray, attention: np.ndarray
) -> np.ndarray:
    """The union of the parts that `candidates` add to the mask `core`. `attention` has a mean of 1."""
    parts, surround = np.zeros_like(core), dilate_mask(core, SCENE.edge_width)
    supersets = [other for other in candidates if compute_coverage(core, other.mask) > 1 - SCENE.max_overlap]
    best_quality = max((superset.quality for superset in supersets), default=0)
    for superset in supersets:
        if superset.quality < SCENE.min_quality * best_quality:
            continue
        # The outlines of two masks of one object differ by slivers, which are no parts.
        labels, count = ndimage.label(get_connected_components(superset.mask | surround, core) & ~surround)
        for addition in (labels == label for label in range(1, count + 1)):
            if (
                addition.mean() > SCENE.min_object_area / 2
                and affinity[addition].mean() > SCENE.min_part_affinity
                and attention[addition].mean() > 1
                and compute_outline_contrast(lab, addition) > SCENE.min_contrast
            ):
                parts |= superset.mask & dilate_mask(addition, 2 * SCENE.edge_width)
    return parts


def _propose_boxes(core: np.ndarray, affinity: np.ndarray, attention: np.ndarray) -> np.ndarray:
    """The box of `core`, its extensions, and the boxes of the similar and of the attended region around it."""
    box = get_relative_box(core)
    steps = np.diag([-1, -1, 1, 1]) * compute_diameter(core) / (core.shape[::-1] * 2)
    regions = [get_connected_components(core | region, core) for region in (affinity > 0, attention > 1)]
    extended = [box + extension * step for step in steps for extension in BOX_EXTENSIONS]
    return np.unique(np.clip([box, *extended, *map(get_relative_box, regions)], 0, 1), axis=0)


def _merge_same_class(encoding: PatchEncoding, core: np.ndarray, masks: list[np.ndarray]) -> np.ndarray:
    """The union of the `masks` that show another object of the class of `core`."""
    merged = np.zeros_like(core)
    for mask in masks:
        if (
            compute_diameter(mask) > compute_diameter(core) / SCENE.max_obstacle_ratio
            and are_distinct(mask, core)
            and encoding.are_same_class(mask, core)
        ):
            merged |= mask
    return merged
