"""Finds the object that moves in place or changes its shape, and tracks its outline and its points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...progress import Progress, iterate_with_progress
from ..config import TRACKING
from ..config.nonrigid import DEFORMATION
from ..lattice import build_lattice, sample_image
from ..sam import Sam
from ..scene.regions import compute_border_fraction, compute_iou, get_relative_box
from ..scene.segmentation import Segmenter
from .flow_statistics import FlowStatistics, detect_differences
from .frame_difference import downscale_frame
from .point_tracking import PointTracks, compute_flow, track_points
from .region import RegionProperties, compute_roi, crop_frame, measure_region
from .sam_session import Sam2Session


@dataclass(frozen=True, eq=False)
class DeformableTrack:
    """In the pixels of `Shot.frames`."""

    regions: dict[int, RegionProperties]
    """By ascending index in the shot."""
    points: PointTracks
    """For the frames of `regions`."""

    @classmethod
    def from_regions(
        cls, frames: Sequence[np.ndarray], regions: dict[int, RegionProperties], progress: Progress
    ) -> "DeformableTrack":
        contours = [region.contour for region in regions.values()]
        return cls(regions, track_points([frames[index] for index in regions], contours, progress))

    @property
    def diameter(self) -> float:
        """In the first frame."""
        return next(iter(self.regions.values())).diameter

    def has_persistent_texture(self, frames: Sequence[np.ndarray]) -> bool:
        """Returns whether the points still show the first frame's pattern near their peak displacement.

        Those of smoke do not, nor those of a static object that is mostly hidden then.
        """
        patterns = []
        for index, positions in zip(self.regions, self.points.positions, strict=True):
            colors = sample_image(cv2.blur(frames[index], (3, 3)), positions).astype(np.float32)
            details = (colors - cv2.GaussianBlur(colors, (0, 0), DEFORMATION.shading_sigma))[
                self.points.is_interior
            ].ravel()
            patterns.append(details / (np.linalg.norm(details) + 1e-6))
        points = self.points.positions[:, self.points.is_on_object]
        displacements = np.linalg.norm(points - points[0], axis=2).mean(1)
        correlations = (np.array(patterns) @ patterns[0])[2 * displacements >= displacements.max()]
        return bool(np.median(correlations) > DEFORMATION.min_texture_correlation)

    def has_changing_contour(self) -> bool:
        """Returns whether SAM's masks change, which that of a glass around a liquid does not."""
        contours = [region.contour.astype(np.int32) for region in self.regions.values() if region.is_segmented]
        shape = np.concatenate(contours).max(0)[::-1] + 1
        first = cv2.fillPoly(np.zeros(shape, np.uint8), contours[:1], (1,)) > 0
        ious = [compute_iou(first, cv2.fillPoly(np.zeros(shape, np.uint8), [each], (1,)) > 0) for each in contours]
        return bool(np.quantile(ious, 0.25) < DEFORMATION.static_outline_iou)


def segment_deformable_object(
    sam: Sam, flow: FlowStatistics, prompt: np.ndarray | None, progress: Progress, min_diameter: float = 0.0
) -> dict[int, RegionProperties]:
    """Returns the regions of the first frame's moving object, until it is lost. They are empty if there is none.

    `prompt` is a bool mask of `flow.size`, of which the object has to cover a part. `min_diameter` is in pixels.
    """
    mask, shot = _select_object(sam, flow, prompt), flow.shot
    region = None if mask is None else measure_region(mask, np.array([0, 0, *shot.size]), shot.size)
    if mask is None or region is None or region.diameter < min_diameter:
        return {}
    if mask.all():
        return dict.fromkeys(flow.frame_indices.tolist(), region)
    return _propagate_region(sam, flow, region, progress)


def convert_frame_masks(flow: FlowStatistics, masks: np.ndarray) -> dict[int, RegionProperties]:
    """Returns the regions of `masks`, one for each of `flow.frame_indices`, without the empty ones."""
    size = flow.shot.size
    regions = [measure_region(mask, np.array([0, 0, *size]), size) for mask in masks]
    return {index: region for index, region in zip(flow.frame_indices.tolist(), regions, strict=True) if region}


def _select_object(sam: Sam, flow: FlowStatistics, prompt: np.ndarray | None) -> np.ndarray | None:
    """Returns the mask that agrees best with where things move. An arm or a floor loses by reaching the border."""
    if not flow.speeds.any():
        return None
    activity = np.sqrt(flow.speeds / np.quantile(flow.speeds[flow.speeds > 0], 0.95)).clip(max=1)
    activity[activity < DEFORMATION.min_activity] = 0
    # The window favours the middle of the frame over the arms that reach in from its border.
    window = np.outer(*(np.hanning(side + 2)[1:-1] for side in activity.shape))
    best_mask, best_score = None, 0.0
    for mask, prior in _propose_masks(sam, flow, (activity > 0) * window if prompt is None else prompt * 1.0):
        overlap = (activity * window)[mask].sum()
        score = prior * overlap / ((activity * window).sum() + window[mask].sum() - overlap)
        if score > best_score and (prompt is None or (mask & prompt).any()):
            best_mask, best_score = mask, score
    return best_mask


def _propose_masks(sam: Sam, flow: FlowStatistics, weights: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Yields masks of `flow.size` with their priors, from prompts that are spread in proportion to `weights`."""
    cumulative, (width, height) = weights.ravel().cumsum(), flow.size.tolist()
    count = DEFORMATION.prompt_count
    rows = cumulative.searchsorted((np.arange(count) + 0.5) / count * cumulative[-1]) // width
    row_totals = weights[rows].cumsum(1)
    quantiles = (np.arange(count) * (np.sqrt(5) - 1) / 2 + 0.5) % 1  # a low-discrepancy sequence
    columns = (row_totals >= quantiles[:, None] * row_totals[:, -1:]).argmax(1)
    segmenter = Segmenter(sam, flow.shot.frames[flow.frame_indices[0]])
    points = (np.stack([columns, rows], 1) + 0.5) / flow.size
    proposals = segmenter.segment_points(points[:, None], (width, height))
    proposals += segmenter.segment_boxes([get_relative_box(weights > weights.max() / 2)], (width, height))
    for proposal in proposals:
        border_prior = np.exp(-_measure_border_contact(proposal.mask) / DEFORMATION.border_scale)
        yield proposal.mask, proposal.quality * border_prior
    if flow.fills_frame:  # cloth that fills the frame has no outline
        yield np.ones((height, width), bool), DEFORMATION.full_frame_prior


def _measure_border_contact(mask: np.ndarray) -> float:
    """Returns the length along which `mask` touches the frame's border, in sides of a square of its area."""
    return compute_border_fraction(mask) * 2 * sum(mask.shape) / np.sqrt(np.count_nonzero(mask) + 1)


def _propagate_region(
    sam: Sam, flow: FlowStatistics, seed: RegionProperties, progress: Progress
) -> dict[int, RegionProperties]:
    def compute_object_roi(region: RegionProperties) -> np.ndarray:
        side = DEFORMATION.roi_scale * max(region.length, seed.length)
        return compute_roi(region.box.reshape(2, 2).mean(0), side, flow.shot.size)

    session, frames = Sam2Session(sam, seed.box, compute_object_roi(seed)), flow.shot.frames
    regions: dict[int, RegionProperties] = {}
    last, keyframe, age, lost_count = seed, None, 0, 0
    for index in iterate_with_progress(flow.frame_indices.tolist(), "Tracking the outline", progress):
        age += 1
        if keyframe and age < DEFORMATION.max_keyframe_age and (region := keyframe.warp_region(frames[index])):
            regions[index] = last = region
            continue
        region = session.predict_region(frames[index], compute_object_roi(last))
        if region and abs(np.log(region.diameter / seed.diameter)) < np.log(DEFORMATION.max_size_ratio):
            session.commit_frame()
            regions[index] = last = region
            keyframe, age, lost_count = _Keyframe(frames[index], region, compute_object_roi(region)), 0, 0
        elif not regions or (lost_count := lost_count + 1) > TRACKING.max_lost_frames:
            break
    return regions


class _Keyframe:
    """A frame that SAM has segmented. Optical flow carries its mask to similar frames, at a fiftieth of the cost."""

    def __init__(self, frame: np.ndarray, region: RegionProperties, roi: np.ndarray) -> None:
        self.roi, self.image = roi, downscale_frame(crop_frame(frame, roi), DEFORMATION.keyframe_pixels)
        polygon = ((region.contour - roi[:2]) / (roi[2:] - roi[:2]) * self.image.shape[1::-1] - 0.5) * 16
        blank = np.zeros(self.image.shape[:2], np.uint8)
        self.mask = cv2.fillPoly(blank, [polygon.round().astype(np.int32)], (255,), cv2.LINE_8, 4)

    def warp_region(self, frame: np.ndarray) -> RegionProperties | None:
        """Returns the object's region in `frame`, or None if the flow does not explain how it looks there."""
        image = downscale_frame(crop_frame(frame, self.roi), DEFORMATION.keyframe_pixels)
        gray, own_gray = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in (image, self.image))
        sources = build_lattice(*gray.shape) + compute_flow(gray, own_gray)
        mask = sample_image(self.mask, sources) > 127
        errors = detect_differences(image, sample_image(self.image, sources)) & (mask | (self.mask > 0))
        if np.count_nonzero(errors) > DEFORMATION.max_keyframe_error * np.count_nonzero(mask):
            return None
        region = measure_region(mask, self.roi, np.array(frame.shape[1::-1]))
        return replace(region, is_segmented=False) if region else None
