"""Finds the rope, chain or stem from which the subject hangs."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from ..config import SCENE
from .regions import compute_diameter, dilate_mask, get_bounding_box, get_connected_components

TILTS = np.radians(np.arange(-15, 15.1, 0.5))
"""The directions that are searched, from the vertical."""


@dataclass(frozen=True, eq=False)
class Tether:
    mask: np.ndarray
    pivot: tuple[float, float]


def find_tether(lab: np.ndarray, subject: np.ndarray) -> Tether | None:
    """The thin part of `subject` that leaves through the top of the image, or else a line that leads up from it."""
    return _split_tether(subject) or _trace_tether(lab, subject)


def segment_tether(lab: np.ndarray, subject: np.ndarray, pivot: tuple[float, float]) -> np.ndarray:
    """The thin structure along the line from `pivot` to the subject's centroid. It is empty if little is visible."""
    start, end = np.rint([pivot, ndimage.center_of_mass(subject)[::-1]]).astype(int).tolist()
    line = (cv2.line(np.zeros_like(subject, np.uint8), start, end, (1,)) > 0) & ~subject
    ridges = dilate_mask(line, 2 * SCENE.edge_width) & (_compute_ridge_strength(lab) > SCENE.min_contrast) & ~subject
    is_visible = ridges.any(axis=1)[line.any(axis=1)]
    return ridges & bool(is_visible.sum() > SCENE.min_tether_coverage * len(is_visible))


def _split_tether(subject: np.ndarray) -> Tether | None:
    """The body starts where the mask widens most abruptly, so chains that fan out towards it are one tether."""
    widths, box = subject.sum(axis=1), get_bounding_box(subject)
    end_width = widths[: box.top + round(SCENE.edge_width)].max()
    if box.top > SCENE.edge_width or end_width > SCENE.max_tether_width * widths.max():
        return None
    shoulder = int(np.argmax(widths > (1 - SCENE.max_tether_width) * widths.max()))
    body_top = int(np.diff(widths[: shoulder + 1], prepend=widths[0]).argmax())
    if body_top - box.top < SCENE.contact_depth * box.width:
        return None
    mask = subject.copy()
    mask[body_top:] = False
    return Tether(mask, (float(ndimage.center_of_mass(mask)[1]), 0.0))


def _trace_tether(lab: np.ndarray, subject: np.ndarray) -> Tether | None:
    """The longest isolated ridge along a line through the centroid, which is where a hanging body's tether lies."""
    diameter, ridges = compute_diameter(subject), _compute_ridge_strength(lab)
    center_y, center_x = ndimage.center_of_mass(subject)
    rows = np.arange(round(center_y), -1, -1, dtype=np.float32)[:, None]
    reach, line_width = round(SCENE.contact_depth * diameter), 2 * round(SCENE.edge_width) + 1
    columns = np.arange(-reach, reach + 1, dtype=np.float32) + np.float32(center_x)
    isolated = (ridges > SCENE.min_contrast) & (ridges > _compute_clutter(ridges, line_width))
    labels = np.dstack([isolated, dilate_mask(subject, SCENE.edge_width)]).astype(np.uint8)

    best_score, best_line = 0.0, None
    for tilt in TILTS:
        xs = columns + (rows[0] - rows) * np.float32(np.tan(tilt))
        samples = cv2.remap(labels, xs, np.broadcast_to(rows, xs.shape).copy(), cv2.INTER_NEAREST)
        is_ridge, is_subject = samples[..., 0], samples[..., 1]
        is_above = np.cumsum(is_subject[::-1], axis=0)[::-1] == 0
        scores = np.cumsum((is_ridge - SCENE.min_tether_coverage) * is_above, axis=0)
        end, column = np.unravel_index(scores.argmax(), scores.shape)
        if scores[end, column] > best_score:
            start = max(is_above[:, column].argmax() - line_width, 0)
            best_score = scores[end, column]
            best_line = np.array([(xs[index, column], rows[index, 0]) for index in (start, end)])
    # The top of the image may cut a tether short.
    min_length = diameter * np.clip(
        get_bounding_box(subject).top / diameter / 2, SCENE.contact_depth / 2, SCENE.min_tether_length
    )
    if best_line is None or best_score < min_length * (1 - SCENE.min_tether_coverage):
        return None
    anchor, pivot = best_line.round().astype(int).tolist()
    line = cv2.line(np.zeros_like(subject, np.uint8), anchor, pivot, 1) > 0
    corridor = dilate_mask(line, line_width)
    mask = get_connected_components(corridor & ((ridges > SCENE.min_contrast) | line), line) & ~subject
    return Tether(mask, (float(best_line[1, 0]), float(best_line[1, 1])))


def _compute_ridge_strength(lab: np.ndarray) -> np.ndarray:
    """Delta E by which each pixel stands out from both of its sides, as part of a thin, roughly vertical line."""
    kernel = np.ones((1, 4 * round(SCENE.edge_width) + 1), np.uint8)
    smoothed = cv2.blur(lab, (1, round(SCENE.edge_width)))
    bright, dark = (cv2.morphologyEx(smoothed, kind, kernel) for kind in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT))
    return np.asarray(np.linalg.norm(np.maximum(bright, dark), axis=2))


def _compute_clutter(ridges: np.ndarray, line_width: int) -> np.ndarray:
    """The ridge strength beside each pixel, on the side where it is higher. A wall of slats has no isolated ridge."""
    peaks = cv2.dilate(ridges, np.ones((1, 2 * line_width + 1), np.uint8))
    return np.asarray(np.maximum(*(np.roll(peaks, shift, axis=1) for shift in (-2 * line_width, 2 * line_width))))
