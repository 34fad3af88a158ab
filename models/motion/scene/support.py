"""Finds what holds the subject. It rests where it is unless the image shows that it does not."""

import numpy as np
from scipy import ndimage

from ..config import SCENE
from .appearance import convert_to_lab, has_plain_backdrop, measure_texture
from .dino import PatchEncoding
from .layout import Support
from .regions import (
    compute_coverage,
    compute_diameter,
    dilate_mask,
    get_bounding_box,
    get_largest_component,
    resize_mask,
)
from .segmentation import Proposal
from .shadows import find_shadow
from .support_classifier import classify_support
from .tether import find_tether


def find_support(
    image: np.ndarray, subject: np.ndarray, proposals: list[Proposal], encoding: PatchEncoding | None = None
) -> tuple[np.ndarray, Support]:
    """The subject without its tether, and its support. `encoding` is of `image`, if DINOv2 has run."""
    lab, (height, width) = convert_to_lab(image), subject.shape
    box, diameter, full_span = get_bounding_box(subject), compute_diameter(subject), (0.0, float(width))
    resting = Support("resting", box.bottom, _find_surface_span(subject, proposals) or full_span)
    pivot = float(ndimage.center_of_mass(subject)[1]), box.top - SCENE.contact_depth * diameter
    hanging = Support("hanging", height, full_span, pivot)
    is_isolated = has_plain_backdrop(lab, subject, SCENE.context_margin * diameter)
    predicted_kind = None if encoding is None else classify_support(encoding, subject)
    # On a plain backdrop, only a visible tether can hold the subject.
    is_suspended = predicted_kind == "hanging" and not is_isolated
    if not is_suspended and _has_contact_shadow(lab, subject):
        return subject, resting
    if predicted_kind == "airborne":
        return subject, Support("airborne", _find_landing_row(lab, subject) or height, full_span)
    if tether := find_tether(lab, subject):
        return subject & ~tether.mask, Support("hanging", height, full_span, tether.pivot, tether.mask)
    if is_suspended:
        return subject, hanging
    if box.bottom == height or _has_flat_base(subject):
        return subject, resting
    if is_isolated:
        landing_y = _find_landing_row(lab, subject)
        return subject, resting if landing_y is None else Support("airborne", landing_y, full_span)
    return subject, hanging if predicted_kind is None and _is_held_from_above(lab, subject) else resting


def _select_columns(subject: np.ndarray, rows: slice, near: float, far: float, is_below: bool) -> np.ndarray:
    """The pixels from `near` to `far` pixels below or above the subject, in the columns that it spans in `rows`."""
    columns = np.flatnonzero(subject[rows].any(axis=0))
    indices = np.arange(len(subject))[:, None]
    outline = subject[:, columns]
    distance = len(subject) - 1 - indices - outline[::-1].argmax(axis=0) if is_below else indices - outline.argmax(0)
    region = np.zeros_like(subject)
    region[:, columns] = (-distance > near) & (-distance <= far)
    return region


def _has_contact_shadow(lab: np.ndarray, subject: np.ndarray) -> bool:
    """Whether the surface is much darker where the subject's base meets it than further down."""
    depth = SCENE.contact_depth * compute_diameter(subject)
    base = slice(get_bounding_box(subject).bottom - max(round(depth), 1), None)
    contact = _select_columns(subject, base, 1, depth / 4, is_below=True)
    surface = _select_columns(subject, base, depth, 2 * depth, is_below=True)
    if not contact.any() or not surface.any():
        return False
    return bool(np.median(lab[contact][:, 0]) < SCENE.contact_shadow_ratio * np.median(lab[surface][:, 0]))


def _has_flat_base(subject: np.ndarray) -> bool:
    box = get_bounding_box(subject)
    row_count = max(round(SCENE.contact_depth * compute_diameter(subject) / 4), 1)
    return (
        get_bounding_box(subject[max(box.bottom - row_count, 0) :]).width
        > SCENE.min_base_width * subject.sum() / box.height
    )


def _is_held_from_above(lab: np.ndarray, subject: np.ndarray) -> bool:
    """Whether there is sharp detail just above the subject and little below. What holds it is in focus with it."""
    box, diameter = get_bounding_box(subject), compute_diameter(subject)
    margin = SCENE.context_margin * diameter
    clear = ~dilate_mask(subject, max(SCENE.edge_width, margin / 4))
    top, base = slice(box.top + round(margin / 2) + 1), slice(box.bottom - round(margin / 2) - 1, None)
    above = _select_columns(subject, top, 0, margin, is_below=False)
    below = _select_columns(subject, base, 0, margin, is_below=True)
    threshold = max(SCENE.min_contrast / 2, SCENE.min_suspension_ratio * measure_texture(lab, below & clear))
    return measure_texture(lab, above & clear) > threshold


def _find_landing_row(lab: np.ndarray, subject: np.ndarray) -> float | None:
    """The row of the subject's shadow on the surface below, or else that surface's middle. None without a surface."""
    height, diameter = len(subject), compute_diameter(subject)
    start = round(get_bounding_box(subject).bottom + SCENE.context_margin * diameter)
    sigma = 2 * SCENE.edge_width
    profile = ndimage.gaussian_filter1d(np.median(lab, axis=1), sigma, axis=0, order=1)
    steps = (np.linalg.norm(profile, axis=1) * sigma * np.sqrt(2 * np.pi))[start:]  # delta E of a step edge
    if not steps.size or steps.max() < SCENE.min_contrast:
        return None
    edge_y = start + int(steps.argmax())
    middle_y = (edge_y + height) / 2
    shadow = find_shadow(lab, subject, middle_y, ~subject)
    landing_y = ndimage.center_of_mass(shadow)[0] if shadow.any() else middle_y
    return float(max(edge_y, min(landing_y, SCENE.lowest_landing * height)))


def _find_surface_span(subject: np.ndarray, proposals: list[Proposal]) -> tuple[float, float] | None:
    """The extent, at the subject's base, of the widest proposal under it, if that is much wider than the subject."""
    if not proposals:
        return None
    box, depth = get_bounding_box(subject), SCENE.contact_depth * compute_diameter(subject)
    footprint = _select_columns(subject, slice(max(round(box.bottom - depth), 0), None), 0, depth, is_below=True)
    footprint[: box.bottom] = False
    footprint = resize_mask(footprint, *proposals[0].mask.shape[::-1])
    surfaces = [
        get_largest_component(proposal.mask)
        for proposal in proposals
        if proposal.is_plausible and compute_coverage(footprint, proposal.mask) > 0.5
    ]
    if not surfaces:
        return None
    surface = resize_mask(max(surfaces, key=lambda mask: get_bounding_box(mask).width), *subject.shape[::-1])
    if get_bounding_box(surface).width < 2 * box.width:
        return None
    # A rock or a pile is wider further down, where it cannot carry the subject.
    extent = get_bounding_box(surface[box.bottom - 1 : box.bottom + round(depth)])
    return (min(extent.left, box.left), max(extent.right, box.right)) if extent.width else None
