"""The animation that RetargetMotion plays: the reference beside the guide. One file keeps the two in step."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ...models.motion.motion import Motion
from ...models.motion.rendering.guide import Guide
from ...models.motion.rendering.preview import GuidePreview
from ...models.motion.retargeting import GuideSettings
from .clip_frames import ClipFrames
from .previews import create_image_preview

GAP_PIXELS = 4


def create_guide_player(motion: Motion, guide: Guide, settings: GuideSettings) -> dict[str, list[Any]]:
    """Returns UI outputs. `guide` has the form of a file that App mode and the queue can show."""
    elapsed_times = guide.start_time + np.arange(len(guide.frames)) / settings.fps * settings.speed
    clip_times = np.array([motion.to_clip_time(motion.dynamics.start + time) for time in elapsed_times])
    preview: Image.Image = GuidePreview(guide)
    if reference_paths := ClipFrames(motion.clip_hash).find_paths(clip_times):
        preview = _SideBySideAnimation(reference_paths, preview)
    ui = create_image_preview([preview], settings.fps)
    return {**ui, "guide": [{"filename": ui["picture"][0], "subfolder": "", "type": "temp"}]}


class _SideBySideAnimation(Image.Image):
    """A multi-frame image that draws a frame on `seek`, so that only one is in memory."""

    def __init__(self, reference_paths: Sequence[Path], guide: Image.Image) -> None:
        super().__init__()
        self._reference_paths, self._guide, self.n_frames = reference_paths, guide, len(reference_paths)
        self.seek(0)

    def seek(self, frame: int) -> None:
        self._guide.seek(frame)
        width, height = self._guide.size
        with Image.open(self._reference_paths[frame]) as file:
            reference = ImageOps.contain(file, (max(width, height), height), Image.Resampling.BILINEAR)
        canvas = Image.new("RGB", (reference.width + GAP_PIXELS + width, height))
        canvas.paste(reference, (0, (height - reference.height) // 2))
        canvas.paste(self._guide, (reference.width + GAP_PIXELS, 0))
        self.im, self._mode, self._size = canvas.im, canvas.mode, canvas.size

    def tell(self) -> int:
        return self._guide.tell()
