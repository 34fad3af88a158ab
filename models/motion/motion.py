"""What was measured in a clip."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, is_dataclass
from typing import Any

import numpy as np

from .analysis.deformation import Deformation
from .analysis.dynamics import Dynamics
from .analysis.fluid import Fluid
from .analysis.selection import Analysis
from .parameters import Trajectory

MIN_REPORTED_TURN = 20.0
"""A smaller rotation is left out of the facts, in degrees."""


@dataclass(frozen=True, eq=False)
class TrackedObject:
    """In the pixels that a player shows."""

    centres: np.ndarray
    """[frames, 2], or NaN where the object is not wholly seen."""
    size: float
    """Its diameter."""
    contours: Sequence[np.ndarray | None] = field(default=(), repr=False)
    """The outline [count, 2] in each frame, or None where it is not seen."""

    def to_json(self) -> dict[str, Any]:
        centres = [None if np.isnan(centre).any() else centre.round(2).tolist() for centre in self.centres]
        return {"centres": centres, "size": round(self.size, 2)}


@dataclass(frozen=True, eq=False)
class Motion:
    """Its own times are seconds from the first frame that was read."""

    times: np.ndarray
    """When each tracked frame is shown."""
    objects: tuple[TrackedObject, ...]
    """The main object first."""
    analysis: Analysis
    sample_times: np.ndarray
    """The times of the main object's samples. The analysis has other ones if it has undone slow motion."""
    notes: tuple[str, ...]
    preview_frame: np.ndarray
    """uint8 [height, width, 3]."""
    preview_paths: tuple[np.ndarray, ...]
    """[samples, 2] for each object, in the pixels of `preview_frame`."""
    offset: float = 0.0
    """When the first frame is shown in the untrimmed clip. The times that users are told include it."""
    effects: tuple[Deformation | Fluid, ...] = ()
    """What the first contact of a rigid motion adds to it."""
    preview_lines: tuple[np.ndarray, ...] = field(default=(), repr=False)
    """[count, 2] each, in the pixels of `preview_frame`: a deformation's mesh or a fluid's outline."""
    clip_hash: str = ""
    """Identifies the clip, so that edits apply to no other."""

    @property
    def dynamics(self) -> Dynamics[Any]:
        return self.analysis.dynamics

    @property
    def kind(self) -> str:
        return self.dynamics.kind

    @property
    def is_rigid(self) -> bool:
        return not isinstance(self.dynamics, Deformation | Fluid)

    @property
    def restitution(self) -> float | None:
        return self.dynamics.restitution

    @property
    def start(self) -> float:
        return self.to_clip_time(self.dynamics.start)

    @property
    def end(self) -> float:
        return self.to_clip_time(self.dynamics.end)

    @property
    def contacts(self) -> tuple[float, ...]:
        return tuple(map(self.to_clip_time, self.dynamics.contacts))

    @property
    def turn(self) -> float | None:
        """The main object's clockwise rotation from `start` to `end` in degrees, if anything shows it."""
        start, end = self.dynamics.start, self.dynamics.end
        spin = self.analysis.objects[0].measure_spin(start, end)
        return None if spin is None else float(np.degrees(spin * (end - start)))

    def to_clip_time(self, analysis_time: float) -> float:
        return float(np.interp(analysis_time, self.analysis.objects[0].times, self.sample_times))

    def to_json(self) -> dict[str, Any]:
        dynamics, parameters = self.dynamics, self.dynamics.parameters
        has_parameters = is_dataclass(parameters) and not isinstance(parameters, type | Trajectory)
        figures = {
            "restitution": dynamics.restitution,
            "period": dynamics.period,
            "squash": dynamics.squash,
            "turn": self.turn,
            "residual": self.analysis.residual,
            "parameters": asdict(parameters) if has_parameters else {},
        }
        return {
            "kind": self.kind,
            "start": round(self.start + self.offset, 4),
            "end": round(self.end + self.offset, 4),
            "times": (self.times + self.offset).round(4).tolist(),
            **self.objects[0].to_json(),
            "objects": [tracked.to_json() for tracked in self.objects],
            "contacts": [round(time + self.offset, 4) for time in self.contacts],
            **_round_floats(figures),
            "effects": {effect.kind: _round_floats(asdict(effect.parameters)) for effect in self.effects},
            "notes": list(self.notes),
        }

    def format_summary(self) -> str:
        """Returns the notes and figures for the user, one on each line."""
        contacts = ", ".join(f"{time + self.offset:.2f}" for time in self.contacts)
        lines = [
            f"Motion: {self.kind}, {self.start + self.offset:.2f} to {self.end + self.offset:.2f} s",
            *([f"Objects: {len(self.objects)}"] if len(self.objects) > 1 else []),
            *([f"Contacts: {contacts} s" if contacts else "Contacts: none seen"] if self.is_rigid else []),
            *(line for dynamics in (self.dynamics, *self.effects) for line in dynamics.format_parameters()),
            *([] if self.turn is None else [f"Turn: {_format_rotation(self.turn)}"]),
        ]
        return "\n".join([*lines, *self.notes])

    def format_facts(self) -> str:
        """Returns sentences for an MLLM, with times from the start of the motion."""
        dynamics, samples = self.dynamics, self.analysis.objects[0]
        moving = samples.positions[slice(*samples.times.searchsorted([dynamics.start - 1e-6, dynamics.end + 1e-6]))]
        (left, up), (right, down) = moving[0] - moving.min(0), moving.max(0) - moving[0]
        distances = {"up": up, "down": down} | ({"to the right": right} if right > left else {"to the left": left})
        facts = [f"The motion lasts {dynamics.end - dynamics.start:.1f} seconds."]
        moves = [f"{direction} by {distance:.1f}" for direction, distance in distances.items() if distance >= 0.5]
        if moves and self.is_rigid:
            facts.append(f"From where it starts, the object gets {' and '.join(moves)} times its own size.")
        facts += dynamics.format_facts()
        if dynamics.contacts:
            times = ", ".join(f"{time - dynamics.start:.2f}" for time in dynamics.contacts[:8])
            facts.append(f"It strikes something at least {len(dynamics.contacts)} time(s): after {times} seconds.")
        facts += [fact for effect in self.effects for fact in effect.format_facts()]
        if self.turn is not None and abs(self.turn) >= MIN_REPORTED_TURN:
            facts.append(f"It turns {_format_rotation(self.turn)}.")
        return " ".join(facts)


def _format_rotation(degrees: float) -> str:
    return f"about {abs(degrees):.0f} degrees {'clockwise' if degrees >= 0 else 'anticlockwise'}"


def _round_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _round_floats(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_round_floats(item) for item in value]
    return round(value, 3) if isinstance(value, float) else value
