"""TrackMotion and CompareMotion: the nodes that track objects with SAM."""

from dataclasses import replace

from comfy_api.latest import Input, io
from torch import Tensor

from ..models.errors import ViperError
from ..models.motion.comparison import rank_videos
from ..models.motion.config import SAM, SPEED_LIMITS
from ..models.motion.editing.points_input import compute_clip_hash, parse_points
from ..models.motion.measurement import track_motion
from ..models.motion.motion import Motion
from ..models.motion.rendering.plot import draw_motion
from .host.editor_data import create_editor_output, send_output_before_error
from .host.images import get_nonempty_mask
from .host.previews import create_image_preview
from .host.progress import create_node_progress
from .host.sam import create_sam_input, load_managed_sam
from .host.track_editor import build_track_editor_data
from .host.video_input import create_video_reader
from .io_types import CATEGORY, MotionType

OTHER_CLIP_WARNING = "The edits were made on another clip or trim, so they are not applied. Reset removes them."


def _create_speed_input(tooltip: str) -> io.Input:
    minimum, maximum = SPEED_LIMITS
    return io.Float.Input("speed", default=1.0, min=minimum, max=maximum, step=0.05, optional=True, tooltip=tooltip)


class TrackMotion(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="TrackMotion",
            display_name="Track Motion",
            category=CATEGORY,
            description="Tracks what moves in a clip, and measures how it bounces, slides, swings, collides, deforms "
            "or flows. Needs no adapter.",
            search_aliases=["track object", "trajectory", "motion transfer", "sam2", "viper"],
            inputs=[
                io.Video.Input(
                    "video",
                    tooltip="A clip in which objects drop, fly, slide, swing, collide, sway or crumple, or one of a "
                    "splash, pour, smoke or flame.",
                ),
                io.Mask.Input(
                    "mask",
                    optional=True,
                    tooltip="Chooses the main object: a rough mark on it in the first frame or on its path, or a "
                    "mask for each frame.",
                ),
                create_sam_input(),
                io.String.Input(
                    "points",
                    default="",
                    optional=True,
                    advanced=True,
                    tooltip="The editor's clicks and time range, as JSON. Empty for the automatic choice.",
                ),
            ],
            outputs=[MotionType.Output(display_name="motion", tooltip="For Retarget Motion or Compare Motion.")],
            hidden=[io.Hidden.dynprompt],
            is_output_node=True,
            has_intermediate_output=True,
        )

    @classmethod
    def execute(cls, video: Input.Video, mask: Tensor | None = None, sam: str = SAM, points: str = "") -> io.NodeOutput:
        points_input, reader = parse_points(points), create_video_reader(video).validate()
        clip_hash, progress = compute_clip_hash(reader), create_node_progress()
        prompt = points_input.prompt if points_input.applies_to(clip_hash) else None
        warnings = [OTHER_CLIP_WARNING] if prompt is None else []
        model = load_managed_sam(sam)
        try:
            motion = track_motion(model, reader, get_nonempty_mask(mask), progress, points=prompt)
        except ViperError:
            data = build_track_editor_data(reader, clip_hash, points, None, progress)
            send_output_before_error(cls.hidden, create_editor_output(data, warnings))
            raise
        data = build_track_editor_data(reader, clip_hash, points, motion, progress)
        ui = create_editor_output(data, [*warnings, *motion.notes], [replace(motion, notes=()).format_summary()])
        return io.NodeOutput(replace(motion, clip_hash=clip_hash), ui=ui | create_image_preview([draw_motion(motion)]))


class CompareMotion(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="CompareMotion",
            display_name="Compare Motion",
            category=CATEGORY,
            description="Scores videos by how closely their motion follows the reference's, whatever their size "
            "and looks, and gives the closest.",
            search_aliases=["best of n", "motion score", "pick best video", "viper"],
            inputs=[
                MotionType.Input("motion", tooltip="The reference's, from Track Motion."),
                io.Video.Input("videos", tooltip="One video, or a list of them."),
                _create_speed_input("The speed that Retarget Motion was given."),
                create_sam_input(),
            ],
            outputs=[
                io.Video.Output(display_name="closest"),
                io.Float.Output(
                    display_name="scores", is_output_list=True, tooltip="From 0 to 1, in the videos' order."
                ),
            ],
            is_input_list=True,
            is_output_node=True,
            has_intermediate_output=True,
        )

    @classmethod
    def execute(
        cls,
        motion: list[Motion],
        videos: list[Input.Video],
        speed: list[float] | None = None,
        sam: list[str] | None = None,
    ) -> io.NodeOutput:
        if len(motion) != 1:
            raise ViperError(f"motion is a list of {len(motion)}, and videos are compared with one. Track one clip.")
        model, readers = load_managed_sam(sam[0] if sam else SAM), map(create_video_reader, videos)
        ranking = rank_videos(model, motion[0], readers, speed[0] if speed else 1.0, create_node_progress())
        return io.NodeOutput(videos[ranking.closest_index], ranking.scores, ui={"text": [ranking.format_summary()]})
