"""Propagates one object's mask through a shot, by template matching where that suffices and by SAM elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...progress import Progress, iterate_with_progress
from ..config import ACTIVITY, TRACKING
from ..sam import VIDEO_SIDE, Sam
from .association import MotionPrior
from .background_subtraction import Detection
from .region import RegionProperties, compute_roi
from .sam_session import Sam2Session
from .seeding import Seed
from .shots import Shot
from .template_matching import Template


@dataclass(frozen=True, eq=False)
class Track:
    """One object in one shot."""

    shot: Shot
    regions: dict[int, RegionProperties]
    """By ascending frame index, for the frames that show the object."""

    @cached_property
    def whole_regions(self) -> dict[int, RegionProperties]:
        """Without those that the frame's border cuts, whose centroid is not the object's, unless few remain."""
        whole = {index: region for index, region in self.regions.items() if not region.touches_border}
        if len(whole) < TRACKING.min_frames:
            return self.regions
        whole_extent, extent = (
            np.ptp([each.centroid for each in regions.values()], axis=0).max() for regions in (whole, self.regions)
        )
        return whole if 3 * whole_extent > extent else self.regions

    @cached_property
    def world_positions(self) -> np.ndarray:
        """[count, 2]: the centroids of `whole_regions`, without the camera's motion."""
        camera = self.shot.camera
        return np.array([camera.map_to_world(region.centroid, index) for index, region in self.whole_regions.items()])

    @cached_property
    def diameter(self) -> float:
        return float(np.median([region.diameter for region in self.whole_regions.values()]))

    @property
    def travel(self) -> float:
        """The extent of `world_positions` along its longer axis, in diameters."""
        return float(np.ptp(self.world_positions, axis=0).max() / self.diameter)

    def covers_point(self, frame_index: int, position: np.ndarray, margin: float = 0.0) -> bool:
        return frame_index in self.regions and self.regions[frame_index].contains_point(position, margin)


@dataclass(frozen=True, eq=False)
class _SearchWindow:
    """Where the object is sought in one frame. Positions and lengths are in its pixels."""

    frame_index: int
    prior: MotionPrior
    centre: np.ndarray
    """Halfway between the last position and `predicted`."""
    predicted: np.ndarray
    step: float
    """The length of the predicted displacement."""
    tolerance: float
    lost_frames: int
    is_crowded: bool
    """Whether a similar object was recently near."""

    @property
    def radius(self) -> float:
        """Reaches a striker that stops, but not a similar object that it struck."""
        return 2 * self.tolerance + 0.6 * self.step


class MaskTracker:
    """Tracks in one direction of time. It never takes a mask that belongs to one of `other_tracks`."""

    def __init__(
        self, sam: Sam, shot: Shot, detections: list[list[Detection]], seed: Seed, other_tracks: Sequence[Track]
    ) -> None:
        self.shot, self.detections, self.other_tracks = shot, detections, other_tracks
        self.first_detection, first_index = seed.detection, seed.detection.frame_index
        roi = self._compute_roi(seed.region.centroid, seed.region.length)
        self.session = Sam2Session(sam, seed.region.box, roi)
        self.regions: dict[int, RegionProperties] = {}
        self.segmented: list[RegionProperties] = []
        self.failure_count = self.template_age = 0
        region = self.session.predict_region(shot.frames[first_index], roi)
        self._accept_segmentation(first_index, region or seed.region)

    def propagate_mask(self, direction: int, progress: Progress) -> dict[int, RegionProperties]:
        """Returns the regions from the seed to the shot's end (`direction` 1) or start (-1)."""
        first_index, stop = self.first_detection.frame_index, len(self.shot.frames) if direction > 0 else -1
        for frame_index in iterate_with_progress(
            range(first_index + direction, stop, direction), "Tracking the object", progress
        ):
            self._track_frame(frame_index)
        return self.regions

    def _track_frame(self, frame_index: int) -> None:
        """Tries the cheapest method first: an unchanged frame, the template, and then SAM."""
        if self.template.is_unchanged(self.shot.frames[frame_index], ACTIVITY.noise_level):
            self.regions[frame_index] = self.template.region.translate(np.zeros(2))
            return
        window = self._predict_window(frame_index)
        if window.is_crowded and self._match_template(window, is_lenient=True):
            return
        if match := self._match_template(window, is_lenient=False):
            self._refresh_template(window, match)
            return
        region, is_merged = self._search_frame(frame_index, window.prior, window.lost_frames)
        if not region:
            return
        has_jumped = np.hypot(*(region.centroid - window.centre)) > window.radius + 2 * window.tolerance
        if not ((is_merged or has_jumped) and self._match_template(window, is_lenient=True)) and not is_merged:
            self._accept_segmentation(frame_index, region)

    def _predict_window(self, frame_index: int) -> _SearchWindow:
        recent_indices = list(self.regions)[-TRACKING.max_lost_frames :]
        lost_frames, is_crowded = abs(frame_index - recent_indices[-1]) - 1, any(map(self._has_twin, recent_indices))
        # While a similar object overlaps it, single positions are noisy, so the velocity is averaged.
        history = [
            (index, self.shot.camera.map_to_world(self.regions[index].centroid, index))
            for index in (recent_indices if is_crowded else recent_indices[-2:])
        ]
        prior = MotionPrior.predict(self.shot, history, frame_index)
        # An object that was hidden at rest is in the background, so only its template can find it again.
        displacement = prior.displacement * (is_crowded or not lost_frames)
        return _SearchWindow(
            frame_index=frame_index,
            prior=prior,
            centre=self.shot.camera.map_to_frame(prior.last_position + displacement / 2, frame_index),
            predicted=self.shot.camera.map_to_frame(prior.last_position + displacement, frame_index),
            step=float(np.hypot(*displacement)),
            tolerance=self.template.region.diameter / 4,
            lost_frames=lost_frames,
            is_crowded=is_crowded,
        )

    def _match_template(self, window: _SearchWindow, is_lenient: bool) -> RegionProperties | None:
        """Records the match. SAM confuses similar objects that touch, and a lenient match tells them apart."""
        if self.template.region.touches_border:
            return None
        frame = self.shot.frames[window.frame_index]
        match = self.template.match_frame(frame, window.centre, window.radius, window.predicted, is_lenient)
        if not match or self._is_claimed(window.frame_index, match.centroid):
            return None
        self.regions[window.frame_index] = match
        return match

    def _refresh_template(self, window: _SearchWindow, match: RegionProperties) -> None:
        """Segments the object again if the template is old, or at a contact, which may change its shape."""
        self.template_age += int(window.step > 1)
        max_deviation = window.tolerance + min(window.step / 4, 2 * window.tolerance)
        is_predicted = np.hypot(*(match.centroid - window.predicted)) < max_deviation
        if is_predicted and self.template_age <= TRACKING.max_template_frames:
            return
        frame = self.shot.frames[window.frame_index]
        region = self.session.predict_region(frame, self._compute_roi(match.centroid, match.length))
        self.template_age = 0
        if region and np.hypot(*(region.centroid - match.centroid)) < window.tolerance:
            self._accept_segmentation(window.frame_index, region)

    def _has_twin(self, frame_index: int) -> bool:
        """Returns whether that frame has a second detection near the object that looks like it."""
        region = self.regions[frame_index]
        nearby = [
            detection
            for detection in self.detections[frame_index]
            if np.hypot(*(detection.centroid - region.centroid)) < TRACKING.roi_scale * region.diameter
            and detection.compute_appearance_distance(self.first_detection) < TRACKING.max_appearance_distance
        ]
        return len(nearby) > 1

    def _search_frame(
        self, frame_index: int, prior: MotionPrior, lost_frames: int
    ) -> tuple[RegionProperties | None, bool]:
        """Returns the first plausible mask at the likeliest positions, and whether it has merged with another's."""
        recent = [region for region in self.segmented if not region.touches_border][-8:] or self.segmented[-8:]
        diameter, length, solidity = np.median([(each.diameter, each.length, each.solidity) for each in recent], 0)
        frame = self.shot.frames[frame_index]
        tried: list[np.ndarray] = []
        for centre in self._propose_centres(frame_index, prior, diameter, lost_frames):
            if any(np.hypot(*(centre - other)) < length for other in tried):
                continue
            tried.append(centre)
            region = self.session.predict_region(frame, self._compute_roi(centre, length))
            if region and region.exceeds_roi:
                roi = self._compute_roi(region.centroid, max(length, region.length / 2))
                region = self.session.predict_region(frame, roi)
            if not region or region.exceeds_roi:
                continue
            ratio = region.diameter / diameter
            if ratio > TRACKING.max_size_ratio or (ratio < 1 / TRACKING.max_size_ratio and not region.touches_border):
                continue
            is_merged = (
                ratio**2 > TRACKING.max_size_ratio and region.solidity < solidity * TRACKING.merged_solidity_ratio
            )
            if is_merged or not self._is_claimed(frame_index, region.centroid):
                return region, bool(is_merged)
        self.failure_count += bool(tried)
        return None, False

    def _propose_centres(
        self, frame_index: int, prior: MotionPrior, diameter: float, lost_frames: int
    ) -> list[np.ndarray]:
        """Returns where to look, likeliest first. A long-lost object is sought only at a similar detection."""
        if self.failure_count > 4 * TRACKING.max_lost_frames:
            return []
        is_coasting = lost_frames < TRACKING.max_lost_frames
        proposals = []
        for detection in self.detections[frame_index]:
            distance = prior.compute_gating_distance(detection.world_position, diameter)
            appearance = detection.compute_appearance_distance(self.first_detection)
            if (
                distance < 1
                and (is_coasting or appearance < TRACKING.max_appearance_distance)
                and not self._is_claimed(frame_index, detection.centroid)
            ):
                proposals.append((distance + appearance, detection.centroid))
        if is_coasting:  # a slow object is likelier to be where it was than at any detection
            cost = min(np.hypot(*prior.displacement) / diameter, TRACKING.max_association_cost)
            for position in (prior.last_position + prior.displacement, prior.last_position):
                proposals.append((cost, self.shot.camera.map_to_frame(position, frame_index)))
        proposals.sort(key=lambda proposal: proposal[0])
        centres = [centre for _, centre in proposals if ((centre >= 0) & (centre <= self.shot.size)).all()]
        return centres[: 3 if is_coasting else 1]

    def _is_claimed(self, frame_index: int, position: np.ndarray) -> bool:
        return any(track.covers_point(frame_index, position) for track in self.other_tracks)

    def _accept_segmentation(self, frame_index: int, region: RegionProperties) -> None:
        self.session.commit_frame()
        self.regions[frame_index] = region
        self.segmented.append(region)
        self.template = Template(self.shot.frames[frame_index], region, self.first_detection.contrast / 2)
        self.failure_count = self.template_age = 0

    def _compute_roi(self, centre: np.ndarray, length: float) -> np.ndarray:
        return compute_roi(centre, max(TRACKING.roi_scale * length, VIDEO_SIDE / 4), self.shot.size)
