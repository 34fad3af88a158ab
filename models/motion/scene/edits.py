"""The user's corrections to the scene analysis."""

from dataclasses import dataclass

from ...errors import ViperError, check_range

type Point = tuple[float, float]

MAX_SUBJECT_POINTS = 16
PIVOT_LIMITS = (-4.0, 5.0)
"""Fractions of the image. The pivot of a long tether lies outside it."""


@dataclass(frozen=True)
class SceneEdits:
    """Positions are fractions of the original image's width and height, from its top left corner."""

    subject_points: tuple[Point, ...] = ()
    """The first selects the subject. A later one adds a part if its object touches the subject, or else an obstacle."""
    support_y: float | None = None
    """The row on which the subject's underside rests or lands."""
    pivot: Point | None = None
    """The point from which the subject hangs. With it, `support_y` is only the row of the subject's shadow."""

    def __post_init__(self) -> None:
        if len(self.subject_points) > MAX_SUBJECT_POINTS:
            raise ViperError(
                f"The scene has {len(self.subject_points)} subject points, and the limit is {MAX_SUBJECT_POINTS}. "
                "Keep one point for each object."
            )
        for point in self.subject_points:
            _check_point("a subject point", point, 0, 1)
        if self.support_y is not None:
            check_range("The support's y", self.support_y, 0, 1)
        if self.pivot is not None:
            _check_point("the pivot", self.pivot, *PIVOT_LIMITS)


def _check_point(name: str, point: Point, low: float, high: float) -> None:
    for axis, value in zip("xy", point, strict=True):
        check_range(f"The {axis} of {name}", value, low, high)
