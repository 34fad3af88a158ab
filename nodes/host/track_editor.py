"""What web/editors/track_editor.js draws. Positions are fractions of the frame, and times count from the first."""

from typing import Any

import cv2
import numpy as np

from ...models.motion.motion import Motion, TrackedObject
from ...models.progress import Progress
from ...models.video import VideoReader
from .clip_frames import ClipFrames, find_nearest_indices
from .editor_data import encode_outline, encode_points

INNER_POINT_GRID_SIZE = 64


def build_track_editor_data(
    reader: VideoReader, clip_hash: str, points: str, motion: Motion | None, progress: Progress
) -> dict[str, Any]:
    """Also saves the clip's frames. `motion` is None for a clip that was refused."""
    metadata, clip_frames = reader.metadata, ClipFrames(clip_hash)
    times = clip_frames.save_frames(reader, np.empty(0) if motion is None else motion.times, progress)
    data = {
        "input": points,
        "clip": clip_hash,
        "directory": clip_frames.directory.name,
        "frames": [{"time": round(time, 4), "filename": clip_frames.get_path(time).name} for time in times.tolist()],
        "aspectRatio": metadata.width / metadata.height,
        "duration": metadata.duration,
        "offset": reader.offset,
        "span": [0, metadata.duration],
        "startTime": 0,
        "objects": [],
    }
    if motion is None:
        return data
    margin = np.diff(metadata.times).min() / 2
    is_tracked = (times > motion.times[0] - margin) & (times < motion.times[-1] + margin)
    indices = np.where(is_tracked, find_nearest_indices(motion.times, times), -1)
    frame_size = np.array([metadata.width, metadata.height])
    return data | {
        "span": [float(motion.times[0]), metadata.duration if is_tracked[-1] else float(motion.times[-1])],
        "startTime": motion.start,
        "objects": [_encode_object(tracked, indices, frame_size) for tracked in motion.objects],
    }


def _encode_object(tracked: TrackedObject, indices: np.ndarray, frame_size: np.ndarray) -> dict[str, Any]:
    """`indices` has each saved frame's index among the tracked frames, or -1."""
    contours = [None if index < 0 or not tracked.contours else tracked.contours[index] for index in indices]
    outlines = [None if contour is None else contour / frame_size for contour in contours]
    return {
        "trajectory": encode_points(tracked.centres[np.isfinite(tracked.centres).all(1)] / frame_size),
        "outlines": [None if outline is None else encode_outline(outline) for outline in outlines],
        "innerPoints": [None if outline is None else encode_points(_find_inner_point(outline)) for outline in outlines],
    }


def _find_inner_point(outline: np.ndarray) -> np.ndarray:
    """Returns the point that is farthest inside `outline`. The centroid of a concave object may be outside it."""
    origin, scale = outline.min(0), INNER_POINT_GRID_SIZE / np.ptp(outline, axis=0).clip(min=1e-6)
    mask = np.zeros((INNER_POINT_GRID_SIZE + 3,) * 2, np.uint8)
    cv2.fillPoly(mask, [((outline - origin) * scale).round().astype(np.int32) + 1], [1])
    *_, location = cv2.minMaxLoc(cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_3))
    return (origin + (np.array(location) - 1) / scale).clip(0, 1)
