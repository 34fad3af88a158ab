"""Replaces measured parameters of a motion with the user's values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...errors import ViperError
from ..motion import Motion
from ..parameters import BallisticParameters, OscillationParameters


@dataclass(frozen=True)
class ParameterSpec:
    minimum: float
    maximum: float
    unit: str = ""


PARAMETER_SPECS = {
    "restitution": ParameterSpec(0, 1),
    "friction": ParameterSpec(0, 2),
    "squash": ParameterSpec(0, 0.8),
    "spin": ParameterSpec(-100, 100, "rad/s"),
    "horizontal_speed": ParameterSpec(0, 1000, "diameters/s"),
    "speed": ParameterSpec(0, 1000, "diameters/s"),
    "acceleration": ParameterSpec(-1000, 1000, "diameters/s²"),
    "period": ParameterSpec(0.05, 120, "s"),
    "amplitude": ParameterSpec(0.01, 100, "diameters"),
    "damping": ParameterSpec(0, 50, "1/s"),
    "mass_ratio": ParameterSpec(0.01, 100),
}
PARAMETERS_BY_KIND = {
    "ballistic": ("restitution", "horizontal_speed", "friction", "spin", "squash"),
    "surface": ("speed", "acceleration"),
    "oscillation": ("period", "amplitude", "damping"),
    "collision": ("restitution", "mass_ratio"),
    "deformation": ("amplitude",),
}


def get_measured_parameters(motion: Motion) -> dict[str, float | None]:
    """Returns each parameter that can be overridden. It is None if the clip does not show it."""
    parameters = motion.dynamics.parameters
    return {
        name: abs(parameters.launch_velocity[0]) if name == "horizontal_speed" else getattr(parameters, name)
        for name in PARAMETERS_BY_KIND.get(motion.kind, ())
    }


def override_parameters(motion: Motion, overrides: Mapping[str, float], direction: int = 0) -> Motion:
    """Returns `motion` with `overrides`. A `direction` of -1 or 1 starts an oscillation to the left or the right."""
    names, parameters = PARAMETERS_BY_KIND.get(motion.kind, ()), motion.dynamics.parameters
    for name, value in overrides.items():
        if name not in names:
            raise ViperError(
                f"scene overrides {name}, but this clip's motion is of the kind {motion.kind}, whose parameters are: "
                f"{', '.join(names) or 'none'}. Remove {name} from scene."
            )
        parameters = replace(parameters, **_compute_field_changes(parameters, name, value))
    if direction and isinstance(parameters, OscillationParameters):
        parameters = replace(parameters, phase=-direction * math.pi / 2)
    dynamics = replace(motion.dynamics, parameters=parameters)
    return replace(motion, analysis=replace(motion.analysis, dynamics=dynamics))


def _compute_field_changes(parameters: Any, name: str, value: float) -> dict[str, Any]:
    """Includes the fields that depend on `name`."""
    if name == "horizontal_speed":
        x_speed, y_speed = parameters.launch_velocity
        return {"launch_velocity": (math.copysign(value, x_speed), y_speed)}
    if name == "restitution" and isinstance(parameters, BallisticParameters):
        # The contacts after the first flight were measured with the clip's restitution.
        peak_time = max(-parameters.launch_velocity[1] / parameters.gravity, 0)
        contact_times = tuple(time for time in parameters.contact_times if time > peak_time)[:1]
        return {"restitution": value, "contact_times": contact_times, "rebound_speeds": ()}
    if name == "amplitude" and isinstance(parameters, OscillationParameters) and parameters.angular_amplitude:
        return {"amplitude": value, "angular_amplitude": parameters.angular_amplitude * value / parameters.amplitude}
    return {name: value}
