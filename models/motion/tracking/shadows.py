"""Tells the shadows and reflections of moving objects from the objects."""

import numpy as np

from ..config import TRACKING
from .association import Tracklet


def remove_shadows(tracklets: list[Tracklet]) -> list[Tracklet]:
    """Returns the tracklets that are not a shadow or a reflection of another one, in the same order."""
    significant = [each for each in tracklets if each.score > TRACKING.min_score_ratio * tracklets[0].score]
    return [
        each for each in significant if not any(is_shadow(each, other) for other in significant if other is not each)
    ]


def is_shadow(tracklet: Tracklet, caster: Tracklet) -> bool:
    """A shadow moves near its `caster` and in step, and only darkens the background. A reflection is fainter."""
    by_frame = {detection.frame_index: detection for detection in caster.detections}
    pairs = [(each, by_frame[each.frame_index]) for each in tracklet.detections if each.frame_index in by_frame]
    if len(pairs) < max(3, len(tracklet.detections) / 2):
        return False
    distances = [np.hypot(*(first.centroid - second.centroid)) / second.diameter for first, second in pairs]
    if np.median(distances) > 2 * TRACKING.roi_scale:
        return False
    steps = np.diff([(first.world_position, second.world_position) for first, second in pairs], axis=0)
    products, norms = (steps[:, 0] * steps[:, 1]).sum(0), np.linalg.norm(steps, axis=(0, 2))
    # A floor mirrors the vertical motion, and nothing mirrors the horizontal one.
    is_in_step = products[0] + abs(products[1]) > TRACKING.shadow_correlation * norms.prod()
    darkening = np.mean([int(first.resembles_shadow) - second.resembles_shadow for first, second in pairs])
    is_fainter = np.median([first.contrast / second.contrast for first, second in pairs]) < TRACKING.shadow_contrast
    return bool(is_in_step and (darkening > 0.5 or (darkening > -0.5 and is_fainter)))
