"""Measures what a landing adds to a rigid flight: the object's wobble, or a splash."""

from dataclasses import replace

import cv2
import numpy as np

from ..progress import Progress
from .analysis.deformation import Deformation
from .analysis.fluid import Fluid
from .analysis.periodicity import fit_period
from .config.nonrigid import EFFECTS, FLOW
from .nonrigid import convert_points
from .tracking.deformable import DeformableTrack
from .tracking.flow_statistics import FlowStatistics, compute_flow_statistics, select_frame_indices
from .tracking.fluid_matte import extract_turbulent_matte
from .tracking.mask_propagation import Track


def measure_effects(tracks: list[Track], contact_time: float, progress: Progress) -> tuple[Deformation | Fluid, ...]:
    """Returns the effects of the main object's contact at `contact_time`. Each starts one frame before it."""
    times = tracks[0].shot.times
    first = max(int(times.searchsorted(contact_time)) - 1, 0)
    indices = np.arange(first, times.searchsorted(contact_time + EFFECTS.duration))
    if len(indices) <= 2 * FLOW.chain_length or first not in tracks[0].regions:
        return ()
    effects = _measure_wobble(tracks[0], indices, progress), _measure_splash(tracks, indices, progress)
    return tuple(effect for effect in effects if effect)


def _measure_wobble(track: Track, indices: np.ndarray, progress: Progress) -> Deformation | None:
    """A tumbling or blurred solid also changes its outline, so the points have to confirm a periodic change."""
    regions = {index: track.whole_regions[index] for index in indices.tolist() if index in track.whole_regions}
    if track.diameter < EFFECTS.min_wobble_pixels or len(regions) < 0.9 * len(indices):
        return None
    variances = np.linalg.eigvalsh([region.covariance for region in regions.values()])
    if np.ptp(np.quantile(np.log(variances[:, 1] / variances[:, 0]) / 2, [0.1, 0.9])) < EFFECTS.min_aspect_change:
        return None
    deformable = DeformableTrack.from_regions(track.shot.frames, regions, progress)
    motion = convert_points(deformable, track.shot, track.shot.camera)
    deformation = Deformation.fit(motion, is_free=True)
    is_confirmed = deformation.period is not None or fit_period(motion.times, motion.strains) is not None
    is_large = np.quantile(motion.strains, 0.9) > EFFECTS.min_wobble_strain
    return deformation if is_confirmed and is_large and deformable.has_persistent_texture(track.shot.frames) else None


def _measure_splash(tracks: list[Track], indices: np.ndarray, progress: Progress) -> Fluid | None:
    """A splash rises on both sides of the contact. A shadow lies below it, and a hand comes from one side."""
    shot, region = tracks[0].shot, tracks[0].regions[int(indices[0])]
    indices = indices[select_frame_indices(shot.times[indices])]
    if len(indices) <= FLOW.chain_length:
        return None
    flow = compute_flow_statistics(shot, indices, progress)
    scale, landed = flow.size[0] / shot.size[0], tracks[0].regions.get(int(indices[1]), region)
    origin, diameter = (
        np.array([region.centroid[0], max(region.box[3], landed.box[3])]) * scale,
        region.diameter * scale,
    )
    x, y = np.meshgrid(*(np.arange(side) + 0.5 - centre for side, centre in zip(flow.size, origin, strict=True)))
    matte = extract_turbulent_matte(flow, flow.frames[0], np.hypot(x, y) < diameter, _draw_solids(tracks, flow))
    if matte is None:
        return None
    early = matte[flow.times - flow.times[0] < EFFECTS.splash_rise_time]
    areas = [(early & (y < 0) & (sign * x > diameter / 2)).sum((1, 2)) for sign in (-1, 1)]
    if np.minimum(*areas).max() < EFFECTS.min_splash_area * np.pi * diameter**2 / 4:
        return None
    fluid = Fluid.fit(flow.times, matte, "plume", origin)
    return replace(fluid, matte=replace(fluid.matte, object_diameter=float(diameter)))


def _draw_solids(tracks: list[Track], flow: FlowStatistics) -> np.ndarray:
    """Returns a matte of the objects, with where they start and where they are in the frames that flow compares."""
    scale, masks = flow.size[0] / flow.shot.size[0], np.zeros(flow.changed.shape, np.uint8)
    for step, index in enumerate(flow.frame_indices.tolist()):
        for region in (track.regions[index] for track in tracks if index in track.regions):
            contour = flow.camera.map_to_frame(flow.camera.map_to_world(region.contour, index), flow.frame_indices[0])
            polygons = [(contour * scale).astype(np.int32)]
            thickness = 3 + round(2 * EFFECTS.object_margin * region.diameter * scale)
            cv2.polylines(cv2.fillPoly(masks[step], polygons, (1,)), polygons, True, (1,), thickness)
    later = masks[(np.arange(len(masks)) + FLOW.chain_length).clip(max=len(masks) - 1)]
    return np.asarray((masks | later | masks[0]) > 0)
