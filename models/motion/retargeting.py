"""From a measured motion and a scene to a guide: checks the settings, animates the scene and renders it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ..errors import ViperError, check_range
from ..progress import Progress, no_op_progress
from .analysis.deformation import Deformation
from .analysis.fluid import Fluid
from .animation.fluid_layer import Color, FluidLayer, build_fluid_layer, find_emitter_position
from .animation.geometry import Shape
from .animation.poses import Animation, Poses
from .animation.warp import Warp, build_warp
from .config import ANIMATION, AUTOMATIC_FLOOR, FLOOR_LIMITS, FPS_LIMITS, SPEED_LIMITS
from .frame_grid import WAN, FrameGrid
from .rendering.guide import Guide, render_guide
from .scene.layout import Scene

if TYPE_CHECKING:
    from .motion import Motion

MIN_DESCENT = 0.1
"""A subject that sinks by less in a frame is not falling, in pixels."""
MAX_REFUSED_FLOOR = 0.94
"""A lower `floor` is the bottom of the image, and a subject that reaches past it rests there."""
FALLING_KINDS = ("ballistic", "trajectory")
"""The kinds of motion in which the subject can leave its support for a lower `floor`."""


@dataclass(frozen=True)
class GuideSettings:
    length: int
    """In frames."""
    fps: float
    floor: float = AUTOMATIC_FLOOR
    """Where the subject's underside lands, as a fraction of the height from the top."""
    speed: float = 1.0
    """Seconds of the reference in one second of the guide."""
    frame_grid: FrameGrid = WAN
    """The lengths that the video model takes."""
    fluid_origin: tuple[float, float] | None = None
    """Where a fluid arises, as fractions of the guide's width and height. None is the subject's mouth or contact."""
    fluid_color: Color | None = None
    """RGB from 0 to 255. None takes one from the image."""

    def check_limits(self, width: int, height: int) -> None:
        """Raises ViperError unless these settings are valid for a guide of that size."""
        check_range("floor", self.floor, *FLOOR_LIMITS)
        check_range("speed", self.speed, *SPEED_LIMITS)
        check_range("fps", self.fps, *FPS_LIMITS)
        self.frame_grid.check_length(self.length)
        if width * height * self.length > ANIMATION.max_guide_pixels:
            raise ViperError(
                f"A guide of {width} x {height} with {self.length} frames has more than "
                f"{ANIMATION.max_guide_pixels:,} pixels. Lower width, height or length."
            )


def retarget_motion(
    motion: "Motion", scene: Scene, settings: GuideSettings, progress: Progress = no_op_progress
) -> Guide:
    """Returns the guide in which the subject of `scene` moves with the dynamics of `motion`."""
    settings.check_limits(*scene.subject_mask.shape[::-1])
    scene = apply_floor(scene, settings.floor, motion.dynamics.kind in FALLING_KINDS)
    times = np.arange(settings.length) / settings.fps * settings.speed
    animation, warp, fluid = motion.dynamics.animate(scene, times), None, None
    if isinstance(motion.dynamics, Deformation):
        warp = build_warp(motion.dynamics.parameters, motion.dynamics.field, scene, times, is_carried=False)
    elif isinstance(motion.dynamics, Fluid):
        fluid = _build_fluid_layer(motion.dynamics, scene, times, find_emitter_position(scene.subject_mask), settings)
    elif motion.effects and (landing := _find_landing(animation.subject)) is not None:
        for effect in motion.effects:  # each starts one frame before its contact
            effect_times = times - times[landing - 1]
            if isinstance(effect, Fluid):
                shape, offsets = Shape.from_mask(scene.subject_mask), animation.subject.offsets
                contact = np.array([shape.centroid[0] + offsets[landing, 0], shape.bottom + offsets[:, 1].max()])
                fluid = _build_fluid_layer(effect, scene, effect_times, contact, settings)
            else:  # the field includes the squash
                warp = build_warp(effect.parameters, effect.field, scene, effect_times, is_carried=True)
                animation = replace(animation, subject=_remove_compression(animation.subject, scene))
    if not (fluid and fluid.masks.any()):
        _check_travel(scene, animation, warp)
    return render_guide(scene, animation, progress, warp, fluid)


def apply_floor(scene: Scene, floor: float, can_fall: bool) -> Scene:
    """Returns `scene` with the support that `floor` sets. A subject within `contact_tolerance` of it rests on it."""
    (height, width), support, shape = scene.subject_mask.shape, scene.support, Shape.from_mask(scene.subject_mask)
    tolerance = ANIMATION.contact_tolerance * height
    if floor != AUTOMATIC_FLOOR:
        if floor * height < (shape.bounds[0][1] + shape.bottom) / 2 and floor < MAX_REFUSED_FLOOR:
            raise ViperError(
                f"floor is {floor:g}, which is above the subject: that reaches down to {shape.bottom / height:.2f}. "
                "It counts from the top of the image to 1 at the bottom, and 0 finds the support automatically."
            )
        is_lower = floor * height - shape.bottom > tolerance
        if support.kind == "airborne" or (can_fall and (is_lower or support.kind == "hanging")):
            support = replace(support, kind="airborne", surface_y=floor * height, surface_span=(0, width), pivot=None)
    if support.kind == "airborne" and support.surface_y - shape.bottom <= tolerance:
        support = replace(support, kind="resting", surface_y=shape.bottom)
    return replace(scene, support=support)


def _build_fluid_layer(
    fluid: Fluid, scene: Scene, times: np.ndarray, default_origin: np.ndarray, settings: GuideSettings
) -> FluidLayer:
    size = scene.subject_mask.shape[::-1]
    origin = default_origin if settings.fluid_origin is None else np.multiply(settings.fluid_origin, size)
    return build_fluid_layer(fluid.matte, fluid.parameters.form, scene, times, origin, settings.fluid_color)


def _find_landing(poses: Poses) -> int | None:
    """Returns the first frame in which the subject stops descending, if there is one."""
    is_descending = np.diff(poses.offsets[:, 1]) > MIN_DESCENT
    landings = 1 + np.flatnonzero(is_descending[:-1] & ~is_descending[1:])
    return int(landings[0]) if len(landings) else None


def _remove_compression(poses: Poses, scene: Scene) -> Poses:
    """Compression lowers the centroid to keep the underside on the support, which is undone as well."""
    depths = Shape.from_mask(scene.subject_mask).compute_depths(poses.rotations)
    offsets = poses.offsets - np.outer(poses.compressions * depths, (0, 1))
    return replace(poses, offsets=offsets, compressions=np.zeros_like(poses.compressions))


def _check_travel(scene: Scene, animation: Animation, warp: Warp | None) -> None:
    travel = np.linalg.norm(warp.displacements, axis=-1).max() if warp else 0.0
    for mask, poses in zip(
        (scene.subject_mask, *scene.obstacle_masks), (animation.subject, *animation.obstacles), strict=True
    ):
        if not poses.is_static:
            shape = Shape.from_mask(mask)
            vertices = poses.transform_points(shape.centroid + shape.hull)
            travel = max(travel, np.linalg.norm(vertices - vertices[0], axis=-1).max())
    if travel < ANIMATION.min_travel * min(scene.subject_mask.shape):
        raise ViperError(
            "The subject would hardly move. It needs free space in the direction of the motion, and the video has to "
            "last long enough. Use an image with more space around the subject, set floor below it, or raise speed "
            "or length."
        )
