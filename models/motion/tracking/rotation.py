"""Estimates an object's rotation in the image plane, from its long axis or from its texture."""

import cv2
import numpy as np

from ..config import ACTIVITY, TRACKING
from .mask_propagation import Track

ANGLE_COUNT, RING_COUNT = 180, 8
MAX_STEP = np.pi / 3
"""A larger rotation between frames is ambiguous, in radians."""


def estimate_rotations(track: Track) -> np.ndarray | None:
    """Returns the clockwise angle of each of `track.whole_regions` in radians, or None if nothing shows it."""
    angles = _estimate_axis_angles(track)
    if angles is None:
        angles = _estimate_texture_angles(track)
    if angles is None:
        return None
    angles = angles - track.shot.camera.roll_angles[list(track.whole_regions)]
    return angles - angles[0]


def _estimate_axis_angles(track: Track) -> np.ndarray | None:
    regions = list(track.whole_regions.values())
    variances, axes = np.linalg.eigh([region.covariance for region in regions])
    width, length = 4 * np.sqrt(variances.T)  # a uniform ellipse is four standard deviations long
    steps = np.gradient(track.world_positions, axis=0)
    # Motion blur lengthens a mask along the path, by at most one frame's step.
    blur = abs((axes[:, :, 1] * steps).sum(1))
    is_elongated = (length - blur) / width > TRACKING.min_elongation
    if is_elongated.mean() < 0.6:
        return None
    angles = np.unwrap(np.arctan2(axes[:, 1, 1], axes[:, 0, 1])[is_elongated], period=np.pi)
    angles = np.interp(np.arange(len(regions)), np.flatnonzero(is_elongated), angles)
    return angles if abs(np.diff(angles)).max() < MAX_STEP else None


def _estimate_texture_angles(track: Track) -> np.ndarray | None:
    if track.diameter < 2.5 * RING_COUNT:
        return None
    polar = np.array(
        [
            cv2.warpPolar(
                track.shot.frames[index],
                (RING_COUNT, ANGLE_COUNT),
                (region.centroid - 0.5).tolist(),
                0.45 * min(region.diameter, track.diameter),
                cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS,
            )[:, 2:]
            for index, region in track.whole_regions.items()
        ],
        np.float32,
    )
    travel = np.linalg.norm(np.gradient(track.world_positions, axis=0), axis=1) + 1e-6
    polar -= polar.mean(1, keepdims=True)
    polar -= np.average(polar, 0, travel)  # the illumination does not rotate with the object
    if np.average(polar.std((1, 2, 3)), weights=travel) < ACTIVITY.noise_level / 2:
        return None
    spectra, norms = np.fft.rfft(polar, axis=1), np.linalg.norm(polar.reshape(len(polar), -1), axis=1) + 1e-6
    upsampling = 4
    correlations = np.fft.irfft((spectra[1:] * spectra[:-1].conj()).sum((2, 3)), upsampling * ANGLE_COUNT) * upsampling
    shifts = np.fft.fftfreq(upsampling * ANGLE_COUNT) * 2 * np.pi
    correlations = np.where(abs(shifts) < MAX_STEP, correlations, 0) / (norms[1:] * norms[:-1])[:, None]
    steps, is_reliable = shifts[correlations.argmax(1)], correlations.max(1) > TRACKING.min_correlation
    if np.average(is_reliable, weights=travel[1:]) < 0.7:
        return None
    steps = np.interp(np.arange(len(steps)), np.flatnonzero(is_reliable), steps[is_reliable])
    # A change of illumination gives steps of either sign, while a spin keeps its sign between contacts.
    return np.append(0, steps.cumsum()) if abs(steps.sum()) > max(abs(steps).sum() / 2, MAX_STEP) else None
