"""RetargetMotion."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..models.errors import ViperError
from ..models.motion.config import AUTOMATIC_FLOOR, FLOOR_LIMITS, FPS_LIMITS, SAM, SPEED_LIMITS
from ..models.motion.editing.retargeting import apply_to_settings, retarget_with_edits
from ..models.motion.editing.scene_input import compute_image_hash, parse_scene
from ..models.motion.frame_grid import FRAME_GRIDS, WAN
from ..models.motion.motion import Motion
from ..models.motion.retargeting import GuideSettings
from ..models.motion.scene import apply_support_edits, crop_and_resize_scene, resolve_video_size
from .host.editor_data import create_editor_output, send_output_before_error
from .host.guide_player import create_guide_player
from .host.images import get_single_image
from .host.progress import create_node_progress
from .host.sam import create_sam_input
from .host.scene_editor import encode_guide, encode_inputs, encode_scene
from .host.scenes import get_scene_analysis
from .io_types import CATEGORY, MotionType

SIZE_TOOLTIP = "Of Wan's video. 0 follows the image's shape. Another shape crops the image, and keeps the subject."
GUIDE_OUTPUT, TRACKS_OUTPUT, IMAGE_OUTPUT = 0, 2, 3
START_IMAGE_INPUTS = ("start_image", "first_frame")
MISMATCH_WARNINGS = {
    "image": "The edits were made on another image, so they are not applied. Reset removes them.",
    "clip": "The values were set for another clip, so they are not applied. Reset removes them.",
}
OFF_CENTER_WARNING = "The crop is off-centre, to keep the subject. Wan's start_image has to be this node's image."


class RetargetMotion(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="RetargetMotion",
            display_name="Retarget Motion",
            category=CATEGORY,
            description="Simulates an image's subject with the dynamics measured in a clip, on its own support and "
            "among the objects around it. Run this node alone to watch the guide before Wan starts.",
            search_aliases=["cut and drag", "motion guide", "motion transfer", "wan move tracks", "viper"],
            inputs=[
                MotionType.Input("motion", tooltip="From Track Motion."),
                io.Image.Input("image", tooltip="The one image that Wan will animate."),
                io.Int.Input("width", default=0, min=0, max=4096, step=16, tooltip=SIZE_TOOLTIP),
                io.Int.Input("height", default=0, min=0, max=4096, step=16, tooltip=SIZE_TOOLTIP),
                io.Int.Input(
                    "length",
                    default=81,
                    min=5,
                    max=1001,
                    step=1,
                    tooltip="In frames. Wan and HunyuanVideo take 4n+1, LTX-2 8n+1, and MiniMax H3 17n+5.",
                ),
                io.Float.Input(
                    "fps",
                    default=16.0,
                    min=FPS_LIMITS[0],
                    max=FPS_LIMITS[1],
                    step=1.0,
                    tooltip="16 for Wan 14B, 25 for LTX-2, and 24 for the others.",
                ),
                io.Mask.Input(
                    "mask",
                    optional=True,
                    tooltip="Load Image's MASK, with a scribble on the subject. Without one, the most salient object "
                    "is the subject.",
                ),
                io.Float.Input(
                    "floor",
                    default=AUTOMATIC_FLOOR,
                    min=FLOOR_LIMITS[0],
                    max=FLOOR_LIMITS[1],
                    step=0.01,
                    optional=True,
                    tooltip="0 keeps the support found in the image. Any other value is where the subject's underside "
                    "lands, down to 1 at the bottom.",
                ),
                io.Float.Input(
                    "speed",
                    default=1.0,
                    min=SPEED_LIMITS[0],
                    max=SPEED_LIMITS[1],
                    step=0.05,
                    optional=True,
                    tooltip="Plays the motion this much faster. 8 undoes 8x slow motion.",
                ),
                create_sam_input(),
                io.Image.Input(
                    "background",
                    optional=True,
                    tooltip="The same view without the subject. It replaces the inpainting.",
                ),
                io.String.Input(
                    "scene",
                    default="",
                    optional=True,
                    advanced=True,
                    tooltip="The editor's subjects, support, pivot, direction and values, as JSON. Empty for the "
                    "automatic choice.",
                ),
                io.Combo.Input(
                    "model_family",
                    options=list(FRAME_GRIDS),
                    default=WAN.name,
                    optional=True,
                    advanced=True,
                    tooltip="The video model that will follow the guide. It sets the valid lengths and sizes.",
                ),
            ],
            outputs=[
                io.Image.Output(display_name="guide", tooltip="For Motion Guidance."),
                io.Mask.Output(display_name="mask", tooltip="For Motion Guidance."),
                io.Tracks.Output(
                    display_name="tracks",
                    tooltip="For WanMoveTrackToVideo: up to 1,024 points, including static ones that hold the camera.",
                ),
                io.Image.Output(display_name="image", tooltip="The guide's first frame, for Wan's start_image."),
                io.Int.Output(display_name="width", tooltip="For the Wan node."),
                io.Int.Output(display_name="height", tooltip="For the Wan node."),
                io.Float.Output(display_name="fps", tooltip="For Create Video."),
            ],
            hidden=[io.Hidden.prompt, io.Hidden.unique_id, io.Hidden.dynprompt],
            is_output_node=True,
            has_intermediate_output=True,
        )

    @classmethod
    def execute(
        cls,
        motion: Motion,
        image: Tensor,
        width: int,
        height: int,
        length: int,
        fps: float,
        mask: Tensor | None = None,
        floor: float = AUTOMATIC_FLOOR,
        speed: float = 1.0,
        sam: str = SAM,
        background: Tensor | None = None,
        scene: str = "",
        model_family: str = WAN.name,
    ) -> io.NodeOutput:
        pixels, grid, progress = get_single_image("image", image), FRAME_GRIDS[model_family], create_node_progress()
        background_pixels = None if background is None else get_single_image("background", background)
        image_hash, settings = compute_image_hash(pixels), GuideSettings(length, fps, floor, speed, frame_grid=grid)
        scene_input, mismatches = parse_scene(scene).select_applicable(image_hash, motion.clip_hash)
        warnings = [MISMATCH_WARNINGS[name] for name in mismatches]
        editor_data = encode_inputs(pixels, image_hash, motion, scene)
        try:
            grid.check_size(width, height)
            settings.check_limits(
                *resolve_video_size(pixels.shape, width, height, grid.size_multiple, grid.default_area)
            )
            analysis = get_scene_analysis(pixels, mask, sam, scene_input.edits, progress)
            editor_data |= encode_scene(analysis.scene)  # for correcting a refused support, pivot or size
            analysis = apply_support_edits(analysis, scene_input.edits)
            framed = crop_and_resize_scene(
                analysis, width, height, background_pixels, grid.size_multiple, grid.default_area
            )
            editor_data |= encode_scene(framed, apply_to_settings(scene_input, settings, framed).floor)
            if not framed.is_center_crop:
                _check_image_output_connected(cls.hidden.prompt, cls.hidden.unique_id)
                warnings.append(OFF_CENTER_WARNING)
            guide = retarget_with_edits(motion, framed, settings, scene_input, progress)
        except ViperError:
            send_output_before_error(cls.hidden, create_editor_output(editor_data, warnings))
            raise

        height, width = framed.subject_mask.shape
        tracks = {"track_path": guide.points, "track_visibility": guide.visibility}
        ui = create_editor_output(editor_data | encode_guide(framed, guide), [*warnings, *guide.notes])
        ui |= create_guide_player(motion, guide, settings)
        return io.NodeOutput(guide.frames, guide.masks, tracks, guide.frames[:1].clone(), width, height, fps, ui=ui)


def _check_image_output_connected(prompt: dict[str, Any] | None, node_id: str) -> None:
    """Wan's nodes crop about the centre, so they would animate another crop than the guide shows."""
    inputs = [item for node in (prompt or {}).values() for item in node.get("inputs", {}).items()]
    connected_outputs = {value[1] for _, value in inputs if isinstance(value, list) and value[:1] == [node_id]}
    has_start_image = any(name in START_IMAGE_INPUTS for name, _ in inputs)
    if has_start_image and connected_outputs & {GUIDE_OUTPUT, TRACKS_OUTPUT} and IMAGE_OUTPUT not in connected_outputs:
        raise ViperError(
            "At this width and height, the centre crop that Wan takes would cut the subject. Connect this node's image "
            "output to Wan's start_image, or set width and height to 0 to follow the image's shape."
        )
