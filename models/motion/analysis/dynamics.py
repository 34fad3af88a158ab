"""The interface of a kind of motion."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

if TYPE_CHECKING:
    from ..animation.poses import Animation
    from ..scene.layout import Scene


@dataclass(frozen=True, eq=False, kw_only=True)
class Dynamics[P](ABC):
    """A model that has been fitted to the objects of a clip. Times are those of their `Samples`."""

    kind: ClassVar[str]
    parameters: P
    start: float
    end: float
    contacts: tuple[float, ...] = ()
    fitted_positions: dict[int, np.ndarray]
    """By object index, the model's [count, 2] position at each sample, or NaN where the model does not apply."""

    @abstractmethod
    def animate(self, scene: "Scene", times: np.ndarray) -> "Animation":
        """Returns the poses of `scene`'s layers at `times`, which are seconds of the reference from `start`."""

    @abstractmethod
    def format_parameters(self) -> list[str]:
        """Returns one line for each parameter, for the user."""

    @abstractmethod
    def format_facts(self) -> list[str]:
        """Returns sentences for an MLLM, with times from `start`."""

    def list_onsets(self) -> list[float]:
        """Returns the times at which an animation of this motion may begin."""
        return [self.start]

    def extract_signal(self, paths: Sequence[np.ndarray]) -> np.ndarray:
        """Returns [count, 2]: what this kind carries of `paths`, which are [count, 2] for each object.

        The first column's sign is arbitrary, as a mirror image reverses it.
        """
        return paths[0]

    @property
    def restitution(self) -> float | None:
        return None

    @property
    def period(self) -> float | None:
        return None

    @property
    def squash(self) -> float | None:
        """The largest fraction of its thickness that the object loses at a contact. None if no frame shows one."""
        return None


def project_on_principal_axis(path: np.ndarray) -> np.ndarray:
    """Returns [count, 2]: the displacement of `path` along its longest direction, and zeros."""
    offsets = path - path.mean(0)
    return np.outer(offsets @ np.linalg.svd(offsets, full_matrices=False)[2][0], [1, 0])
