"""The video lengths and sizes that each model family takes, and how its VAE groups frames into latent frames."""

from dataclasses import dataclass

from ..errors import ViperError


@dataclass(frozen=True)
class FrameGrid:
    """A causal video VAE encodes the first frame alone, and then `frames_per_latent` frames at a time."""

    name: str
    frames_per_latent: int
    size_multiple: int = 16
    """Width and height are multiples of this many pixels."""
    default_area: int = 640 * 640
    """In pixels, for a video whose size follows the image's shape."""
    fps: float = 24.0
    """The frame rate of core's workflows for this family."""
    chunk_length: int | None = None
    """The frames after which the VAE restarts with a single frame. None if it never does."""

    @property
    def min_length(self) -> int:
        """The frames in two latent frames."""
        return 1 + self.frames_per_latent

    @property
    def length_step(self) -> int:
        return self.chunk_length or self.frames_per_latent

    @property
    def length_formula(self) -> str:
        """The valid lengths, such as "4n+1"."""
        return f"{self.length_step}n+{self.min_length % self.length_step}"

    def round_length_down(self, length: int) -> int:
        """The longest valid length up to `length`, or `min_length`."""
        return self.min_length + max(length - self.min_length, 0) // self.length_step * self.length_step

    def check_length(self, length: int, name: str = "length") -> None:
        """Raises ViperError unless the model takes `length` frames. `name` is the subject of the message."""
        if length != (valid_length := self.round_length_down(length)):
            raise ViperError(
                f"{name} is {length}, but {self.name} takes {self.length_formula} frames. "
                f"Use {valid_length} or {valid_length + self.length_step}."
            )

    def check_size(self, width: int, height: int) -> None:
        """Raises ViperError unless both sides are multiples of `size_multiple`. A side of 0 passes."""
        for name, side in (("width", width), ("height", height)):
            if side % self.size_multiple:
                valid_side = max(round(side / self.size_multiple), 1) * self.size_multiple
                raise ViperError(
                    f"{name} is {side}, but {self.name} takes multiples of {self.size_multiple}. Use {valid_side}."
                )

    def get_first_frame_indices(self, length: int) -> list[int]:
        """For each latent frame of a video of `length` frames, the index of the first frame that it encodes."""
        offsets = [index % (self.chunk_length or length) for index in range(length)]
        return [
            index for index, offset in enumerate(offsets) if not offset or not (offset - 1) % self.frames_per_latent
        ]


WAN = FrameGrid("Wan", frames_per_latent=4, fps=16.0)
WAN_5B = FrameGrid("Wan 5B", frames_per_latent=4, size_multiple=32)
LTX_2 = FrameGrid("LTX-2", frames_per_latent=8, size_multiple=64, default_area=1280 * 704, fps=25.0)
"""Core's workflows sample at half size and then upscale, so a side is a multiple of two latent cells."""
MINIMAX_H3 = FrameGrid("MiniMax H3", frames_per_latent=4, size_multiple=32, chunk_length=17)
HUNYUAN_VIDEO_15 = FrameGrid("HunyuanVideo 1.5", frames_per_latent=4)

FRAME_GRIDS = {grid.name: grid for grid in (WAN, WAN_5B, LTX_2, MINIMAX_H3, HUNYUAN_VIDEO_15)}
"""By name. Workflows store these names."""
