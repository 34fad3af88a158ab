"""The miniature: a simulator, a toy DiT and an adapter that are small enough to run every method on a CPU."""

from pathlib import Path

from ..models.motion.config.guidance import GuidanceSettings

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "training" / "miniature" / "weights"
"""Outside this package because the path is public: users pass these files to commands and name them in configs."""
GUIDANCE_SETTINGS = GuidanceSettings(background_sigma=0.5, foreground_sigma=0.3)
"""The miniature's ball covers 3 latent cells, so it is lost in the noise at the published levels."""
