"""Links detections into tracklets, and scores each by how much it resembles a freely moving solid object."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..config import ACTIVITY, TRACKING
from .background_subtraction import Detection
from .shots import Shot


@dataclass(frozen=True, eq=False)
class Tracklet:
    detections: list[Detection]
    score: float
    smoothness: float
    """1 for a constant velocity and near 0 for a random walk."""

    def sample_by_travel(self, count: int) -> list[Detection]:
        """Returns `count` detections, evenly spaced along the path.

        Where the object rests, the background may contain it and only slivers are detected. Those count little here.
        """
        positions = np.array([detection.world_position for detection in self.detections])
        travel = np.linalg.norm(np.gradient(positions, axis=0), axis=1).cumsum()
        return [self.detections[index] for index in travel.searchsorted((np.arange(count) + 0.5) / count * travel[-1])]

    @cached_property
    def typical_detection(self) -> Detection:
        samples = self.sample_by_travel(2 * TRACKING.background_frames)
        return min(samples, key=lambda sample: sum(map(sample.compute_appearance_distance, samples)))

    def rank_detections(self) -> list[Detection]:
        """Returns the detections, best first, by how well they show the object: whole, compact, sharp and typical."""
        typical = self.typical_detection

        def compute_cost(detection: Detection) -> float:
            shape_cost = -np.log(detection.compactness * np.sqrt(detection.contrast))
            return float(detection.compute_appearance_distance(typical) + shape_cost + 2 * detection.touches_border)

        return sorted(self.detections, key=compute_cost)


@dataclass(frozen=True, eq=False)
class MotionPrior:
    """Where an object can be in one frame, in world coordinates, given where it was last seen."""

    last_position: np.ndarray
    displacement: np.ndarray
    """At its last velocity."""
    reach: float
    """How far its velocity may have changed that displacement, in pixels."""

    @classmethod
    def predict(cls, shot: Shot, history: Sequence[tuple[int, np.ndarray]], frame_index: int) -> "MotionPrior":
        """`history` has the frame indices and world positions of the last one or two observations."""
        (previous_index, previous), (last_index, last) = history[0], history[-1]
        times, side = shot.capture_times, shot.size.min()
        elapsed = times[frame_index] - times[last_index]
        if previous_index == last_index:
            return cls(last, np.zeros(2), TRACKING.max_speed * side * abs(elapsed))
        displacement = (last - previous) * elapsed / (times[last_index] - times[previous_index])
        return cls(last, displacement, 2 * np.hypot(*displacement) + TRACKING.max_acceleration * side * elapsed**2)

    @property
    def centre(self) -> np.ndarray:
        """Halfway between stopping and moving on. A striker that stops is nearer to it than the struck object is."""
        return self.last_position + self.displacement / 2

    def compute_gating_distance(self, position: np.ndarray, diameter: float) -> float:
        """Returns about 1 at the limit of where an object of that `diameter` can be, a bounce included."""
        return float(np.hypot(*(position - self.centre)) / (2 * diameter + self.reach))


def link_detections(shot: Shot, detections: list[list[Detection]]) -> list[Tracklet]:
    """Returns the tracklets that travel, with the highest score first. `detections` has a list for each frame."""
    chains: list[list[Detection]] = []
    active: list[list[Detection]] = []
    for frame_index, candidates in enumerate(detections):
        active = [chain for chain in active if frame_index - chain[-1].frame_index <= TRACKING.max_lost_frames]
        unassigned = list(candidates)
        if active and candidates:
            costs = np.array([_compute_link_costs(shot, chain, candidates) for chain in active])
            rows, columns = linear_sum_assignment(costs.clip(max=TRACKING.max_association_cost))
            for row, column in zip(rows, columns, strict=True):
                if costs[row, column] < TRACKING.max_association_cost:
                    active[row].append(candidates[column])
                    unassigned.remove(candidates[column])
        new_chains = [[detection] for detection in unassigned]
        chains, active = chains + new_chains, active + new_chains
    # Every other frame is scored too, since undetected duplicate frames make a velocity alternate.
    tracklets = [Tracklet(chain, *max(_score_chain(shot, chain), _score_chain(shot, chain[::2]))) for chain in chains]
    tracklets = [tracklet for tracklet in tracklets if tracklet.score > 0 and not _is_noise(tracklet)]
    return sorted(tracklets, key=lambda tracklet: -tracklet.score)


def _is_noise(tracklet: Tracklet) -> bool:
    """Flicker and compression artefacts are faint, and link into erratic paths."""
    is_faint = tracklet.typical_detection.contrast < 2 * ACTIVITY.noise_level
    return is_faint and tracklet.smoothness < TRACKING.min_smoothness[0]


def _compute_link_costs(shot: Shot, chain: list[Detection], candidates: list[Detection]) -> list[float]:
    last, frame_index = chain[-1], candidates[0].frame_index
    prior = MotionPrior.predict(shot, [(link.frame_index, link.world_position) for link in chain[-2:]], frame_index)
    # A chain that was interrupted, or has just begun, yields to an established one.
    penalty = (frame_index - last.frame_index - 1 + 1 / len(chain)) / (2 * TRACKING.max_lost_frames)
    return [
        prior.compute_gating_distance(candidate.world_position, min(last.diameter, candidate.diameter))
        + candidate.compute_appearance_distance(last)
        + penalty
        for candidate in candidates
    ]


def _score_chain(shot: Shot, chain: list[Detection]) -> tuple[float, float]:
    """Returns the chain's score and smoothness.

    The score is the path's length, with vertical travel doubled, weighted by speed, smoothness, contrast and
    compactness. Hands enter from a border and shadows are faint, so both score little.
    """
    if len(chain) < 3:
        return 0.0, 0.0
    side = shot.size.min()
    positions = np.array([detection.world_position for detection in chain]) / side
    diameter = float(np.median([detection.diameter for detection in chain])) / side
    if np.linalg.norm(positions - positions.mean(0), axis=1).max() < TRACKING.min_travel * max(diameter, 0.05):
        return 0.0, 0.0
    steps = np.diff(positions, axis=0)
    velocities = steps / np.diff(shot.capture_times[[detection.frame_index for detection in chain]])[:, None]
    speeds = np.linalg.norm(velocities, axis=1)
    smoothness = (1 - np.linalg.norm(np.diff(velocities, axis=0), axis=1) / (speeds[1:] + speeds[:-1] + 1e-9)) ** 2
    travel = (np.hypot(steps[:, 0], 2 * steps[:, 1]) * np.sqrt(speeds.clip(max=TRACKING.max_speed)))[1:]
    saliency = [
        min(detection.contrast, 5 * ACTIVITY.noise_level)
        * detection.compactness**2
        / (1 + 4 * detection.touches_border)
        for detection in chain[1:-1]
    ]
    score = (travel * smoothness) @ saliency * np.sqrt(min(diameter, 0.1))
    return float(score), float(np.average(smoothness, weights=np.minimum(speeds[1:], speeds[:-1]) + 1e-9))
