"""Applies the parts of `scene` that come after the scene's analysis."""

from dataclasses import replace

from ...progress import Progress
from ..config import AUTOMATIC_FLOOR
from ..motion import Motion
from ..rendering.guide import Guide
from ..retargeting import GuideSettings, retarget_motion
from ..scene import Scene
from .overrides import override_parameters
from .scene_input import SceneInput


def apply_to_settings(scene_input: SceneInput, settings: GuideSettings, scene: Scene) -> GuideSettings:
    """Returns `settings` with the fluid's origin and color. An edited support or pivot overrides `floor`."""
    if scene_input.edits.support_y is not None or scene_input.edits.pivot is not None:
        settings = replace(settings, floor=AUTOMATIC_FLOOR)
    if scene_input.fluid_origin is not None:
        (height, width), (x, y) = scene.subject_mask.shape, scene.map_from_original(*scene_input.fluid_origin)
        settings = replace(settings, fluid_origin=(min(max(x / width, 0), 1), min(max(y / height, 0), 1)))
    return replace(settings, fluid_color=scene_input.fluid_color)


def retarget_with_edits(
    motion: Motion, scene: Scene, settings: GuideSettings, scene_input: SceneInput, progress: Progress
) -> Guide:
    """`retarget_motion` for a `scene` that was analyzed with `scene_input.edits`."""
    return retarget_motion(
        override_parameters(motion, scene_input.parameters, scene_input.direction),
        replace(scene, direction=scene_input.direction),
        apply_to_settings(scene_input, settings, scene),
        progress,
    )
