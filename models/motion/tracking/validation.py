"""Checks that a track is of one solid object, and that it lasts as long as the object's motion."""

import numpy as np

from ..config import TRACKING
from ..errors import DESCRIBE_REMEDY, MASK_REMEDY, NoMotionError
from .association import Tracklet
from .background_subtraction import Detection
from .mask_propagation import Track


def follows_tracklet(track: Track, tracklet: Tracklet) -> bool:
    """Returns whether `track` travels, and is on `tracklet` for at least a third of its path."""
    samples = tracklet.sample_by_travel(2 * TRACKING.background_frames)
    coverage = np.mean([track.covers_point(each.frame_index, each.centroid, each.diameter / 2) for each in samples])
    return bool(coverage >= 1 / 3) and has_travelled(track)


def has_travelled(track: Track) -> bool:
    return len(track.whole_regions) >= TRACKING.min_frames and track.travel >= TRACKING.min_travel


def check_rigidity(track: Track) -> None:
    """Raises NoMotionError unless the object keeps its size and moves freely."""
    log_diameters = np.log([region.diameter for region in track.whole_regions.values()])
    if np.quantile(abs(np.diff(log_diameters)), 0.75) > TRACKING.max_size_jitter:
        raise NoMotionError(f"What moves keeps no shape, like a splash or a flame. {DESCRIBE_REMEDY}")
    check_inside_frame(track)
    if np.ptp(np.quantile(log_diameters, [0.1, 0.9])) > TRACKING.max_growth * max(track.travel, 1):
        raise NoMotionError(
            "What moves changes its size more than its position: it deforms, burns, leaves the frame or comes towards "
            f"the camera. {DESCRIBE_REMEDY} {MASK_REMEDY}"
        )


def check_inside_frame(track: Track) -> None:
    """Raises NoMotionError if the object only reaches into the frame."""
    if track.travel < 1 and np.mean([region.touches_border for region in track.regions.values()]) > 0.5:
        raise NoMotionError(
            "What moves is partly outside the frame and hardly travels, like a hand or a vessel that pours. "
            f"{DESCRIBE_REMEDY} {MASK_REMEDY}"
        )


def find_loss_time(track: Track, detections: list[list[Detection]]) -> float | None:
    """Returns when the object was lost in motion inside the frame, if it was. Raises if it breaks up there."""
    shot, last_index = track.shot, max(track.regions)
    *_, previous, last = track.regions.values()
    extrapolated = last.centroid + 1.5 * (last.centroid - previous.centroid)
    has_left = last.touches_border or not ((extrapolated > 0) & (extrapolated < shot.size)).all()
    is_at_rest = np.ptp(track.world_positions[-TRACKING.min_frames :], axis=0).max() < track.diameter / 10
    if last_index >= len(shot.frames) - TRACKING.max_lost_frames or has_left or is_at_rest:
        return None

    def count_fragments(first_index: int) -> float:
        frames = detections[max(first_index, 0) :][: TRACKING.min_frames]
        distances = [np.hypot(*(detection.centroid - last.centroid)) for frame in frames for detection in frame]
        return np.count_nonzero(np.less(distances, TRACKING.roi_scale * track.diameter)) / len(frames)

    if count_fragments(last_index + 1) >= count_fragments(last_index - 2 * TRACKING.min_frames) + 2:
        raise NoMotionError(
            f"The object breaks up at {shot.times[last_index]:.2f} s, as a splash does. {DESCRIBE_REMEDY}"
        )
    return float(shot.times[last_index])
