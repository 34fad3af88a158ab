"""The guidance stage's published constants, and the settings that a user can change."""

from dataclasses import dataclass

AUTOMATIC_SIGMA = 0.0
"""The value of `background_sigma` or `foreground_sigma` that selects the default level."""
SIGMA_LIMITS = (0.0, 1.0)


@dataclass(frozen=True)
class GuidanceSettings:
    strength: float = 1.0
    """Multiplies the guide's signal-to-noise ratio, (1 - sigma) / sigma, at both levels."""
    background_sigma: float = AUTOMATIC_SIGMA
    """The noise level down to which the whole video follows the guide."""
    foreground_sigma: float = AUTOMATIC_SIGMA
    """The noise level down to which the subject follows the guide."""


@dataclass(frozen=True)
class GuidanceConfig:
    background_sigma: float = 47 / 48
    """Time-to-Move's level for Wan2.2: step 3 of 50 at shift 3, or 0.979."""
    foreground_sigma: float = 129 / 136
    """Time-to-Move's level for Wan2.2: step 7 of 50 at shift 3, or 0.949."""
    min_published_values: int = 130 * 16
    """Latent values in a frame of the smallest mask among that method's Wan examples: 130 cells of 16 channels."""
    mask_threshold: float = 0.5
    """The mask value above which a pixel belongs to the subject."""
    min_first_step: float = 0.5
    """Fraction of a step. A shorter first step is merged with the next, as multistep solvers amplify its error
    where a step is over twice as long as the one before."""
    min_split_step: float = 0.25
    """Fraction of the final step. It is not split where that would leave a shorter first part."""
    max_final_sigma: float = 0.01
    """A step to a lower sigma ends the denoising. UniPC ends at 0.001."""
    sigma_tolerance: float = 1e-4
    """Sigmas that differ by less are the same level."""


GUIDANCE = GuidanceConfig()
