"""The guide: the scene's layers, composited in their animated poses."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from ...progress import Progress, no_op_progress
from ..animation.fluid_layer import Color, FluidLayer
from ..animation.geometry import Shape
from ..animation.poses import Animation, Poses
from ..animation.warp import Warp
from ..config.nonrigid import TRACKS
from ..scene.layout import Scene
from .layers import Sprite, draw_contact_shadow, draw_fluid
from .tracks import find_visible_points, sample_background_points, sample_track_points


@dataclass(frozen=True, eq=False)
class Guide:
    frames: Tensor
    """[length, height, width, 3] in 0..1. The first is the scene's image."""
    masks: Tensor
    """[length, height, width] in 0..1: the subject, its tether, the obstacles that move and the fluid."""
    points: Tensor
    """[length, points, 2]: the x and y of points on the moving objects, and then of static ones. The first is the
    subject's centre."""
    visibility: Tensor
    """bool [length, points]: false outside the frame, under a fluid, and for a static point under a moving object."""
    notes: tuple[str, ...]
    start_time: float = 0.0
    """As `Animation.start_time`."""
    fluid_origin: tuple[float, float] | None = None
    """Where the fluid arises, as fractions of the width and height. This and `fluid_color` are None without one."""
    fluid_color: Color | None = None


@dataclass(frozen=True, eq=False)
class _Layer:
    mask: np.ndarray
    sprite: Sprite
    matrices: np.ndarray
    """[length, 2, 3]: from the image to each frame."""
    outlines: np.ndarray | None = None
    """[length, vertices, 2], for a layer that casts a shadow on the row `surface_y`."""
    surface_y: float = 0.0
    warp: Warp | None = None

    def has_changed(self, frame_index: int) -> bool:
        states = [self.matrices, *([self.warp.displacements] if self.warp else [])]
        return not all(np.array_equal(each[frame_index], each[frame_index - 1]) for each in states)

    def transform_points(self, points: np.ndarray) -> np.ndarray:
        """Returns the positions [length, points, 2] of the image's `points` [points, 2]."""
        warped = self.warp.transform_points(points) if self.warp else points
        return np.asarray(warped @ self.matrices[..., :2].transpose(0, 2, 1) + self.matrices[:, None, :, 2])


def render_guide(
    scene: Scene,
    animation: Animation,
    progress: Progress = no_op_progress,
    warp: Warp | None = None,
    fluid: FluidLayer | None = None,
) -> Guide:
    """`warp` deforms the subject before its pose applies, and `fluid` is drawn over everything."""
    layers, background = _build_layers(scene, animation, warp)
    moving_mask, length = np.any([layer.mask for layer in layers], 0), len(animation.subject.rotations)
    frames, masks = (
        np.empty((length, *scene.image.shape), np.float32),
        np.zeros((length, *moving_mask.shape), np.float32),
    )
    frames[0], masks[0] = scene.image.astype(np.float32) / 255, moving_mask
    is_static = not any(layer.has_changed(index) for layer in layers for index in range(1, length))
    for index in range(1, length):
        progress("Drawing the guide", index, length)
        if (index > 1 or is_static) and not any(layer.has_changed(index) for layer in layers):
            frames[index], masks[index] = frames[index - 1], masks[index - 1]
        else:
            frames[index] = background
            _draw_layers(frames[index], masks[index], layers, index)

    points, static_points = _sample_tracks(layers), sample_background_points(moving_mask)
    visibility = np.empty((length, points.shape[1] + len(static_points)), bool)
    for index in range(length):
        alpha = draw_fluid(frames[index], fluid, index) if fluid else np.zeros(moving_mask.shape, np.float32)
        masks[index] = np.maximum(masks[index], alpha)
        visibility[index, : points.shape[1]] = find_visible_points(points[index], alpha)
        visibility[index, points.shape[1] :] = find_visible_points(static_points, masks[index])
    points = np.concatenate([points, np.broadcast_to(static_points, (length, *static_points.shape))], 1)
    guide = Guide(
        frames=torch.from_numpy(frames),
        masks=torch.from_numpy(masks),
        points=torch.from_numpy(points).float(),
        visibility=torch.from_numpy(visibility),
        notes=tuple(note for part in (animation, warp, fluid) if part for note in part.notes),
        start_time=animation.start_time,
    )
    if not fluid:
        return guide
    x, y = (fluid.origin / moving_mask.shape[::-1]).tolist()
    return replace(guide, fluid_origin=(x, y), fluid_color=fluid.color)


def _build_layers(scene: Scene, animation: Animation, warp: Warp | None) -> tuple[list[_Layer], np.ndarray]:
    """Returns the layers from back to front, of which the last is the subject, and the float32 background."""
    obstacles = list(zip(scene.obstacle_masks, animation.obstacles, strict=True))
    static_masks = [mask for mask, poses in obstacles if poses.is_static]
    layers = [_build_object_layer(scene, mask, poses) for mask, poses in obstacles if not poses.is_static]
    if (tether := scene.support.tether_mask) is not None and tether.any():
        if scene.support.kind == "hanging" and scene.support.pivot:
            layers.append(_build_tether_layer(scene, tether, animation.subject))
        else:
            static_masks.append(tether)
    subject = _build_object_layer(scene, scene.subject_mask, animation.subject, scene.support.surface_y)
    layers.append(replace(subject, warp=warp))
    background = _restore_static_objects(scene, static_masks, np.any([layer.mask for layer in layers], 0))
    return layers, background.astype(np.float32) / 255


def _draw_layers(frame: np.ndarray, mask: np.ndarray, layers: list[_Layer], frame_index: int) -> None:
    for layer in layers:
        if layer.outlines is not None:
            draw_contact_shadow(frame, layer.outlines[frame_index], layer.surface_y)
    for layer in layers:
        sprite = layer.sprite.deform(layer.warp, frame_index) if layer.warp else layer.sprite
        sprite.draw_warped(frame, layer.matrices[frame_index], mask)


def _sample_tracks(layers: list[_Layer]) -> np.ndarray:
    """Returns [length, points, 2] on the subject and then on the moving obstacles, in equal numbers at most."""
    objects = [layer for layer in (layers[-1], *layers[:-1]) if layer.outlines is not None]
    max_count = (TRACKS.max_count - TRACKS.background_count) // len(objects)
    return np.concatenate([layer.transform_points(sample_track_points(layer.mask, max_count)) for layer in objects], 1)


def _build_object_layer(scene: Scene, mask: np.ndarray, poses: Poses, surface_y: float | None = None) -> _Layer:
    """Without `surface_y`, the shadow lies on the lowest row that the object reaches."""
    shape = Shape.from_mask(mask)
    outlines = poses.transform_points(shape.centroid + shape.hull)
    surface_y = float(outlines[..., 1].max()) if surface_y is None else surface_y
    return _Layer(mask, Sprite.from_mask(scene.image, mask), poses.compute_matrices(), outlines, surface_y)


def _build_tether_layer(scene: Scene, mask: np.ndarray, subject: Poses) -> _Layer:
    """The tether keeps its width, and spans from the pivot to where it meets the subject in each frame."""
    pivot, sprite = np.array(scene.support.pivot), Sprite.from_mask(scene.image, mask)
    direction = (subject.origin - pivot) / np.linalg.norm(subject.origin - pivot)
    length = max(((np.argwhere(mask)[:, ::-1] + 0.5 - pivot) @ direction).max(), 1)
    ends = np.concatenate(
        [[direction * length], subject.transform_points(pivot + direction[None] * length)[:, 0] - pivot]
    )
    normals = ends[:, ::-1] * (-1, 1) / np.linalg.norm(ends, axis=1, keepdims=True).clip(min=1e-6)
    bases = np.stack([ends, normals], -1)
    linear = bases[1:] @ np.linalg.inv(bases[0])
    if mask[0].any():  # it continues above the image, and stretching pulls that part into the frame
        sprite = sprite.extend_upward(int(np.clip(-pivot[1], 0, len(mask))))
    return _Layer(mask, sprite, np.concatenate([linear, (pivot - linear @ pivot)[..., None]], -1))


def _restore_static_objects(scene: Scene, static_masks: list[np.ndarray], moving_mask: np.ndarray) -> np.ndarray:
    """Returns the background with the image's own pixels wherever a static object is nearer than a moving one."""
    if not static_masks:
        return scene.background
    static_distances, moving_distances = (
        cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3)
        for mask in (np.any(static_masks, 0), moving_mask)
    )
    return np.where((static_distances < moving_distances)[..., None], scene.image, scene.background)
