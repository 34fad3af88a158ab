"""The `trajectory` kind: rigid motion that no model explains, which is replayed as it was tracked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ..animation.poses import Animation
from ..animation.replay import replay_trajectory
from ..parameters import Trajectory
from ..scene.layout import Scene
from .dynamics import Dynamics
from .impacts import detect_impacts
from .samples import Samples


@dataclass(frozen=True, eq=False, kw_only=True)
class Replay(Dynamics[Trajectory]):
    kind: ClassVar[str] = "trajectory"

    @classmethod
    def fit(cls, objects: Sequence[Samples]) -> Self:
        samples = objects[0]
        start, end = samples.find_moving_span()
        moving = samples.select((samples.times >= start) & (samples.times <= end))
        rotations = np.zeros(len(moving)) if moving.rotations is None else moving.rotations - moving.rotations[0]
        return cls(
            parameters=Trajectory(moving.times - start, moving.positions, rotations),
            start=start,
            end=end,
            contacts=detect_impacts(samples),
            fitted_positions={},
        )

    def animate(self, scene: Scene, times: np.ndarray) -> Animation:
        return replay_trajectory(self.parameters, scene, times)

    def format_parameters(self) -> list[str]:
        return ["No physical model fits, so the path is replayed as it was tracked."]

    def format_facts(self) -> list[str]:
        return []
