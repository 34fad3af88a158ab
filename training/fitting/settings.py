"""A fit's settings, defaults and limits. This module imports no PyTorch, so that `viper --help` can use it."""

from dataclasses import dataclass, replace

from ...models.errors import ViperError, check_range
from ...models.wan.config import AREA_LIMITS, FRAME_COUNT_LIMITS, WanConfig

DEFAULT_SECONDS, DEFAULT_TOKENS_PER_FRAME = 3, 390
MAX_CLIPS = 16
STEP_LIMITS, LEARNING_RATE_LIMITS, SEED_LIMITS = (1, 10_000), (0.001, 1.0), (0, (1 << 64) - 1)


@dataclass(frozen=True)
class FitSettings:
    steps: int = 100
    learning_rate: float = 0.1
    """Relative to the RMS of the projected prompt embeddings, so that one value suits every model."""
    frames: int = 0
    """The maximum frame count of a clip's action, at the model's frame rate. 0 selects `DEFAULT_SECONDS`."""
    max_pixels: int = 0
    """The maximum area of a frame. 0 selects the area of `DEFAULT_TOKENS_PER_FRAME` DiT tokens."""
    seed: int = 0

    def resolve_for_model(self, wan_config: WanConfig) -> "FitSettings":
        """Returns validated settings, with each 0 replaced by the default for `wan_config`."""
        default_frames = wan_config.floor_frame_count(DEFAULT_SECONDS * wan_config.fps + 1)
        default_pixels = DEFAULT_TOKENS_PER_FRAME * wan_config.pixels_per_token**2
        frames = self.frames or min(wan_config.frame_count, default_frames)
        pixels = self.max_pixels or min(wan_config.max_pixels, default_pixels)
        check_range("steps", self.steps, *STEP_LIMITS)
        check_range("learning_rate", self.learning_rate, *LEARNING_RATE_LIMITS)
        check_range("frames", frames, *FRAME_COUNT_LIMITS)
        check_range("max_pixels", pixels, *AREA_LIMITS)
        check_range("seed", self.seed, *SEED_LIMITS)
        wan_config.check_frame_count("frames", frames)
        return replace(self, frames=frames, max_pixels=pixels)


def check_input_counts(clip_count: int, prompt_count: int) -> None:
    if not 1 <= clip_count <= MAX_CLIPS:
        raise ViperError(f"There are {clip_count} clips, and a fit takes 1 to {MAX_CLIPS}. For more, train an adapter.")
    if prompt_count not in (1, clip_count):
        raise ViperError(
            f"There are {prompt_count} prompts for {clip_count} clip(s). Give one for all, or one for each."
        )
