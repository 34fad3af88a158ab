"""Selects the objects of one shot, automatically or by the user's clicks, and tracks each."""

from collections.abc import Sequence

import numpy as np

from ...progress import Progress
from ..config import TRACKING
from ..errors import DESCRIBE_REMEDY, MASK_REMEDY, NoMotionError, SelectionError
from ..sam import Sam
from .association import Tracklet, link_detections
from .background_subtraction import Detection, Foreground, detect_regions
from .mask_propagation import MaskTracker, Track
from .point_prompt import Click
from .region import RegionProperties
from .seeding import Seed, find_click_seed, find_seeds
from .shadows import is_shadow, remove_shadows
from .shots import Shot
from .validation import check_rigidity, follows_tracklet, has_travelled

MAX_FAILURES = 2
"""The tracklets that may turn out not to be solid objects before the search for further ones ends."""


class ObjectTracker:
    """Each tracked object is erased from `foreground`, which separates it from the objects that it touches."""

    def __init__(
        self, sam: Sam, shot: Shot, foreground: Foreground, detections: list[list[Detection]], progress: Progress
    ) -> None:
        self.sam, self.shot, self.foreground, self.progress = sam, shot, foreground, progress
        self.detections = detections
        self.tracks: list[Track] = []

    def track_salient_objects(self, tracklets: list[Tracklet], excluded_clicks: Sequence[Click]) -> list[Track]:
        """Tracks the best of `tracklets`, and then its peers. Raises if the best one is not a solid object."""
        main = self._track_main_object(tracklets, excluded_clicks)
        followed, failure_count = [main], 0
        while len(self.tracks) < TRACKING.max_objects and failure_count < MAX_FAILURES:
            for tracklet in self._erase_track(self.tracks[-1]):
                if not _is_peer(tracklet, main) or any(is_shadow(tracklet, other) for other in followed):
                    continue
                if any(_is_part(tracklet, track) for track in self.tracks):
                    continue
                try:
                    self.tracks.append(self._track_tracklet(tracklet))
                except NoMotionError:
                    failure_count += 1
                    if failure_count < MAX_FAILURES:
                        continue
                followed.append(tracklet)
                break
            else:
                break
        return _remove_excluded(self.tracks, excluded_clicks)

    def track_clicked_objects(self, included_clicks: Sequence[Click], excluded_clicks: Sequence[Click]) -> list[Track]:
        """Tracks the object under each of `included_clicks`. Raises if one is not solid, or the first is static."""
        for click in included_clicks:
            if any(click.is_on_track(track) for track in self.tracks):
                continue
            if self.tracks:
                tracklets = self._erase_track(self.tracks[-1])
            else:
                tracklets = link_detections(self.shot, self.detections)
            self.tracks.append(self._track_click(click, tracklets))
        return _remove_excluded(self.tracks, excluded_clicks)

    def _track_main_object(self, tracklets: list[Tracklet], excluded_clicks: Sequence[Click]) -> Tracklet:
        """Tracks the best tracklet whose object is not excluded, and returns that tracklet."""
        for _ in range(len(excluded_clicks) + 1):
            main = next(
                (each for each in tracklets if not any(c.is_on_tracklet(each, self.shot) for c in excluded_clicks)),
                None,
            )
            if main is None:
                break
            track = self._track_tracklet(main)
            if not any(click.is_on_track(track) for click in excluded_clicks):
                self.tracks.append(track)
                return main
            tracklets = remove_shadows(self._erase_track(track))
        raise _create_all_excluded_error()

    def _track_click(self, click: Click, tracklets: list[Tracklet]) -> Track:
        """A tracklet offers sharper frames to start from than the clicked one, so that is tried first."""
        tracklet = next((each for each in tracklets if click.is_on_tracklet(each, self.shot)), None)
        for seed in find_seeds(self.sam, self.shot, tracklet)[:1] if tracklet else ():
            track = self._propagate_seed(seed)
            if click.is_on_track(track) and has_travelled(track):
                check_rigidity(track)
                return track
        location = f"the click at {click.time:.2f} s, ({click.x:.2f}, {click.y:.2f})"
        click_seed = find_click_seed(
            self.sam, self.shot, click.find_frame_index(self.shot), click.compute_position(self.shot)
        )
        if click_seed is None or len((track := self._propagate_seed(click_seed)).regions) < TRACKING.min_frames:
            raise NoMotionError(f"No outline can be followed under {location}. Click it in a sharper frame.")
        if not self.tracks and not has_travelled(track):
            raise NoMotionError(f"Nothing travels under {location}. Click an object that moves in the time range.")
        check_rigidity(track)
        return track

    def _track_tracklet(self, tracklet: Tracklet) -> Track:
        """Raises NoMotionError unless a solid object follows `tracklet`."""
        error = NoMotionError(
            "What moves has no outline that can be followed: it may be liquid, smoke, cloth or too faint. "
            f"{DESCRIBE_REMEDY} {MASK_REMEDY}"
        )
        for seed in find_seeds(self.sam, self.shot, tracklet):
            if not _is_new_object(seed, self.tracks):
                break
            track = self._propagate_seed(seed)
            if follows_tracklet(track, tracklet):
                try:
                    check_rigidity(track)
                except NoMotionError as rigidity_error:  # the other seed's mask may not leak into the background
                    error = rigidity_error
                else:
                    return track
        raise error

    def _propagate_seed(self, seed: Seed) -> Track:
        regions: dict[int, RegionProperties] = {}
        for direction in (1, -1):
            tracker = MaskTracker(self.sam, self.shot, self.detections, seed, self.tracks)
            regions |= tracker.propagate_mask(direction, self.progress)
        return Track(self.shot, dict(sorted(regions.items())))

    def _erase_track(self, track: Track) -> list[Tracklet]:
        """Erases `track` from the foreground, updates `detections`, and returns the remaining tracklets."""
        scale = self.shot.small_frames[0].shape[1] / self.shot.size[0]
        for index, region in track.regions.items():
            self.foreground.erase_region(index, region.contour * scale, region.diameter * scale / 10)
        self.detections = detect_regions(self.shot, self.foreground)
        return link_detections(self.shot, self.detections)


def _remove_excluded(tracks: list[Track], excluded_clicks: Sequence[Click]) -> list[Track]:
    remaining = [track for track in tracks if not any(click.is_on_track(track) for click in excluded_clicks)]
    if not remaining:
        raise _create_all_excluded_error()
    return remaining


def _create_all_excluded_error() -> SelectionError:
    return SelectionError("Every moving object is excluded by a click. Click the object to track, or reset the points.")


def _is_peer(tracklet: Tracklet, main: Tracklet) -> bool:
    """Returns whether `tracklet` may be a further object. A hand's arm reaches the frame's border."""
    own, other = tracklet.typical_detection, main.typical_detection
    ratios = own.contrast / other.contrast, 2 * own.diameter / other.diameter
    return (
        tracklet.score > TRACKING.min_score_ratio * main.score
        and tracklet.smoothness > TRACKING.min_smoothness[1]
        and min(ratios) > TRACKING.min_peer_ratio
        and bool(np.mean([detection.touches_border for detection in tracklet.detections]) < 0.5)
    )


def _is_part(tracklet: Tracklet, track: Track) -> bool:
    """Returns whether `tracklet` keeps its offset from `track`'s object, as the other end of a cart does.

    One that is never seen together with that object is taken for its return into the frame.
    """
    samples = tracklet.sample_by_travel(TRACKING.background_frames)
    pairs = [
        (each.centroid, track.regions[each.frame_index].centroid)
        for each in samples
        if each.frame_index in track.regions
    ]
    if 2 * len(pairs) < len(samples):
        return len(pairs) < 3
    own, other = np.transpose(pairs, (1, 0, 2))
    return bool(np.hypot(*(own - other).std(0)) < TRACKING.min_travel * np.hypot(*own.std(0)))


def _is_new_object(seed: Seed, tracks: list[Track]) -> bool:
    """A shadow on the floor is much flatter than the main object."""
    if not tracks:
        return True
    main_compactness = np.median([each.compactness for each in tracks[0].whole_regions.values()])
    is_claimed = any(track.covers_point(seed.detection.frame_index, seed.region.centroid) for track in tracks)
    is_compact = (seed.region.compactness / main_compactness) ** 2 > TRACKING.min_peer_ratio
    return not is_claimed and bool(is_compact) and seed.confidence > TRACKING.min_seed_confidence
