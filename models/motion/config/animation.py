"""The thresholds of the animation and rendering stages, each with its unit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class AnimationConfig:
    """Thresholds and constants of the simulation and the guide. A diameter is that of a disc of the subject's area."""

    min_roundness: float = 0.85
    """Fraction of its enclosing circle that a mask must fill for the object to roll."""
    base_height: float = 0.15
    """Fraction of an object's height, from its underside, whose width counts as its base."""
    contact_tolerance: float = 0.03
    """Fraction of the image's height. A subject this near to a surface rests on it."""
    min_travel: float = 0.02
    """Fraction of the image's shorter side. A guide with less motion is refused."""
    min_shown_fraction: float = 0.8
    """Fraction of the reference's duration. A shorter video gets a note."""
    min_scale_ratio: float = 0.5
    """Ratio to the scale that the free space allows. Below it a path is mirrored, or narrowed instead of shrunk."""
    default_gravity: float = 40.0
    """Diameters/s², where the reference shows no gravity."""
    default_restitution: float = 0.5
    """Ratio of speeds, where the reference shows no restitution."""
    default_friction: float = 0.5
    """Coulomb coefficient, where the reference shows no friction."""
    rolling_friction: float = 0.1
    """Coulomb coefficient: the most that brakes a round object."""
    default_damping: float = 0.4
    """1/s: the decay of a hanging subject's amplitude, where the reference shows no oscillation."""
    braking_fraction: float = 0.5
    """Fraction of the reference's duration in which a subject that still moves at its end comes to rest."""
    max_deflection: float = 0.2
    """Radians of tilt, or fraction of its height in strain, for a resting subject that oscillates."""
    max_step_travel: float = 0.02
    """Diameters that the subject moves in one simulation step."""
    substep_limits: tuple[int, int] = (16, 128)
    """Simulation steps in one frame."""
    shadow_opacity: float = 0.4
    """Fraction of the light that the contact shadow removes at its centre."""
    shadow_aspect_ratio: float = 0.15
    """The contact shadow's height over its width."""
    preview_size: tuple[int, int] = (512, 400)
    """Pixels: the largest width and height of the guide's preview."""
    max_guide_pixels: int = 1 << 29
    """Pixels in all frames together, which is 6 GiB as floats."""


ANIMATION = AnimationConfig()
