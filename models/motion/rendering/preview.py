"""The small animation of a guide that RetargetMotion shows."""

import cv2
import numpy as np
from PIL import Image

from ..config import ANIMATION
from .guide import Guide

OUTLINE_COLOR, OUTLINE_WIDTH = (255, 210, 0), 2


class GuidePreview(Image.Image):
    """A multi-frame image with the moving objects outlined. It draws a frame on `seek`, so only one is in memory."""

    def __init__(self, guide: Guide) -> None:
        super().__init__()
        self.n_frames, height, width = guide.masks.shape
        scale = min(ANIMATION.preview_size[0] / width, ANIMATION.preview_size[1] / height)
        self._guide, self._frame_index = guide, 0
        self._mode, self._size = "RGB", (max(1, round(width * scale)), max(1, round(height * scale)))
        self.seek(0)

    def seek(self, frame: int) -> None:
        if not 0 <= frame < self.n_frames:
            raise EOFError(f"The guide has {self.n_frames} frames, so it has no frame {frame}.")
        pixels = cv2.convertScaleAbs(cv2.resize(self._guide.frames[frame].numpy(), self.size), alpha=255)
        mask = cv2.resize(self._guide.masks[frame].numpy(), self.size) > 0.5
        contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(pixels, contours, -1, OUTLINE_COLOR, OUTLINE_WIDTH)
        self.im, self._frame_index = Image.fromarray(pixels).im, frame

    def tell(self) -> int:
        return self._frame_index
