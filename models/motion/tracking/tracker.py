"""Finds a clip's event and tracks the solid objects that take part in it."""

from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from ...errors import ViperError
from ...progress import Progress
from ...video.reader import TimeSpan, VideoReader
from ..config import TRACKING
from ..errors import DESCRIBE_REMEDY, NoMotionError
from ..sam import Sam
from .activity import detect_active_segment
from .association import Tracklet, link_detections
from .background_subtraction import Detection, Foreground, detect_regions, subtract_background
from .mask_prompt import binarize_masks, convert_masks, filter_tracklets
from .mask_propagation import Track
from .objects import ObjectTracker
from .point_prompt import PointPrompt
from .shadows import remove_shadows
from .shots import Shot, read_shots
from .validation import find_loss_time


@dataclass(frozen=True, eq=False)
class Candidates:
    """What moves in one shot, before SAM has run."""

    shot: Shot
    foreground: Foreground
    detections: list[list[Detection]]
    tracklets: list[Tracklet]
    masks: np.ndarray | None
    """The user's, as `binarize_masks` returns them."""
    notes: list[str] = field(default_factory=list)


def find_candidates(reader: VideoReader, mask: Tensor | None, points: PointPrompt, progress: Progress) -> Candidates:
    """Returns the moving regions of the clicked shot, or else of the shot with the strongest motion.

    `mask` is [1, height, width], roughly over the main object at some time, or has one mask for each frame.
    An included click in `points` overrides it.
    """
    included_clicks = points.included_clicks
    if len(included_clicks) > TRACKING.max_objects:
        raise ViperError(
            f"points selects {len(included_clicks)} objects, and at most {TRACKING.max_objects} are tracked."
        )
    masks = None if mask is None or included_clicks else binarize_masks(mask, reader.metadata)
    span, notes = _select_span(reader, masks, points, progress)
    shots = read_shots(reader, span, progress)
    if not shots:
        raise NoMotionError(f"The clip has no shot of {TRACKING.min_frames} different frames. Choose a longer one.")
    if len(shots) > 1:
        notes.append(f"The clip has {len(shots)} shots, and only one is tracked.")
    if included_clicks:
        shots = [min(shots, key=lambda shot: abs(shot.times - included_clicks[0].time).min())]
    by_shot = [_find_shot_candidates(shot, masks, reader, progress) for shot in shots]
    candidates = max(by_shot, key=lambda each: each.tracklets[0].score if each.tracklets else 0)
    return replace(candidates, notes=notes)


def track_candidates(
    sam: Sam, candidates: Candidates, reader: VideoReader, points: PointPrompt, progress: Progress
) -> tuple[list[Track], list[str]]:
    """Returns the tracks, the main object's first, and notes. It erases the objects from `candidates.foreground`."""
    included_clicks, notes = points.included_clicks, list(candidates.notes)
    tracker = ObjectTracker(sam, candidates.shot, candidates.foreground, candidates.detections, progress)
    if included_clicks:
        tracks = tracker.track_clicked_objects(included_clicks, points.excluded_clicks)
    elif candidates.tracklets:
        tracks = tracker.track_salient_objects(candidates.tracklets, points.excluded_clicks)
    else:
        raise _create_static_error(candidates.masks)
    if (loss_time := find_loss_time(tracks[0], candidates.detections)) is not None:
        notes.append(
            f"The object was lost at {loss_time + reader.offset:.2f} s, and nothing after that is measured. "
            f"{DESCRIBE_REMEDY}"
        )
    if candidates.shot.camera.max_shift > TRACKING.min_travel * tracks[0].diameter:
        notes.append("The camera moves, and its movement is taken out.")
    return tracks, notes


def _select_span(
    reader: VideoReader, masks: np.ndarray | None, points: PointPrompt, progress: Progress
) -> tuple[TimeSpan, list[str]]:
    """Returns the span to track and notes. In a long clip, the first included click chooses the event."""
    duration = reader.metadata.duration
    if points.span is not None:
        start, end = points.span[0], min(points.span[1], duration)
        if not 0 < end - start <= TRACKING.max_event_duration:
            raise ViperError(
                f"The time range in points is {start:g} to {points.span[1]:g} s. It must lie within the clip's "
                f"{duration:.1f} s, and last at most {TRACKING.max_event_duration:g} s."
            )
        return (start, end), []
    if not points.included_clicks or duration <= TRACKING.max_whole_clip_duration:
        return _find_event_span(reader, masks, progress)
    window = TRACKING.max_whole_clip_duration
    start = float(np.clip(points.included_clicks[0].time - window / 2, 0, duration - window))
    first, last = start + reader.offset, start + window + reader.offset
    return (start, start + window), [
        f"Of this long clip, only {first:.1f} to {last:.1f} s is tracked, around the click."
    ]


def _find_event_span(reader: VideoReader, masks: np.ndarray | None, progress: Progress) -> tuple[TimeSpan, list[str]]:
    duration = reader.metadata.duration
    if duration <= TRACKING.max_whole_clip_duration:
        return (0.0, duration), []
    region = None if masks is None else masks.any(0)
    segment = detect_active_segment(reader, TRACKING.max_event_duration, region, progress)
    if not segment:
        raise _create_static_error(masks)
    # In slow motion, an object hardly moves for seconds near its release and each peak, which ends a segment early.
    start, end = segment.extended_span
    margin = max(end - start, TRACKING.max_whole_clip_duration / 2) / 2
    start = max(start - margin, segment.span[1] - TRACKING.max_event_duration, 0.0)
    end = min(end + margin, start + TRACKING.max_event_duration, duration)
    if end - start >= duration:
        return (start, end), []
    first, last = start + reader.offset, end + reader.offset
    return (start, end), [f"Of this long clip, only the strongest event is tracked: {first:.1f} to {last:.1f} s."]


def _find_shot_candidates(shot: Shot, masks: np.ndarray | None, reader: VideoReader, progress: Progress) -> Candidates:
    if masks is not None and len(masks) > 1:
        foreground = convert_masks(shot, masks, reader.metadata)
    else:
        foreground = subtract_background(shot, progress)
    detections = detect_regions(shot, foreground)
    tracklets = link_detections(shot, detections)
    if masks is not None and len(masks) == 1:
        tracklets = filter_tracklets(tracklets, masks[0], shot, TRACKING.min_score_ratio)
    return Candidates(shot, foreground, detections, remove_shadows(tracklets), masks)


def _create_static_error(masks: np.ndarray | None) -> NoMotionError:
    location = "in this clip" if masks is None else "under the mask"
    return NoMotionError(
        f"Nothing travels {location}, and nothing bends or flows enough to measure. Choose a clip with a larger "
        f"motion, or click what moves. {DESCRIBE_REMEDY}"
    )
