"""Scores how alike two motions are, whatever the objects' sizes, positions and appearance."""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from ..progress import Progress, no_op_progress
from ..video import VideoReader
from .analysis.deformation import Deformation
from .analysis.dynamics import project_on_principal_axis
from .analysis.fluid import Fluid
from .config import ANALYSIS
from .errors import NoMotionError
from .measurement import track_motion
from .motion import Motion
from .parameters import Matte
from .sam import Sam

ONSET_SHIFTS: list[float] = (np.linspace(-1, 1, 25) * ANALYSIS.max_onset_error).tolist()
"""The delays at which two motions are compared, in seconds."""
MATTE_SIDE = 8
"""Mattes are compared on a grid of this many cells a side, since no two eddies are alike."""


@dataclass(frozen=True)
class Ranking:
    scores: list[float]
    remarks: list[str]

    @property
    def closest_index(self) -> int:
        return int(np.argmax(self.scores))

    def format_summary(self) -> str:
        is_ranked = max(self.scores) > 0
        lines = [
            f"Video {index + 1}: {score:.2f}{' (closest)' * (is_ranked and index == self.closest_index)}. {remark}"
            for index, (score, remark) in enumerate(zip(self.scores, self.remarks, strict=True))
        ]
        warning = "No video follows the reference, so the first is passed on. Try other seeds, or more strength."
        return "\n".join(lines if is_ranked else [warning, *lines])


def rank_videos(
    sam: Sam, reference: Motion, videos: Iterable[VideoReader], speed: float = 1.0, progress: Progress = no_op_progress
) -> Ranking:
    """Scores each of `videos` with `compute_similarity`. One with no object to track scores 0."""
    ranking = Ranking([], [])
    for video in videos:
        try:
            motion = track_motion(sam, video, progress=progress)
        except NoMotionError as error:
            ranking.scores.append(0.0)
            ranking.remarks.append(str(error).partition(". ")[0] + ".")
        else:
            ranking.scores.append(compute_similarity(reference, motion, speed))
            figures = {"restitution": motion.restitution, "period": motion.dynamics.period}
            texts = [f"{name} {value:.2f}" for name, value in figures.items() if value is not None]
            ranking.remarks.append(f"Measured: {', '.join([motion.kind, *texts])}.")
    return ranking


def compute_similarity(reference: Motion, other: Motion, speed: float = 1.0) -> float:
    """Returns 1 for the same path at the same pace, up to scale and a mirror image, and 0 for an unrelated one.

    `speed` is the factor at which the reference was played. The scene decides the rest of a path, so only the kind's
    own signal is compared: a flight's height, or a slide's or a swing's displacement. A wobble or a splash counts
    for half of the score of the flight that it belongs to.
    """
    dynamics = reference.dynamics
    if isinstance(dynamics, Deformation | Fluid):
        return _compare_nonrigid(dynamics, other, speed)
    if isinstance(other.dynamics, Fluid):
        return 0.0
    score = max(
        _correlate_signals(reference, other, start, other.dynamics.start + shift, speed)
        for start in dynamics.list_onsets()
        for shift in ONSET_SHIFTS
    )
    effect_scores = [_compare_nonrigid(effect, other, speed) for effect in reference.effects]
    return score * (1 + float(np.mean(effect_scores))) / 2 if effect_scores else score


def _compare_nonrigid(reference: Deformation | Fluid, other: Motion, speed: float) -> float:
    """A fluid is compared with a fluid only. A sway may have been tracked as a rigid path, so that counts too."""
    match = next((each for each in (other.dynamics, *other.effects) if each.kind == reference.kind), None)
    if isinstance(reference, Fluid):
        return _compare_mattes(reference.matte, match.matte, speed) if isinstance(match, Fluid) else 0.0
    if isinstance(match, Deformation):
        series = match.extract_time_series()
    elif other.is_rigid and reference.parameters.fixed_side:
        samples = other.analysis.objects[0]
        series = samples.times - other.dynamics.start, project_on_principal_axis(samples.positions)[:, 0]
    else:
        return 0.0
    (times, values), (other_times, other_values) = reference.extract_time_series(), series
    elapsed = times[times / speed <= other_times[-1]] / speed
    expected = values[: len(elapsed)][:, None] * (1, 0)
    actuals = (np.interp(elapsed + shift, other_times, other_values)[:, None] * (1, 0) for shift in ONSET_SHIFTS)
    return max(_score_signals(expected, actual, elapsed[-1], times[-1] / speed) for actual in actuals)


def _compare_mattes(reference: Matte, other: Matte, speed: float) -> float:
    """Returns the soft IoU over time of two mattes, each scaled to the box that it covers while both last."""
    times = reference.times[reference.times / speed <= other.times[-1]] if other.masks[-1].any() else reference.times
    expected = _normalize_matte(reference, times)
    actual = _normalize_matte(other, times / speed)
    overlap = max(
        np.minimum(expected, each).sum() / np.maximum(expected, each).sum() for each in (actual, actual[..., ::-1])
    )
    return float(overlap * _compute_coverage(times[-1] / speed, reference.times[-1] / speed))


def _normalize_matte(matte: Matte, times: np.ndarray) -> np.ndarray:
    masks = matte.masks[abs(times[:, None] - matte.times).argmin(1)]
    left, top, width, height = cv2.boundingRect(masks.any(0).view(np.uint8))
    cropped = masks[:, top : top + max(height, 1), left : left + max(width, 1)].astype(np.float32)
    return np.stack([cv2.resize(mask, (MATTE_SIDE,) * 2, interpolation=cv2.INTER_AREA) for mask in cropped]) + 1e-6


def _correlate_signals(reference: Motion, other: Motion, start: float, other_start: float, speed: float) -> float:
    dynamics = reference.dynamics
    # An object that stops early is compared for as long as the reference moves, or until its video ends.
    other_end = other.analysis.objects[0].times[-1] + other.times[-1] - other.sample_times[-1]
    duration = min((dynamics.end - start) / speed, other_end - other_start)
    elapsed = other.times[(other.times >= other_start) & (other.times <= other_start + duration)] - other_start
    if len(elapsed) < 3:
        return 0.0
    signals = [
        dynamics.extract_signal([samples.interpolate_positions(times) for samples in motion.analysis.objects])
        for motion, times in ((reference, start + elapsed * speed), (other, other_start + elapsed))
    ]
    return _score_signals(signals[0], signals[1], duration, (dynamics.end - dynamics.start) / speed)


def _score_signals(expected: np.ndarray, actual: np.ndarray, duration: float, full_duration: float) -> float:
    """The signals are as `Dynamics.extract_signal` returns them, for `duration` of the motion's `full_duration`."""
    expected, actual = expected - expected.mean(0), actual - actual.mean(0)
    mirrored, upright = (expected * actual).sum(0)
    correlation = np.clip((abs(mirrored) + upright) / (np.linalg.norm(expected) * np.linalg.norm(actual) + 1e-9), 0, 1)
    return float((1 - np.sqrt(1 - correlation**2)) * _compute_coverage(duration, full_duration))


def _compute_coverage(duration: float, full_duration: float) -> float:
    """Any two motions are alike for a moment, so a comparison of under a second counts in proportion."""
    return min(1.0, duration / min(full_duration, 1.0))
