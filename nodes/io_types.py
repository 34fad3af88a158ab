"""The pack's custom input and output types, its menu category, and a shared input constructor."""

from typing import Any

from comfy_api.latest import io

CATEGORY = "VIPER"
EncoderType = io.Custom("VIPER_ENCODER")
PhysicsType = io.Custom("PHYSICS")
MotionType = io.Custom("MOTION")


def create_advanced_int_input(
    name: str, default: int, limits: tuple[int, int], tooltip: str, **options: Any
) -> io.Input:
    min_value, max_value = limits
    return io.Int.Input(
        name, default=default, min=min_value, max=max_value, optional=True, advanced=True, tooltip=tooltip, **options
    )
