"""PhysicsConditioning."""

from typing import Any

from comfy_api.latest import io

from ..models.errors import ViperError, check_range
from ..models.physics.tokens import MAX_STRENGTH, PhysicsTokens
from .host.control import PhysicsControl
from .host.tagged_embedding import add_tags
from .io_types import CATEGORY, PhysicsType


def _create_percent_input(name: str, default: float, event: str) -> io.Input:
    tooltip = f"Where in the whole denoising, across both experts, the tokens {event}."
    return io.Float.Input(name, default=default, min=0.0, max=1.0, step=0.001, tooltip=tooltip)


class PhysicsConditioning(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="PhysicsConditioning",
            display_name="Physics Conditioning",
            category=CATEGORY,
            description="Adds physics tokens to a Wan prompt. Put it on the positive, before WanImageToVideo; both "
            "experts follow it. Chain several to mix references.",
            search_aliases=["apply physics", "physics guidance", "motion transfer", "viper"],
            inputs=[
                io.Conditioning.Input("conditioning", tooltip="The positive prompt."),
                PhysicsType.Input("physics", lazy=True, tooltip="From Fit Physics, Encode Physics or Load Physics."),
                io.Float.Input(
                    "strength",
                    default=1.0,
                    min=0.0,
                    max=MAX_STRENGTH,
                    step=0.01,
                    tooltip="1 is as trained, and more exaggerates. 0 is stock Wan, and does not read the clip.",
                ),
                _create_percent_input("start_percent", 0.0, "start to apply"),
                _create_percent_input("end_percent", 1.0, "stop applying"),
                io.Boolean.Input(
                    "allow_failed_fit",
                    default=False,
                    optional=True,
                    tooltip="Uses fitted tokens even if their verdict is Failed. Otherwise they stop the run here.",
                ),
            ],
            outputs=[io.Conditioning.Output(tooltip="The prompt with the physics.")],
        )

    @classmethod
    def check_lazy_status(cls, strength: float, physics: PhysicsTokens | None = None, **_: object) -> list[str]:
        return ["physics"] if strength != 0 and physics is None else []

    @classmethod
    def execute(
        cls,
        conditioning: list[Any],
        physics: PhysicsTokens,
        strength: float,
        start_percent: float,
        end_percent: float,
        allow_failed_fit: bool = False,
    ) -> io.NodeOutput:
        if strength == 0:
            return io.NodeOutput(conditioning)
        check_range("strength", strength, 0, MAX_STRENGTH)
        if start_percent > end_percent:
            raise ViperError(f"start_percent ({start_percent}) is after end_percent ({end_percent}). Swap them.")
        if not allow_failed_fit:
            physics.check_verdict("turn on allow_failed_fit")
        conditioned = []
        for embedding, options in conditioning:
            control = PhysicsControl(physics, is_blank_prompt=not embedding.any())
            control.strength, control.timestep_percent_range = strength, (start_percent, end_percent)
            control.set_previous_controlnet(options.get("control"))
            conditioned.append([add_tags(embedding, control.compute_key()), {**options, "control": control}])
        return io.NodeOutput(conditioned)
