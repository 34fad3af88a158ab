"""Maps a measured deformation onto the subject, as a smooth warp that cannot fold or tear."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage
from scipy.interpolate import make_interp_spline

from ..config import ANIMATION
from ..config.nonrigid import WARP
from ..lattice import build_lattice, sample_image
from ..parameters import SIDE_DIRECTIONS, DeformationParameters, DisplacementField, Side
from ..scene.layout import Scene
from .geometry import Shape

SUPPORT_SIDES: dict[str, Side] = {"resting": "bottom", "hanging": "top"}


@dataclass(frozen=True, eq=False)
class Warp:
    """The subject's deformation in each frame, which applies before its pose. Lengths are in the image's pixels."""

    corner: np.ndarray
    """[2]: the top left node of a lattice over the subject's bounding box."""
    cell_size: np.ndarray
    """[2]."""
    displacements: np.ndarray
    """float32 [count, rows, columns, 2]."""
    notes: tuple[str, ...] = ()

    def sample_displacements(self, frame_index: int, positions: np.ndarray) -> np.ndarray:
        """`positions` and the result are [rows, columns, 2]."""
        return sample_image(self.displacements[frame_index], (positions - self.corner) / self.cell_size + 0.5)

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Returns the positions [count, points, 2] of the image's `points` [points, 2]."""
        indices = range(len(self.displacements))
        return points + np.concatenate([self.sample_displacements(index, points[None]) for index in indices])

    def find_sources(self, frame_index: int, targets: np.ndarray) -> np.ndarray:
        """Returns the positions that move to `targets` [rows, columns, 2].

        The warp is strongly monotone, so each target has one source, to which this damped iteration converges.
        """
        sources = targets.astype(np.float32)
        for _ in range(WARP.inversion_steps):
            sources += WARP.inversion_rate * (targets - sources - self.sample_displacements(frame_index, sources))
        return sources


def build_warp(
    parameters: DeformationParameters, field: DisplacementField, scene: Scene, times: np.ndarray, is_carried: bool
) -> Warp:
    """`times` are the field's. If `is_carried`, a rigid motion moves the subject, so no part of it stays in place."""
    low, high = Shape.from_mask(scene.subject_mask).bounds
    side = "bottom" if is_carried else SUPPORT_SIDES.get(scene.support.kind, parameters.fixed_side)
    displacements, box_size = _rotate_field(field, parameters.fixed_side, side)
    displacements = displacements * parameters.amplitude * ((high - low) / box_size).min()
    displacements = _mirror_field(_upsample_field(displacements), scene.direction)
    cell_size = (high - low) / (WARP.lattice_side - 1)
    nodes = (build_lattice(WARP.lattice_side, WARP.lattice_side) - 0.5) * cell_size
    if side:
        displacements = _anchor_boundary(displacements, nodes, side, is_carried)
    displacements, notes = _amplify_field(displacements, scene) if not is_carried else (displacements, [])
    if side == "bottom":  # nothing sinks into the support
        displacements[..., 1] = np.minimum(displacements[..., 1], nodes[-1, 0, 1] - nodes[..., 1])
    field_times = _extend_times(times, parameters)
    if times[-1] > parameters.duration and not is_carried:
        ending = "repeats its last cycle" if parameters.period else "keeps its last shape"
        notes.append(f"The clip's deformation lasts {parameters.duration:.1f} s, and then the subject {ending}.")
    displacements = make_interp_spline(field.times, displacements, min(3, len(field.times) - 1))(field_times)
    return Warp(low, cell_size, _remove_folds(displacements, cell_size).astype(np.float32), tuple(notes))


def compute_min_stretches(displacements: np.ndarray, cell_size: np.ndarray) -> np.ndarray:
    """Returns [count, rows - 1, columns - 1]: the least eigenvalue of the symmetric part of each cell's Jacobian.

    Where all are positive, no two points meet. A bilinear cell has its least value at one of its corners.
    """
    along_x, along_y = np.diff(displacements, axis=2) / cell_size[0], np.diff(displacements, axis=1) / cell_size[1]
    stretches = [
        1 + (dx[..., 0] + dy[..., 1] - np.hypot(dx[..., 0] - dy[..., 1], dx[..., 1] + dy[..., 0])) / 2
        for dx in (along_x[:, :-1], along_x[:, 1:])
        for dy in (along_y[:, :, :-1], along_y[:, :, 1:])
    ]
    return np.asarray(np.min(stretches, 0))


def _rotate_field(field: DisplacementField, source: Side | None, target: Side | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns the displacements and the box's size, turned so that the side `source` becomes `target`."""
    sides, displacements, box_size = list(SIDE_DIRECTIONS), field.displacements, np.array(field.box_size)
    for _ in range((sides.index(target) - sides.index(source)) % 4 if source and target else 0):
        displacements, box_size = np.rot90(displacements, -1, (1, 2))[..., ::-1] * (-1, 1), box_size[::-1]
    return displacements, box_size


def _mirror_field(displacements: np.ndarray, direction: int) -> np.ndarray:
    """Mirrors `displacements` if their largest sideways motion opposes `direction`, which is -1, 0 or 1."""
    shifts = displacements[..., 0].mean((1, 2))
    return displacements[:, :, ::-1] * (-1, 1) if direction * shifts[abs(shifts).argmax()] < 0 else displacements


def _upsample_field(displacements: np.ndarray) -> np.ndarray:
    for axis in (1, 2):
        spline = make_interp_spline(np.linspace(0, 1, displacements.shape[axis]), displacements, axis=axis)
        displacements = spline(np.linspace(0, 1, WARP.lattice_side))
    return displacements


def _anchor_boundary(displacements: np.ndarray, nodes: np.ndarray, side: Side, is_carried: bool) -> np.ndarray:
    """Removes that side's mean motion and, unless `is_carried`, fades the rest out towards it."""
    depths = -nodes @ SIDE_DIRECTIONS[side]
    depths = (depths - depths.min()) / np.ptp(depths)
    displacements = displacements - displacements[:, depths == 0].mean(1)[:, None, None]
    weights = np.sin(np.pi / 2 * (depths / WARP.fixed_depth).clip(max=1)) ** 2
    return displacements if is_carried else displacements * weights[..., None]


def _amplify_field(displacements: np.ndarray, scene: Scene) -> tuple[np.ndarray, list[str]]:
    """A motion of a pixel or two is lost in Wan's latent cells."""
    min_travel = WARP.min_travel_ratio * ANIMATION.min_travel * min(scene.subject_mask.shape)
    gain = min(min_travel / max(np.linalg.norm(displacements, axis=-1).max(), 1e-6), WARP.max_gain)
    if gain <= 1:
        return displacements, []
    return displacements * gain, [f"The deformation would be too small to see, so it is {gain:.1f} times as large."]


def _extend_times(times: np.ndarray, parameters: DeformationParameters) -> np.ndarray:
    duration, period = parameters.duration, parameters.period
    return np.where(times > duration, duration - (duration - times) % period if period else duration, times.clip(min=0))


def _remove_folds(displacements: np.ndarray, cell_size: np.ndarray) -> np.ndarray:
    """Smooths the lattice where it would fold, and then scales down each frame in which it still would."""
    displacements = displacements.astype(np.float32)
    for _ in range(WARP.relaxation_steps):
        is_folded = compute_min_stretches(displacements, cell_size) < WARP.min_stretch
        for index in np.flatnonzero(is_folded.any((1, 2))):
            weights = cv2.dilate(np.pad(is_folded[index], (0, 1)).astype(np.float32), np.ones((5, 5), np.uint8))
            padded = np.pad(displacements[index], ((1, 1), (1, 1), (0, 0)), "reflect", reflect_type="odd")
            changes = cv2.blur(padded, (3, 3))[1:-1, 1:-1] - displacements[index]
            displacements[index] += cv2.blur(weights, (3, 3))[..., None] * changes
    compressions = 1 - compute_min_stretches(displacements, cell_size).min((1, 2))
    gains = (1 - WARP.min_stretch) / compressions.clip(min=1 - WARP.min_stretch)
    gains = ndimage.uniform_filter1d(ndimage.minimum_filter1d(gains, 3), 3)
    return np.asarray(displacements * gains[:, None, None, None])
