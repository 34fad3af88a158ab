"""Replaces the detected support with the user's. It runs no model."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ...errors import ViperError
from ..config import SCENE
from .appearance import convert_to_lab
from .edits import Point, SceneEdits
from .inpainting import inpaint_image
from .layout import Scene, SceneAnalysis, Support
from .regions import compute_coverage, compute_diameter, dilate_mask, get_bounding_box
from .tether import segment_tether


def apply_support_edits(analysis: SceneAnalysis, edits: SceneEdits) -> SceneAnalysis:
    """Returns `analysis` with `edits.support_y` and `edits.pivot`. At most a tether is inpainted.

    Raises:
        ViperError: If `support_y` is above the subject's centroid, or `pivot` is not.
    """
    scene = analysis.scene
    height, width = scene.subject_mask.shape
    center_y = (float(ndimage.center_of_mass(scene.subject_mask)[0]) + 0.5) / height
    if edits.support_y is not None:
        if edits.support_y < center_y:
            raise ViperError(
                f"The support's y is {edits.support_y:.2f}, which is above the subject's centre at {center_y:.2f}. "
                "Move the support to the subject's underside, or below it."
            )
        scene = replace(scene, support=_move_surface(scene, edits.support_y * height))
    if edits.pivot is not None:
        if edits.pivot[1] >= center_y:
            raise ViperError(
                f"The pivot's y is {edits.pivot[1]:.2f}, which is not above the subject's centre at {center_y:.2f}. "
                "Move the pivot up to where the subject is attached."
            )
        scene = _suspend_subject(scene, (edits.pivot[0] * width, edits.pivot[1] * height))
        if edits.support_y is None:
            scene = replace(scene, support=replace(scene.support, surface_y=height))
    return replace(analysis, scene=scene)


def _move_surface(scene: Scene, surface_y: float) -> Support:
    """The subject rests on a row within its contact depth, and falls to a lower one. Its tether stays behind."""
    support, subject = scene.support, scene.subject_mask
    bottom, full_span = get_bounding_box(subject).bottom, (0.0, float(subject.shape[1]))
    if surface_y - bottom > SCENE.contact_depth * compute_diameter(subject):
        return Support("airborne", surface_y, full_span, tether_mask=support.tether_mask)
    span = support.surface_span if support.kind == "resting" else full_span
    return Support("resting", bottom, span, tether_mask=support.tether_mask)


def _suspend_subject(scene: Scene, pivot: Point) -> Scene:
    """A detected tether that leads to `pivot` is kept below it. Otherwise the visible line to `pivot` is the tether."""
    subject, background, detected = scene.subject_mask, scene.background, scene.support.tether_mask
    tether = segment_tether(convert_to_lab(scene.image), subject, pivot)
    if detected is not None:
        if compute_coverage(tether, dilate_mask(detected, SCENE.edge_width)) > 0:
            tether = tether | detected
            tether[: max(round(pivot[1]), 0)] = False
        static = dilate_mask(detected & ~tether, 2 * SCENE.edge_width) & ~dilate_mask(subject | tether, 1)
        background = np.where(static[..., None], scene.image, background)
    hole = dilate_mask(tether, SCENE.edge_width) & (background == scene.image).all(axis=2)
    support = Support("hanging", scene.support.surface_y, (0.0, float(subject.shape[1])), pivot, tether)
    return replace(scene, support=support, background=inpaint_image(background, hole, np.zeros_like(hole)))
