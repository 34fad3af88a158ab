"""The user's clicks, which say which objects to track."""

from dataclasses import dataclass

import numpy as np

from ..config import TRACKING
from .association import Tracklet
from .mask_propagation import Track
from .shots import Shot


@dataclass(frozen=True)
class Click:
    time: float
    """In seconds from the clip's first frame."""
    x: float
    y: float
    """As fractions of the displayed frame's width and height."""
    is_included: bool = True
    """Whether it selects the object under it. Otherwise it removes that object."""

    def find_frame_index(self, shot: Shot) -> int:
        return int(abs(shot.times - self.time).argmin())

    def compute_position(self, shot: Shot) -> np.ndarray:
        """Returns x and y in the pixels of `shot.frames`."""
        return np.array([self.x, self.y]) * shot.size

    def is_on_tracklet(self, tracklet: Tracklet, shot: Shot) -> bool:
        """An object at rest is not detected, so the detection that is nearest in time represents it."""
        frame_index, position = self.find_frame_index(shot), self.compute_position(shot)
        detection = min(tracklet.detections, key=lambda each: abs(each.frame_index - frame_index))
        margin = TRACKING.click_margin * detection.diameter
        return bool((detection.box[:2] - margin <= position).all() and (position <= detection.box[2:] + margin).all())

    def is_on_track(self, track: Track) -> bool:
        frame_index = self.find_frame_index(track.shot)
        nearest_index = min(track.regions, key=lambda index: abs(index - frame_index))
        margin = TRACKING.click_margin * track.diameter
        return track.covers_point(nearest_index, self.compute_position(track.shot), margin)


@dataclass(frozen=True)
class PointPrompt:
    clicks: tuple[Click, ...] = ()
    """If any is included, only the included objects are tracked, and the first is the main one."""
    span: tuple[float, float] | None = None
    """The part of the clip to track, in seconds from its first frame."""

    @property
    def included_clicks(self) -> list[Click]:
        return [click for click in self.clicks if click.is_included]

    @property
    def excluded_clicks(self) -> list[Click]:
        return [click for click in self.clicks if not click.is_included]
