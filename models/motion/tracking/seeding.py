"""Finds the whole object that a detection shows, although it may cover only a part of it, or a hand or shadow too."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from ..config import ACTIVITY, TRACKING
from ..sam import Sam
from ..scene.segmentation import Segmenter
from .association import Tracklet
from .background_subtraction import Detection
from .frame_difference import KERNEL_3X3, compute_tolerant_difference, match_exposure
from .region import RegionProperties, compute_roi, crop_frame, measure_region
from .shots import Shot

OFFSETS = np.array([[0, 0], [-1, -1], [-1, 1], [1, -1], [1, 1]]) / 4
"""The point prompts, as fractions of the detection's box from its centre."""
CLICK_ZOOMS = (1, 4)
"""A clicked object's size is unknown, so SAM reads the frame at these magnifications."""


@dataclass(frozen=True, eq=False)
class Seed:
    """Where tracking starts."""

    detection: Detection
    region: RegionProperties
    """The whole object, in the frame of `detection`."""
    confidence: float
    """From 0 to 1."""
    change_rate: float
    """How often the region's pixels look different in other frames. It is low for what stands behind the object."""


def find_seeds(sam: Sam, shot: Shot, tracklet: Tracklet) -> list[Seed]:
    """Returns up to one seed for each half of the path, the better one first."""
    middle_index = tracklet.sample_by_travel(1)[0].frame_index
    halves = {detection.frame_index < middle_index: detection for detection in reversed(tracklet.rank_detections())}
    seeds = [max(_propose_seeds(sam, shot, tracklet, each), key=_score_seed, default=None) for each in halves.values()]
    return sorted(filter(None, seeds), key=_score_seed, reverse=True)


def find_click_seed(sam: Sam, shot: Shot, frame_index: int, position: np.ndarray) -> Seed | None:
    """Returns the object at `position`, in the pixels of that frame, for one that no tracklet shows."""
    frame, seeds = shot.frames[frame_index], []
    for zoom in CLICK_ZOOMS:
        roi = compute_roi(position, shot.size.max() / zoom, shot.size)
        point = (position - roi[:2]) / (roi[2:] - roi[:2])
        for proposal in Segmenter(sam, crop_frame(frame, roi)).segment_points(point[None, None]):
            region = measure_region(proposal.mask, roi, shot.size)
            if region and not region.exceeds_roi and region.contains_point(position, region.diameter / 10):
                confidence = (proposal.predicted_iou * region.solidity) ** 2 / (1 + 4 * region.touches_border)
                seeds.append(Seed(_convert_region(shot, frame_index, region), region, confidence, change_rate=1.0))
    return max(seeds, key=lambda seed: seed.confidence, default=None)


def _convert_region(shot: Shot, frame_index: int, region: RegionProperties) -> Detection:
    """Returns the detection that `region` would give against its surroundings."""
    frame = shot.frames[frame_index]
    mask = cv2.fillPoly(np.zeros(frame.shape[:2], np.uint8), [region.contour.astype(np.int32)], (1,))
    surroundings = cv2.dilate(mask, KERNEL_3X3, iterations=4) - mask
    colour, background = (np.array(cv2.mean(frame, each)[:3]) for each in (mask, surroundings))
    return Detection(
        frame_index=frame_index,
        centroid=region.centroid,
        world_position=shot.camera.map_to_world(region.centroid, frame_index),
        thickest_point=region.centroid,
        box=region.box,
        diameter=region.diameter,
        colour=colour,
        contrast=max(float(abs(colour - background).max()), ACTIVITY.noise_level),
        touches_border=region.touches_border,
        resembles_shadow=False,
    )


def _score_seed(seed: Seed) -> float:
    """Prefers a whole object to its parts."""
    return float(seed.confidence * seed.change_rate**2 * np.sqrt(seed.region.diameter))


def _propose_seeds(sam: Sam, shot: Shot, tracklet: Tracklet, detection: Detection) -> Iterator[Seed]:
    """A good mask is likely to SAM and convex, covers `detection`, and has an outline that moves."""
    roi = compute_roi(detection.centroid, 2 * TRACKING.roi_scale * detection.length, shot.size)
    segmenter = Segmenter(sam, crop_frame(shot.frames[detection.frame_index], roi))
    corner, sides = roi[:2], roi[2:] - roi[:2]
    box = (detection.box.reshape(2, 2) - corner) / sides
    centre, size = box.mean(0), box[1] - box[0]
    points = [(detection.thickest_point - corner) / sides, *(centre + size * OFFSETS)]
    boxes = [box.ravel(), np.concatenate([centre - size, centre + size]).clip(0, 1)]
    anchors = (np.array([detection.thickest_point, detection.centroid]) - corner).astype(int)
    change_rates = _compute_change_rates(shot, tracklet, detection.frame_index)
    edges = _find_moving_edges(shot.small_frames[detection.frame_index], change_rates)
    for proposal in segmenter.segment_points(np.array(points)[:, None]) + segmenter.segment_boxes(boxes):
        region = measure_region(proposal.mask, roi, shot.size)
        if not region or region.exceeds_roi or region.touches_border > detection.touches_border:
            continue
        if not proposal.mask[tuple(anchors.T[::-1])].any():
            continue
        contour = (region.contour / shot.size * edges.shape[::-1]).astype(np.int32)
        outline = cv2.polylines(np.zeros_like(edges), [contour], True, (1,))
        # The half of an outline that is parallel to the motion need not change.
        moving_fraction = min(2 * edges[outline > 0].mean(), 1)
        confidence = (proposal.predicted_iou * region.solidity * moving_fraction) ** 2
        change_rate = change_rates[cv2.fillPoly(outline, [contour], (1,)) > 0].mean()
        yield Seed(detection, region, confidence * min(region.diameter / detection.diameter, 1), change_rate)


def _compute_change_rates(shot: Shot, tracklet: Tracklet, frame_index: int) -> np.ndarray:
    """Returns, for each pixel of that small frame, the fraction of `tracklet`'s path for which it looks different."""
    frame = shot.small_frames[frame_index]
    camera = shot.camera.rescale(frame.shape[1] / shot.size[0])
    changes = []
    for detection in tracklet.sample_by_travel(TRACKING.background_frames):
        other = camera.warp_frame(shot.small_frames[detection.frame_index], detection.frame_index, frame_index, frame)
        changes.append(compute_tolerant_difference(frame, match_exposure(other, frame)) > ACTIVITY.noise_level)
    return np.mean(changes, 0)


def _find_moving_edges(frame: np.ndarray, change_rates: np.ndarray) -> np.ndarray:
    """Returns a uint8 mask of the pixels near an edge of `frame` that does not stay."""
    is_edge = cv2.morphologyEx(frame, cv2.MORPH_GRADIENT, KERNEL_3X3).max(2) > ACTIVITY.noise_level
    return cv2.dilate(((change_rates > 0.2) & is_edge).view(np.uint8), KERNEL_3X3, iterations=2)
