"""From a clip to its `Motion`: tracking, then analysis."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from torch import Tensor

from ..progress import Progress, no_op_progress
from ..video.reader import VideoReader
from .analysis.samples import Samples, remove_duplicate_samples
from .analysis.selection import Analysis, analyze_motion
from .config import TRACKING
from .config.nonrigid import FLOW
from .effects import measure_effects
from .errors import BreakageError, NoMotionError, SelectionError
from .motion import Motion, TrackedObject
from .nonrigid import NonrigidEvent, detect_nonrigid_event_in_track, measure_nonrigid_event, read_flow
from .sam import Sam
from .scene.regions import resize_image, resize_mask
from .tracking.flow_statistics import FlowStatistics, select_frame_indices
from .tracking.mask_propagation import Track
from .tracking.point_prompt import PointPrompt
from .tracking.rotation import estimate_rotations
from .tracking.tracker import Candidates, find_candidates, track_candidates


def track_motion(
    sam: Sam,
    reader: VideoReader,
    mask: Tensor | None = None,
    progress: Progress = no_op_progress,
    points: PointPrompt | None = None,
) -> Motion:
    """Raises NoMotionError if nothing measurable moves. `mask` and `points` are as `find_candidates` takes them.

    The clip is tracked as rigid first. It is a deformation or a fluid if that fails, or on clear evidence against it.
    """
    points = points or PointPrompt()
    candidates = find_candidates(reader, mask, points, progress)
    get_masks = partial(_convert_prompt, candidates, points, reader.metadata.times)
    display_size = np.array([reader.metadata.width, reader.metadata.height])
    try:
        tracks, notes = track_candidates(sam, candidates, reader, points, progress)
        motion = measure_tracks(tracks, display_size, notes, reader.offset)
        event = detect_nonrigid_event_in_track(sam, tracks[0], get_masks, progress, motion.kind != "trajectory")
    except NoMotionError as error:
        flow = None if isinstance(error, SelectionError | BreakageError) else read_flow(candidates.shot, progress)
        event = measure_nonrigid_event(sam, flow, get_masks(flow), progress) if flow else None
        if not event:
            raise
    if not event:
        has_landing = motion.kind == "ballistic" and motion.contacts
        return replace(motion, effects=measure_effects(tracks, motion.contacts[0], progress) if has_landing else ())
    if any(click.is_on_track(event.track) for click in points.excluded_clicks):
        raise SelectionError("What moves is excluded by a click. Click the object to track, or reset the points.")
    return measure_event(event, display_size, candidates.notes, reader.offset)


def measure_event(
    event: NonrigidEvent, display_size: np.ndarray, notes: Sequence[str] = (), offset: float = 0.0
) -> Motion:
    """A player shows the frames of `event`'s shot at `display_size`."""
    track, shot, indices = event.track, event.track.shot, np.array(list(event.track.regions))
    centroids = np.array([region.centroid for region in track.regions.values()])
    covariances = np.array([region.covariance for region in track.regions.values()])
    samples = Samples(indices, shot.times[indices], centroids / track.diameter, covariances / track.diameter**2)
    last_time = samples.times[-1] if event.points else shot.times[select_frame_indices(shot.times)[-1]]
    if shot.times[-1] - last_time > TRACKING.max_lost_frames / FLOW.frame_rate:
        notes = [*notes, f"Nothing after {last_time + offset:.2f} s is measured."]
    tracked = _locate_object(track, display_size / shot.size)
    return Motion(
        times=shot.times[indices],
        objects=(
            replace(tracked, centres=tracked.centres[indices], contours=[tracked.contours[i] for i in track.regions]),
        ),
        analysis=Analysis(event.dynamics, [samples]),
        sample_times=samples.times,
        notes=tuple(notes),
        preview_frame=shot.frames[event.preview_index].copy(),
        preview_paths=(centroids,),
        offset=offset,
        preview_lines=event.preview_lines,
    )


def measure_tracks(
    tracks: Sequence[Track], display_size: np.ndarray, notes: Sequence[str] = (), offset: float = 0.0
) -> Motion:
    """`tracks` are of one shot, the main object's first. A player shows its frames at `display_size`."""
    shot, diameter = tracks[0].shot, tracks[0].diameter
    analysis = analyze_motion([_extract_samples(track, diameter) for track in tracks])
    main = analysis.objects[0]
    preview_index = int(main.frame_indices[abs(main.times - analysis.dynamics.start).argmin()])
    world_paths = [
        track.world_positions[np.isin(list(track.whole_regions), samples.frame_indices)]
        for track, samples in zip(tracks, analysis.objects, strict=True)
    ]
    return Motion(
        times=shot.times,
        objects=tuple(_locate_object(track, display_size / shot.size) for track in tracks),
        analysis=analysis,
        sample_times=shot.capture_times[main.frame_indices],
        notes=(*notes, *analysis.notes),
        preview_frame=shot.frames[preview_index].copy(),
        preview_paths=tuple(shot.camera.map_to_frame(path, preview_index) for path in world_paths),
        offset=offset,
    )


def _extract_samples(track: Track, diameter: float) -> Samples:
    samples = Samples(
        frame_indices=np.array(list(track.whole_regions)),
        times=track.shot.capture_times[list(track.whole_regions)],
        positions=track.world_positions / diameter,
        covariances=np.array([region.covariance for region in track.whole_regions.values()]) / diameter**2,
        rotations=estimate_rotations(track),
    )
    return remove_duplicate_samples(samples)


def _locate_object(track: Track, scale: np.ndarray) -> TrackedObject:
    centres = np.full((len(track.shot.times), 2), np.nan)
    centres[list(track.whole_regions)] = [region.centroid * scale for region in track.whole_regions.values()]
    regions = map(track.regions.get, range(len(centres)))
    contours = [(region.contour * scale).astype(np.float32) if region else None for region in regions]
    return TrackedObject(centres, float(track.diameter * scale[0]), contours)


def _convert_prompt(
    candidates: Candidates, points: PointPrompt, clip_times: np.ndarray, flow: FlowStatistics
) -> np.ndarray | None:
    """Returns the user's first included click or masks as `measure_nonrigid_event` takes them."""
    masks, (width, height) = candidates.masks, flow.size.tolist()
    for click in points.included_clicks[:1]:
        centre = int(click.x * width), int(click.y * height)
        return cv2.circle(np.zeros((height, width), np.uint8), centre, FLOW.patch_size // 2, (1,), cv2.FILLED)[None] > 0
    if masks is None:
        return None
    if len(masks) == 1:  # a thin stroke has to survive
        return np.asarray(resize_image(masks[0].astype(np.float32), width, height)[None] > 0)
    return np.stack([resize_mask(masks[index], width, height) for index in clip_times.searchsorted(flow.times - 1e-6)])
