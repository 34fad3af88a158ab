"""The demo's GIF: one row for each method, in which each reference is beside the video generated from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageOps
from torch import Tensor

from ..models.files import atomic_path
from . import simulator

PANEL_HEIGHT, GENERATED_WIDTH = simulator.HEIGHT * simulator.CLIP_SCALE, simulator.WIDTH * simulator.CLIP_SCALE
PAIR_WIDTH, ROW_HEIGHT = PANEL_HEIGHT + GENERATED_WIDTH + 24, PANEL_HEIGHT + 68

Scores = dict[str, dict[str, Any]]
"""For "restitution" and "gravity": the true and measured values, and their correlations."""


@dataclass(frozen=True, eq=False)
class ComparisonRow:
    title: str
    references: Sequence[Tensor]
    generated: Tensor
    scores: Scores


def write_gif(path: Path, rows: Sequence[ComparisonRow]) -> None:
    """Labels each reference with its true values, and each generated video with its measured ones."""
    frames = [
        Image.new("RGB", (len(rows[0].references) * PAIR_WIDTH, len(rows) * ROW_HEIGHT), "white")
        for _ in simulator.TIMES
    ]
    for frame_index, frame in enumerate(frames):
        for row_index, row in enumerate(rows):
            _draw_row(frame, row_index * ROW_HEIGHT, row, frame_index)
    with atomic_path(path) as temporary_path:
        durations = [1000 // simulator.FPS] * (len(frames) - 1) + [700]
        frames[0].save(temporary_path, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)


def _draw_row(frame: Image.Image, top: int, row: ComparisonRow, frame_index: int) -> None:
    draw = ImageDraw.Draw(frame)
    draw.text((12, top + 2), row.title, "black", font_size=13)
    for pair_index, reference in enumerate(row.references):
        left = pair_index * PAIR_WIDTH + 10
        for video, width, key in (
            (reference, PANEL_HEIGHT, "true"),
            (row.generated[pair_index], GENERATED_WIDTH, "generated"),
        ):
            frame.paste(
                ImageOps.pad(Image.fromarray(video[frame_index].numpy()), (width, PANEL_HEIGHT)), (left, top + 34)
            )
            draw.text((left + 2, top + 19), "reference" if key == "true" else key, "black")
            restitution, gravity = (row.scores[name][key][pair_index] for name in ("restitution", "gravity"))
            draw.text((left + 2, top + PANEL_HEIGHT + 38), f"bounce {restitution:.2f}\ngravity {gravity:.1f}", "black")
            left += width + 4
