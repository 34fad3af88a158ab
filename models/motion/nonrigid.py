"""Measures a clip whose event is a deformation or a fluid, and refuses one in which the object breaks."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from ..progress import Progress
from .analysis.deformation import Deformation
from .analysis.fluid import Fluid
from .analysis.point_motion import PointMotion, measure_amplitudes
from .config import TRACKING
from .config.nonrigid import ATTACHMENT, DEFORMATION, EFFECTS, FLOW, FLUID
from .errors import DESCRIBE_REMEDY, BreakageError, NoMotionError
from .rendering.overlay import trace_mesh, trace_outlines
from .sam import Sam
from .tracking.attachment import is_attached
from .tracking.breakage import has_broken
from .tracking.camera import CameraMotion
from .tracking.deformable import DeformableTrack, convert_frame_masks, segment_deformable_object
from .tracking.flow_statistics import FlowStatistics, compute_flow_statistics, select_frame_indices
from .tracking.fluid_matte import estimate_background, extract_flame_matte, extract_turbulent_matte
from .tracking.mask_propagation import Track
from .tracking.point_tracking import PointTracks
from .tracking.region import RegionProperties
from .tracking.shots import Shot
from .tracking.validation import check_inside_frame


@dataclass(frozen=True, eq=False)
class NonrigidEvent:
    dynamics: Deformation | Fluid
    track: Track
    """The object, or the fluid's largest piece."""
    preview_index: int
    """The frame of the shot in which the event is at its largest."""
    preview_lines: tuple[np.ndarray, ...]
    """[count, 2] each: the mesh or the matte's outline in that frame."""
    points: PointTracks | None = None
    """A deformation's, for the frames of `track`."""
    matte: np.ndarray | None = None
    """A fluid's over the whole of the first frame's view, for the frames of `track`."""


def measure_nonrigid_event(
    sam: Sam, flow: FlowStatistics, masks: np.ndarray | None, progress: Progress
) -> NonrigidEvent | None:
    """Returns None if the shot shows neither kind. Raises BreakageError if the object splits or shatters.

    `masks` is the user's choice at `flow.size`: one rough mask, or an exact one for each of `flow.frames`.
    """
    prompt = None if masks is None else masks.any(0)
    if prompt is not None and not flow.speeds[prompt].any():
        return None
    if event := _measure_flame(flow, prompt):
        return event
    if masks is not None and len(masks) > 1:
        regions = convert_frame_masks(flow, masks)
    else:
        regions = segment_deformable_object(sam, flow, prompt, progress)
    if regions and has_broken(flow, regions):
        raise BreakageError(f"The object splits or shatters, and a guide cannot carry its pieces. {DESCRIBE_REMEDY}")
    return _measure_deformation(flow, regions, progress) or _measure_turbulent_fluid(flow, prompt)


def detect_nonrigid_event_in_track(
    sam: Sam,
    track: Track,
    get_masks: Callable[[FlowStatistics], np.ndarray | None],
    progress: Progress,
    has_model: bool = True,
) -> NonrigidEvent | None:
    """Returns the event that `track` is a part of, where there is clear evidence that its object is not rigid.

    `has_model` is whether a rigid model fits `track`. Raises NoMotionError if it is a part of an object that
    neither travels nor deforms, or that only reaches into the frame.
    """
    shot, regions = track.shot, track.whole_regions.values()
    if track.travel < EFFECTS.max_sway_extent and (event := _measure_sway(track, progress)):
        return event
    small, large = np.quantile([region.diameter for region in regions], [0.1, 0.9])
    is_growing = large > EFFECTS.max_solid_growth * small
    # Ripples that cross a cloth pass for the camera's motion, and a static part of it then seems to travel.
    is_apparent = np.ptp([region.centroid for region in regions], axis=0).max() < track.travel * track.diameter / 2
    may_be_part = track.travel < ATTACHMENT.max_travel and (not has_model or is_attached(track))
    if not (is_growing or is_apparent or may_be_part) or (flow := read_flow(shot, progress)) is None:
        return None
    if (is_apparent and not flow.camera.max_shift and flow.fills_frame) or (is_growing and _covers_fluid(track, flow)):
        return measure_nonrigid_event(sam, flow, get_masks(flow), progress)
    return _measure_parent_deformation(sam, track, flow, progress) if may_be_part and get_masks(flow) is None else None


def read_flow(shot: Shot, progress: Progress) -> FlowStatistics | None:
    """Returns None if the shot is too short."""
    indices = select_frame_indices(shot.times)
    return compute_flow_statistics(shot, indices, progress) if len(indices) > FLOW.chain_length else None


def convert_points(track: DeformableTrack, shot: Shot, camera: CameraMotion) -> PointMotion:
    """Returns the motion of `track`'s points in the view of its first frame."""
    indices = list(track.regions)
    positions = [
        camera.map_to_frame(camera.map_to_world(each, index), indices[0])
        for index, each in zip(indices, track.points.positions, strict=True)
    ]
    points = track.points
    return PointMotion(
        shot.times[indices], np.stack(positions) / track.diameter, points.is_on_object, points.is_interior
    )


def _measure_sway(track: Track, progress: Progress) -> NonrigidEvent | None:
    """Returns the object's bending, unless it is a flame, or a fluid in front of it changes its outline."""
    shot, indices = track.shot, np.array(list(track.whole_regions))
    regions = {index: track.regions[index] for index in indices[select_frame_indices(shot.times[indices])].tolist()}
    if len(regions) <= FLOW.chain_length or track.diameter < EFFECTS.min_wobble_pixels:
        return None
    deformable = DeformableTrack.from_regions(shot.frames, regions, progress)
    motion = convert_points(deformable, shot, shot.camera)
    deformation, pivot = Deformation.fit(motion), motion.find_pivot()
    is_on_stalk = pivot is not None and pivot[1] > EFFECTS.min_stalk_length and deformation.period is not None
    is_bending = motion.find_fixed_part() is not None and np.quantile(motion.strains, 0.9) > DEFORMATION.min_strain
    if not (is_on_stalk or is_bending) or (flow := read_flow(shot, progress)) is None:
        return None
    prompt = _draw_first_mask(track, flow)
    if flame := _measure_flame(flow, prompt):
        return flame
    if deformable.has_persistent_texture(shot.frames):
        return _create_deformation_event(shot, deformation, deformable)
    return _measure_turbulent_fluid(flow, prompt)


def _measure_parent_deformation(
    sam: Sam, part: Track, flow: FlowStatistics, progress: Progress
) -> NonrigidEvent | None:
    """Returns None unless a larger object contains `part` and changes its shape."""
    min_diameter = ATTACHMENT.min_parent_diameter * part.diameter
    if not (regions := segment_deformable_object(sam, flow, _draw_first_mask(part, flow), progress, min_diameter)):
        return None
    if any(region.touches_border for region in regions.values()) and not is_attached(part):
        return None  # a floor or a wall behind a free object
    parent = Track(part.shot, regions)
    check_inside_frame(parent)
    if (event := _measure_deformation(flow, regions, progress)) or parent.travel >= TRACKING.min_travel:
        return event
    raise NoMotionError(
        f"What moves is a small part of an object that stays in place. Click the part to track it. {DESCRIBE_REMEDY}"
    )


def _draw_first_mask(track: Track, flow: FlowStatistics) -> np.ndarray:
    """Returns `track`'s first region as a bool mask of `flow.size`."""
    contour = next(iter(track.regions.values())).contour * flow.size / track.shot.size
    return cv2.fillPoly(np.zeros(flow.speeds.shape, np.uint8), [contour.round().astype(np.int32)], (1,)) > 0


def _measure_flame(flow: FlowStatistics, prompt: np.ndarray | None) -> NonrigidEvent | None:
    matte = extract_flame_matte(flow, prompt)
    return None if matte is None else _create_fluid_event(flow, Fluid.fit(flow.times, matte, "flame"), matte)


def _measure_turbulent_fluid(flow: FlowStatistics, prompt: np.ndarray | None) -> NonrigidEvent | None:
    matte = extract_turbulent_matte(flow, estimate_background(flow), prompt)
    return None if matte is None else _create_fluid_event(flow, Fluid.fit(flow.times, matte), matte)


def _covers_fluid(track: Track, flow: FlowStatistics) -> bool:
    """Returns whether a fluid's matte lies under `track`'s centroid in most frames."""
    matte = extract_flame_matte(flow, None)
    matte = extract_turbulent_matte(flow, estimate_background(flow), None) if matte is None else matte
    regions = {} if matte is None else convert_frame_masks(flow, matte)
    is_covered = [track.covers_point(index, region.centroid) for index, region in regions.items()]
    return 2 * sum(is_covered) > len(flow.frames)


def _measure_deformation(
    flow: FlowStatistics, regions: dict[int, RegionProperties], progress: Progress
) -> NonrigidEvent | None:
    """Returns None unless `regions` are of one solid whose shape changes."""
    if len(regions) <= max(DEFORMATION.min_tracked_fraction * len(flow.frames), FLOW.chain_length):
        return None
    diameters = np.array([region.diameter for region in regions.values()])
    if abs(np.log(diameters / diameters[0])).max() > np.log(DEFORMATION.max_size_ratio):
        return None
    track = DeformableTrack.from_regions(flow.shot.frames, regions, progress)
    is_explained = flow.unexplained_fraction < FLUID.min_unexplained
    if not (is_explained or (track.has_changing_contour() and track.has_persistent_texture(flow.shot.frames))):
        return None
    motion = convert_points(track, flow.shot, flow.camera)
    deformation = Deformation.fit(motion)
    is_cut = np.array([region.touches_border for region in regions.values()])
    strain = np.quantile(motion.strains[is_cut <= is_cut[0]], 0.9)  # leaving the frame changes an outline too
    parameters = deformation.parameters
    is_vibrating = parameters.period and parameters.fixed_side and parameters.amplitude > DEFORMATION.min_vibration
    # An object that passes a static one drags its points along, but not its outline.
    is_flexible = is_vibrating or (
        strain > DEFORMATION.min_strain and (flow.fills_frame or track.has_changing_contour())
    )
    return _create_deformation_event(flow.shot, deformation, track) if is_flexible else None


def _create_deformation_event(shot: Shot, deformation: Deformation, track: DeformableTrack) -> NonrigidEvent:
    amplitudes = measure_amplitudes(deformation.field.displacements)
    peak = len(track.regions) - len(amplitudes) + int(amplitudes.argmax())
    mesh = tuple(trace_mesh(track.points, peak))
    return NonrigidEvent(deformation, Track(shot, track.regions), list(track.regions)[peak], mesh, points=track.points)


def _create_fluid_event(flow: FlowStatistics, fluid: Fluid, matte: np.ndarray) -> NonrigidEvent | None:
    regions, peak = convert_frame_masks(flow, matte), int(np.count_nonzero(matte, axis=(1, 2)).argmax())
    if len(regions) <= FLOW.chain_length:
        return None
    index, scale = int(flow.frame_indices[peak]), flow.shot.size / flow.size
    outlines = tuple(flow.camera.map_to_frame(outline * scale, index) for outline in trace_outlines(matte[peak]))
    return NonrigidEvent(
        fluid, Track(flow.shot, regions), index, outlines, matte=matte[np.isin(flow.frame_indices, list(regions))]
    )
