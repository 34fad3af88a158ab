"""Detects a track that is only a part of what moves, such as a toy's limb or a jug's spout."""

import cv2
import numpy as np

from ..config.nonrigid import ATTACHMENT
from .flow_statistics import detect_differences
from .mask_propagation import Track


def is_attached(track: Track) -> bool:
    """Returns whether `track`'s surroundings change whenever it moves, which those of a free object do not."""
    areas = [_measure_surrounding_change(track, *indices) for indices in _sample_frame_pairs(track)]
    return bool(areas and np.quantile(areas, 0.25) > ATTACHMENT.min_changed_area)


def _sample_frame_pairs(track: Track) -> list[tuple[int, int]]:
    """Returns pairs of frame indices, evenly spaced along the path, between which the object moves by one step."""
    indices, positions = list(track.whole_regions), track.world_positions / track.diameter
    path_lengths = np.linalg.norm(np.diff(positions, axis=0, prepend=positions[:1]), axis=1).cumsum()
    pairs = []
    for start in np.unique(path_lengths.searchsorted(np.linspace(0, path_lengths[-1], ATTACHMENT.sample_count))):
        has_moved = np.linalg.norm(positions[start:] - positions[start], axis=1) > ATTACHMENT.step_length
        if has_moved.any():
            pairs.append((indices[start], indices[start + has_moved.argmax()]))
    return pairs


def _measure_surrounding_change(track: Track, first_index: int, second_index: int) -> float:
    """Returns the area near the object that differs between the two frames, as a fraction of the object's area."""
    shot = track.shot
    frame, scale = shot.small_frames[first_index], shot.small_frames[0].shape[1] / shot.size[0]
    camera, diameter = shot.camera.rescale(scale), track.diameter * scale
    is_outside = np.ones(frame.shape[:2], np.uint8)
    for index in (first_index, second_index):
        contour = camera.map_to_frame(camera.map_to_world(track.regions[index].contour * scale, index), first_index)
        cv2.fillPoly(is_outside, [contour.round().astype(np.int32)], (0,))
    distances = cv2.distanceTransform(is_outside, cv2.DIST_L2, cv2.DIST_MASK_3) / diameter
    is_near = (distances > ATTACHMENT.ring_radii[0]) & (distances < ATTACHMENT.ring_radii[1])
    aligned = camera.warp_frame(shot.small_frames[second_index], second_index, first_index, frame)
    return float(np.count_nonzero(detect_differences(frame, aligned) & is_near) / (np.pi / 4 * diameter**2))
