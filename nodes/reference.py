"""PreviewClip, EncodePhysics and DescribePhysics: the nodes that read the reference clip."""

import torch
from comfy_api.latest import Input, io

from ..models.errors import ViperError
from ..models.motion.motion import Motion
from ..models.motion.tracking.activity import sample_active_segment
from ..models.physics import prompts
from ..models.video.hashing import compute_video_hash
from .host import descriptions
from .host.encoder import Encoder
from .host.images import composite_on_white
from .host.previews import compute_thumbnail_size, create_frames_preview
from .host.progress import create_node_progress
from .host.video_input import create_video_reader
from .io_types import CATEGORY, EncoderType, MotionType, PhysicsType, create_advanced_int_input

PREVIEW_FRAME_COUNT = 12


def _create_video_input() -> io.Input:
    return io.Video.Input(
        "video",
        tooltip="The reference clip. A short event in a long one is found. Create Video makes one from IMAGE frames.",
    )


class PreviewClip(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="PreviewClip",
            display_name="Preview Clip",
            category=CATEGORY,
            description="Shows frames from a clip's first to its last, with the times that Trim Video takes. It loads "
            "no model.",
            search_aliases=["preview trim", "preview video", "contact sheet", "viper"],
            inputs=[io.Video.Input("video", tooltip="From Load Video or Trim Video.")],
            is_output_node=True,
            has_intermediate_output=True,
        )

    @classmethod
    def execute(cls, video: Input.Video) -> io.NodeOutput:
        reader = create_video_reader(video)
        clip = reader.sample_uniform(PREVIEW_FRAME_COUNT, compute_thumbnail_size, create_node_progress())
        return io.NodeOutput(ui=create_frames_preview(clip, reader))


class EncodePhysics(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="EncodePhysics",
            display_name="Encode Physics",
            category=CATEGORY,
            description="Turns the way things move in a clip into tokens for Wan. Needs a trained adapter.",
            search_aliases=["physics tokens", "reference video", "motion transfer", "viper"],
            inputs=[
                EncoderType.Input("encoder", tooltip="From Load VIPER Encoder, with an adapter."),
                _create_video_input(),
            ],
            outputs=[PhysicsType.Output(display_name="physics", tooltip="For Physics Conditioning or Save Physics.")],
            has_intermediate_output=True,
        )

    @classmethod
    def execute(cls, encoder: Encoder, video: Input.Video) -> io.NodeOutput:
        physics, clip = encoder.encode(video)
        return io.NodeOutput(physics, ui=create_frames_preview(clip, create_video_reader(video).validate()))


class DescribePhysics(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="DescribePhysics",
            display_name="Describe Physics",
            category=CATEGORY,
            description="Puts the way things move in a clip into words. Given a target image or a short prompt, it "
            "writes a Wan prompt in which that subject moves that way. Needs no adapter.",
            search_aliases=["video to prompt", "describe video", "motion prompt", "qwen3-vl", "viper"],
            inputs=[
                EncoderType.Input("encoder", tooltip="From Load VIPER Encoder. The adapter may be none."),
                _create_video_input(),
                io.Image.Input("target_image", optional=True, tooltip="The one image that Wan will animate."),
                io.String.Input(
                    "prompt",
                    default="",
                    multiline=True,
                    optional=True,
                    placeholder="What should move this way? A few words, or leave it empty.",
                    tooltip="A few words on the new subject or scene, or a caption from OV2 Caption.",
                ),
                create_advanced_int_input(
                    "frames",
                    prompts.DEFAULT_FRAME_COUNT,
                    prompts.FRAME_LIMITS,
                    "Frames to read, evenly spaced over the action.",
                ),
                create_advanced_int_input(
                    "max_pixels", prompts.DEFAULT_MAX_PIXELS, prompts.PIXEL_LIMITS, "The maximum pixels per frame."
                ),
                create_advanced_int_input(
                    "max_tokens",
                    prompts.DEFAULT_DESCRIPTION_TOKENS,
                    prompts.DESCRIPTION_TOKEN_LIMITS,
                    "A longer reply is truncated after its last complete sentence.",
                ),
                io.Float.Input(
                    "temperature",
                    default=0.0,
                    min=prompts.TEMPERATURE_LIMITS[0],
                    max=prompts.TEMPERATURE_LIMITS[1],
                    step=0.05,
                    optional=True,
                    advanced=True,
                    tooltip="0 always gives the same text. Higher values vary it with the seed.",
                ),
                create_advanced_int_input(
                    "seed",
                    0,
                    prompts.SEED_LIMITS,
                    "Chooses the wording when temperature is above 0.",
                    control_after_generate=io.ControlAfterGenerate.fixed,
                ),
                MotionType.Input(
                    "motion",
                    optional=True,
                    tooltip="From Track Motion, of the same video. The text keeps to its figures.",
                ),
                io.Mask.Input(
                    "target_mask",
                    optional=True,
                    tooltip="Load Image's MASK, which holds the target's transparency. Masked parts are seen as white.",
                ),
                io.String.Input(
                    "instruction",
                    default="",
                    optional=True,
                    advanced=True,
                    tooltip="What to ask the model for, in place of the built-in request. The help page has examples.",
                ),
                io.String.Input(
                    "edits",
                    default="",
                    optional=True,
                    socketless=True,
                    extra_dict={"hidden": True},
                    tooltip="Filled in when you edit the text on the node.",
                ),
            ],
            outputs=[io.String.Output(display_name="text", tooltip="For CLIP Text Encode.")],
            hidden=[io.Hidden.extra_pnginfo, io.Hidden.dynprompt],
            is_output_node=True,
            has_intermediate_output=True,
        )

    @classmethod
    def execute(
        cls,
        encoder: Encoder,
        video: Input.Video,
        target_image: torch.Tensor | None = None,
        prompt: str = "",
        frames: int = prompts.DEFAULT_FRAME_COUNT,
        max_pixels: int = prompts.DEFAULT_MAX_PIXELS,
        max_tokens: int = prompts.DEFAULT_DESCRIPTION_TOKENS,
        temperature: float = 0.0,
        seed: int = 0,
        motion: Motion | None = None,
        target_mask: torch.Tensor | None = None,
        instruction: str = "",
        edits: str = "",
    ) -> io.NodeOutput:
        if target_image is not None and len(target_image) != 1:
            raise ViperError(
                f"target_image is a batch of {len(target_image)}, and one prompt has one subject. Pick one image "
                "with ImageFromBatch, or make a list of them with Rebatch Images at a batch size of 1."
            )
        if target_image is None and target_mask is not None:
            raise ViperError("target_mask has no image to apply to. Connect target_image, or disconnect the mask.")
        rgb_image = None if target_image is None else next(composite_on_white(target_image, target_mask))
        reader = create_video_reader(video).validate()
        input_hash = descriptions.compute_input_hash(compute_video_hash(reader), rgb_image, prompt, instruction)
        if edit := descriptions.get_edit(input_hash, edits):
            span = (motion.start, motion.end) if motion else None
            text = edit
            clip = sample_active_segment(reader, frames, compute_thumbnail_size, create_node_progress(), span)
        else:
            text, clip = encoder.describe(
                video,
                rgb_image,
                prompt,
                frame_count=frames,
                max_pixels=max_pixels,
                max_tokens=max_tokens,
                temperature=temperature,
                seed=seed,
                motion=motion,
                instruction=instruction,
            )
        ui = descriptions.store_description(cls.hidden, text, input_hash, edited=bool(edit))
        return io.NodeOutput(text, ui=ui | create_frames_preview(clip, reader))
