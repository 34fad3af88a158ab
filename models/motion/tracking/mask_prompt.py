"""The user's mask, which says which object to track."""

import cv2
import numpy as np
from torch import Tensor

from ...errors import ViperError
from ...video.reader import VideoMetadata
from .association import Tracklet
from .background_subtraction import Detection, Foreground
from .shots import Shot


def binarize_masks(mask: Tensor, outline: VideoMetadata) -> np.ndarray:
    """Returns bool [count, height, width]. `mask` must have the clip's aspect ratio, and its length or 1."""
    masks = mask.reshape(-1, *mask.shape[-2:]).cpu()
    masks = masks > masks.max() / 2
    if not masks.any():
        raise ViperError("The mask is empty. Paint over the object, or disconnect the mask.")
    count, height, width = masks.shape
    has_aspect = np.isclose(width / height, outline.width / outline.height, rtol=0.03)
    if count not in (1, len(outline.times)) or not has_aspect:
        raise ViperError(
            f"The mask is {count} of {width}x{height}, and the clip {len(outline.times)} frames of {outline.width}x"
            f"{outline.height}. Give one mask, or one for each frame, in the clip's shape."
        )
    return masks.numpy()


def convert_masks(shot: Shot, masks: np.ndarray, outline: VideoMetadata) -> Foreground:
    """Returns the foreground that `masks` mark, given one for every frame of the clip."""
    height, width, _ = shot.small_frames[0].shape
    contrasts = [
        cv2.resize(masks[index] * np.uint8(255), (width, height), interpolation=cv2.INTER_AREA)
        for index in outline.times.searchsorted(shot.times - 1e-6)
    ]
    return Foreground(contrasts, [np.zeros((height, width), bool)] * len(contrasts))


def filter_tracklets(tracklets: list[Tracklet], mask: np.ndarray, shot: Shot, min_score_ratio: float) -> list[Tracklet]:
    """Returns the tracklets that start under `mask` or, if there are none, those that pass under it."""

    def is_masked(detection: Detection) -> bool:
        left, top, right, bottom = (detection.box * mask.shape[1] / shot.size[0]).astype(int)
        return bool(mask[top : bottom + 1, left : right + 1].any())

    passing = [tracklet for tracklet in tracklets if any(map(is_masked, tracklet.detections))]
    starting = [tracklet for tracklet in passing if any(map(is_masked, tracklet.detections[:3]))]
    return [tracklet for tracklet in starting if tracklet.score > min_score_ratio * passing[0].score] or passing
