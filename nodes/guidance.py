"""MotionGuidance."""

from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..models.motion.config import STRENGTH_LIMITS
from ..models.motion.config.guidance import AUTOMATIC_SIGMA, GUIDANCE, SIGMA_LIMITS, GuidanceSettings
from ..models.motion.guidance import GuidanceError, TimeToMoveGuidance, check_settings
from .host.guidance import apply_guidance
from .host.sampler_chain import is_output_connected
from .host.video_latents import check_flow_video_model, encode_guide
from .io_types import CATEGORY

LOW_NOISE_OUTPUT = 1


def create_sigma_input(name: str, tooltip: str) -> io.Float.Input:
    return io.Float.Input(
        name,
        default=AUTOMATIC_SIGMA,
        min=SIGMA_LIMITS[0],
        max=SIGMA_LIMITS[1],
        step=0.001,
        optional=True,
        advanced=True,
        tooltip=tooltip,
    )


class MotionGuidance(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="MotionGuidance",
            display_name="Motion Guidance",
            category=CATEGORY,
            description="Makes Wan, LTX-2, MiniMax H3 or HunyuanVideo 1.5 follow a guide video in its first steps, and "
            "the subject in it for longer. It needs no training and no extra model calls.",
            search_aliases=["time to move", "ttm", "motion transfer", "cut and drag", "viper"],
            inputs=[
                io.Model.Input("model", tooltip="The video model, or Wan2.2 14B's high-noise expert."),
                io.Vae.Input("vae", lazy=True, tooltip="The model's video VAE."),
                io.Image.Input("guide", lazy=True, tooltip="From Retarget Motion, at the video's size and length."),
                io.Mask.Input("mask", lazy=True, tooltip="Where the subject is in each of the guide's frames."),
                io.Float.Input(
                    "strength",
                    default=1.0,
                    min=STRENGTH_LIMITS[0],
                    max=STRENGTH_LIMITS[1],
                    step=0.05,
                    optional=True,
                    tooltip="Raise it if the subject strays, and lower it if it looks pasted on. 0 is the stock model.",
                ),
                io.Model.Input(
                    "low_noise",
                    optional=True,
                    tooltip="Wan2.2 14B's low-noise expert. Without it, both outputs are model.",
                ),
                create_sigma_input(
                    "background_sigma",
                    "The noise level down to which the whole video follows the guide. Lower it if the camera moves or "
                    f"the subject is duplicated, and raise it if the background freezes. 0 is "
                    f"{GUIDANCE.background_sigma:.3f}.",
                ),
                create_sigma_input(
                    "foreground_sigma",
                    "The noise level down to which the subject follows the guide. Lower it if the subject strays, and "
                    f"raise it if it looks rigid. 0 is {GUIDANCE.foreground_sigma:.3f}, or less for a small subject.",
                ),
            ],
            outputs=[
                io.Model.Output(display_name="model", tooltip="For the sampler, or the first of two."),
                io.Model.Output(display_name="low_noise", tooltip="For the second sampler."),
            ],
            hidden=[io.Hidden.unique_id],
        )

    @classmethod
    def check_lazy_status(cls, strength: float = 1.0, **inputs: object) -> list[str]:
        return [name for name in ("vae", "guide", "mask") if strength and inputs.get(name) is None]

    @classmethod
    def fingerprint_inputs(cls, **_inputs: object) -> bool | None:
        """The result depends on whether `low_noise` is used, which ComfyUI's cache key leaves out."""
        return cls._is_low_noise_connected()

    @classmethod
    def execute(
        cls,
        model: Any,
        vae: Any,
        guide: Tensor,
        mask: Tensor,
        strength: float = 1.0,
        low_noise: Any = None,
        background_sigma: float = AUTOMATIC_SIGMA,
        foreground_sigma: float = AUTOMATIC_SIGMA,
    ) -> io.NodeOutput:
        last_model = low_noise or model
        if strength == 0:
            return io.NodeOutput(model, last_model)
        settings = GuidanceSettings(strength, background_sigma, foreground_sigma)
        check_settings(settings)
        check_flow_video_model(model)
        if mask.shape != guide.shape[:3]:
            raise GuidanceError(
                f"mask has to mark the subject in each of the guide's frames ({len(guide)} of {guide.shape[2]} x "
                f"{guide.shape[1]}). Connect guide and mask from the same Retarget Motion."
            )
        latents, frame_grid = encode_guide(model, vae, guide)
        guidance = TimeToMoveGuidance.from_masks(latents, mask[None].cpu(), frame_grid, settings)
        is_connected = cls._is_low_noise_connected()
        has_next_model = low_noise is not None if is_connected is None else is_connected
        return io.NodeOutput(
            apply_guidance(model, guidance, has_next_model), apply_guidance(last_model, guidance, has_next_model=False)
        )

    @classmethod
    def _is_low_noise_connected(cls) -> bool | None:
        return is_output_connected(cls.hidden and cls.hidden.unique_id, LOW_NOISE_OUTPUT)
