"""FitPhysics."""

from typing import Any

from comfy_api.latest import Input, io

from ..models.wan.config import AREA_LIMITS, FRAME_COUNT_LIMITS
from ..training.fitting.clips import read_fit_clips
from ..training.fitting.data import encode_fit_data
from ..training.fitting.fit import fit_tokens
from ..training.fitting.loss_chart import draw_loss_chart
from ..training.fitting.settings import LEARNING_RATE_LIMITS, SEED_LIMITS, STEP_LIMITS, FitSettings, check_input_counts
from .host.backend import load_comfy_backend
from .host.previews import create_image_preview
from .host.progress import create_eta_progress
from .host.video_input import create_video_reader
from .host.wan import VaeEncoder, get_fit_config, get_prompt_embedding, get_single_value
from .io_types import CATEGORY, PhysicsType, create_advanced_int_input


class FitPhysics(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FitPhysics",
            display_name="Fit Physics",
            category=CATEGORY,
            description="Fits physics tokens to one clip or a few, through the Wan that is loaded. Needs no adapter. "
            "It takes as long as several videos, so keep the result with Save Physics.",
            search_aliases=["learn motion", "textual inversion", "physics tokens", "motion transfer", "viper"],
            inputs=[
                io.Model.Input("model", tooltip="Wan2.2 I2V-A14B's high-noise expert, or TI2V-5B."),
                io.Vae.Input("vae", tooltip="That model's VAE."),
                io.Conditioning.Input(
                    "conditioning", tooltip="A prompt that says what the reference shows, but not how it moves."
                ),
                io.Video.Input("video", tooltip="The reference clip, or a list of clips that share their physics."),
                io.Int.Input(
                    "steps",
                    default=FitSettings.steps,
                    min=STEP_LIMITS[0],
                    max=STEP_LIMITS[1],
                    optional=True,
                    tooltip="The time grows in proportion, however many clips there are.",
                ),
                io.Float.Input(
                    "learning_rate",
                    default=FitSettings.learning_rate,
                    min=LEARNING_RATE_LIMITS[0],
                    max=LEARNING_RATE_LIMITS[1],
                    step=0.001,
                    optional=True,
                    advanced=True,
                    tooltip="Relative to the magnitude of the prompt's own tokens, so one value suits any model.",
                ),
                create_advanced_int_input(
                    "frames",
                    FitSettings.frames,
                    (0, FRAME_COUNT_LIMITS[1]),
                    "The maximum number of frames of the action, as 4n+1. 0 is 3 s.",
                ),
                create_advanced_int_input(
                    "max_pixels",
                    FitSettings.max_pixels,
                    (0, AREA_LIMITS[1]),
                    "The maximum pixels per frame. 0 is 416 x 240 for 14B, and 832 x 480 for 5B.",
                ),
                create_advanced_int_input(
                    "seed",
                    FitSettings.seed,
                    SEED_LIMITS,
                    "Seeds the crops, the color augmentation and the noise.",
                    control_after_generate=io.ControlAfterGenerate.fixed,
                ),
            ],
            outputs=[PhysicsType.Output(display_name="physics", tooltip="For Physics Conditioning or Save Physics.")],
            is_input_list=True,
            has_intermediate_output=True,
        )

    @classmethod
    def execute(
        cls,
        model: list[Any],
        vae: list[Any],
        conditioning: list[Any],
        video: list[Input.Video],
        **setting_lists: list[Any],
    ) -> io.NodeOutput:
        patcher, progress = get_single_value("model", model), create_eta_progress()
        wan_config = get_fit_config(patcher)
        setting_values = {name: get_single_value(name, values) for name, values in setting_lists.items()}
        settings = FitSettings(**setting_values).resolve_for_model(wan_config)
        check_input_counts(len(video), len(conditioning))
        encoder = VaeEncoder(get_single_value("vae", vae), patcher.model, wan_config)
        text_embeddings = list(map(get_prompt_embedding, conditioning))
        clips = read_fit_clips(list(map(create_video_reader, video)), wan_config, settings, progress)
        data = encode_fit_data(clips, text_embeddings, encoder, wan_config, settings.seed, progress)
        with load_comfy_backend(patcher, wan_config, data.video_token_count) as backend:
            result = fit_tokens(backend, data, settings, progress)
        text = "\n".join([result.evaluation.format_summary(), *(clip.format_summary() for clip in clips)])
        return io.NodeOutput(result.physics, ui={"text": [text], **create_image_preview([draw_loss_chart(result)])})
