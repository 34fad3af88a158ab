"""The thresholds of the analysis stage, each with its unit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AnalysisConfig:
    """Thresholds for fitting the kinds of motion. A diameter is the main object's."""

    position_noise: float = 0.05
    """The standard error of a centroid, in diameters."""
    timing_noises: tuple[float, float] = (0.04, 0.2)
    """The standard error of a frame's time in a clean clip, and after blur or frame rate conversion, in frames."""
    perspective_error: float = 0.012
    """How far perspective and drag bend a path, as a fraction of its extent."""
    max_relative_error: float = 0.08
    """The largest RMS residual of a fit, as a fraction of the path's extent."""
    min_explained_fraction: float = 0.6
    """A model must explain this fraction of the kinetic energy integrated over time."""
    cost_tolerance: float = 0.01
    """Two fits are equally good if their costs, which run from 0 to 1, differ by less."""
    gravity_spread: float = 0.15
    """The relative standard deviation of gravity between flights, as the object's distance changes."""
    max_gravity_tilt: float = 0.45
    """The largest angle between a free object's acceleration and the frame's vertical, in radians."""
    max_passive_ratio: float = 1.1
    """A rebound that is faster than this multiple of the impact is driven, as by a kick."""
    max_restitution_range: float = 0.25
    """Rebounds whose speed ratios differ by more are driven too."""
    restitution_rebounds: int = 3
    """The most rebounds whose mean is the restitution."""
    min_squash: float = 0.12
    """The masks of a rigid object vary by less, as a fraction of its thickness."""
    min_slow_motion_factor: float = 2.5
    """The least ratio of playback rates that counts as a slow-motion segment."""
    min_rolling_ratio: float = 0.5
    """An object rolls if its rim turns at this fraction of its speed, or faster."""
    min_velocity_jump: float = 0.25
    """An impact changes the velocity by this fraction of the speed, or more."""
    max_contact_gap: float = 1.0
    """The largest gap between two objects that collide, which unseen bumpers may fill, in diameters."""
    max_onset_error: float = 0.12
    """How far two compared motions may be out of step, in seconds."""


ANALYSIS = AnalysisConfig()
