"""Detects the regions of each frame that differ from the static background."""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from ...progress import Progress, iterate_with_progress
from ..config import ACTIVITY, TRACKING
from .frame_difference import compute_tolerant_difference, match_exposure
from .shots import Shot


@dataclass(frozen=True, eq=False)
class Detection:
    """One moving region, in the pixels of `Shot.frames`."""

    frame_index: int
    centroid: np.ndarray
    world_position: np.ndarray
    """`centroid` without the camera's motion."""
    thickest_point: np.ndarray
    """The point that is farthest from the outline."""
    box: np.ndarray
    """Left, top, right and bottom."""
    diameter: float
    colour: np.ndarray
    """The mean RGB, in levels."""
    contrast: float
    """The mean difference from the background, in levels."""
    touches_border: bool
    resembles_shadow: bool
    """Whether it is the background, darkened equally in all channels."""

    @property
    def length(self) -> float:
        return float((self.box[2:] - self.box[:2]).max())

    @property
    def compactness(self) -> float:
        """1 for a disc, and less for a long or ragged region."""
        return self.diameter / self.length

    def compute_appearance_distance(self, other: "Detection") -> float:
        """Returns about 1 where two detections stop looking like one object."""
        colour_distance = np.linalg.norm(self.colour - other.colour) / TRACKING.colour_scale
        return float(abs(np.log(self.diameter / other.diameter)) + colour_distance)


@dataclass(frozen=True, eq=False)
class Foreground:
    """What differs from the background in each frame, at the size of `Shot.small_frames`."""

    contrasts: list[np.ndarray]
    """uint8 [height, width] each: the difference in levels."""
    shadow_masks: list[np.ndarray]
    """bool [height, width] each: where the frame is the background, darkened equally in all channels."""

    def erase_region(self, frame_index: int, contour: np.ndarray, margin: float) -> None:
        """Clears the polygon `contour`, widened by `margin`. Both are in the pixels of `contrasts`."""
        polygons = [contour.astype(np.int32)]
        cv2.fillPoly(self.contrasts[frame_index], polygons, (0,))
        cv2.polylines(self.contrasts[frame_index], polygons, True, (0,), thickness=round(2 * margin) + 3)


def subtract_background(shot: Shot, progress: Progress) -> Foreground:
    """The background is a temporal median. A panning camera gets a new one as its view changes."""
    frames = shot.small_frames
    camera = shot.camera.rescale(frames[0].shape[1] / shot.size[0])
    view_centres = np.array([shot.camera.map_to_world(shot.size / 2, index) for index in range(len(frames))])
    change = np.sqrt([0, *(_count_changed_pixels(*pair) for pair in pairwise(frames))]) + 1
    foreground = Foreground([], [])
    drifts = np.full(len(frames), np.inf)
    for index, frame in enumerate(iterate_with_progress(frames, "Detecting moving regions", progress)):
        if drifts[index] > 1:
            keyframe_index = index
            drifts = np.linalg.norm(view_centres - view_centres[index], axis=1) / shot.size.min()
            drifts /= TRACKING.keyframe_drift
            # Sampling evenly by change, not by time, keeps a resting object out of the background.
            nearby = np.flatnonzero(drifts < 3)
            cumulative = change[nearby].cumsum()
            quantiles = (np.arange(TRACKING.background_frames) + 0.5) / TRACKING.background_frames
            samples = nearby[cumulative.searchsorted(quantiles * cumulative[-1])].tolist()
            views = [camera.warp_frame(frames[sample], sample, index, frame) for sample in samples]
            brightest = max(views, key=np.mean)
            background = np.median([match_exposure(view, brightest) for view in views], 0).astype(np.uint8)
        expected = match_exposure(camera.warp_frame(background, keyframe_index, index, frame), frame)
        foreground.contrasts.append(cv2.blur(compute_tolerant_difference(frame, expected), (3, 3)))
        red, green, blue = cv2.split(cv2.divide(frame, expected, scale=255))
        highest, lowest = cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue)
        is_neutral = highest - lowest < 255 * TRACKING.shadow_chroma_tolerance
        foreground.shadow_masks.append(is_neutral & (highest < 255) & (lowest > 255 * TRACKING.min_shadow_brightness))
    return foreground


def detect_regions(shot: Shot, foreground: Foreground) -> list[list[Detection]]:
    """Returns the strongest connected regions of each frame."""
    return [_detect_in_frame(shot, foreground, index) for index in range(len(shot.frames))]


def _detect_in_frame(shot: Shot, foreground: Foreground, frame_index: int) -> list[Detection]:
    frame, contrast = shot.small_frames[frame_index], foreground.contrasts[frame_index]
    scale = shot.size / frame.shape[1::-1]
    is_foreground = contrast > ACTIVITY.noise_level * 2 / 3
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(is_foreground.view(np.uint8))
    strengths = np.bincount(labels[is_foreground].astype(int), contrast[is_foreground])[1:]
    detections = []
    for label in 1 + np.argsort(-strengths)[: 2 * TRACKING.max_objects]:
        left, top, width, height, _ = statistics[label]
        window = np.s_[top : top + height, left : left + width]
        patch = contrast[window] * (labels[window] == label)
        if patch.max() < ACTIVITY.noise_level:
            continue
        core = patch > TRACKING.core_contrast * np.quantile(patch[patch > 0], 0.9)
        rows, columns = np.nonzero(core)
        if len(rows) < 2 * ACTIVITY.min_changed_pixels:
            continue
        depths = cv2.distanceTransform(np.pad(core, 1).view(np.uint8), cv2.DIST_L2, 3)[rows + 1, columns + 1]
        weights = patch[rows, columns] / patch[rows, columns].sum()
        pixels = np.stack([columns + left, rows + top], 1)
        centroid, colour = (weights @ pixels + 0.5) * scale, weights @ frame[window][rows, columns]
        detections.append(
            Detection(
                frame_index=frame_index,
                centroid=centroid,
                world_position=shot.camera.map_to_world(centroid, frame_index),
                thickest_point=(pixels[depths.argmax()] + 0.5) * scale,
                box=np.concatenate([pixels.min(0) * scale, (pixels.max(0) + 1) * scale]),
                diameter=float(2 * np.sqrt(len(rows) * scale.prod() / np.pi)),
                colour=colour,
                contrast=float(patch[rows, columns].mean()),
                touches_border=bool(pixels.min() < 2 or (pixels.max(0) + 3 > frame.shape[1::-1]).any()),
                resembles_shadow=bool(foreground.shadow_masks[frame_index][window][core].mean() > 0.5),
            )
        )
    return detections


def _count_changed_pixels(previous: np.ndarray, frame: np.ndarray) -> int:
    difference = compute_tolerant_difference(frame, match_exposure(previous, frame))
    return int(np.count_nonzero(difference > ACTIVITY.noise_level))
