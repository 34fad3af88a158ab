"""Draws a fit's losses as a chart."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from .fit import FitResult

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 560, 260, 64, 36, 230
BACKGROUND_COLOR, TEXT_COLOR = "#222222", "#dddddd"
RAW_LOSS_COLOR, BASELINE_COLOR, FITTED_COLOR = "#3f5f7f", "#f0a050", "#70b8ff"


def draw_loss_chart(result: FitResult) -> Image.Image:
    """Plots the step losses and their moving average, beside the validation loss with and without the tokens."""
    losses = np.array(result.losses)
    smoothed = ndimage.uniform_filter1d(losses, max(1, len(losses) // 8))
    baseline, fitted = float(np.mean(result.evaluation.baseline)), float(np.mean(result.evaluation.fitted))
    max_loss, right = 1.15 * max(float(smoothed.max()), baseline, fitted, 1e-9), WIDTH - 150
    canvas = Image.new("RGB", (WIDTH, HEIGHT), BACKGROUND_COLOR)
    draw = ImageDraw.Draw(canvas)

    def convert_to_y(loss: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * min(loss / max_loss, 1)

    def draw_label(x: float, y: float, text: str, anchor: str = "mm") -> None:
        draw.text((x, y), text, TEXT_COLOR, anchor=anchor, font_size=15)

    for values, color, width in ((losses, RAW_LOSS_COLOR, 1), (smoothed, FITTED_COLOR, 3)):
        draw.line(
            list(zip(np.linspace(LEFT, right, len(values)), map(convert_to_y, values), strict=True)), color, width
        )
    for x, loss, color, name in (
        (right + 45, baseline, BASELINE_COLOR, "none"),
        (right + 105, fitted, FITTED_COLOR, "tokens"),
    ):
        draw.rectangle((x - 18, convert_to_y(loss), x + 18, BOTTOM), color)
        draw_label(x, BOTTOM + 14, name)
    draw.line([(LEFT, TOP), (LEFT, BOTTOM), (WIDTH - 16, BOTTOM)], TEXT_COLOR)
    draw_label(LEFT - 6, TOP, f"{max_loss:.3f}", "rm")
    draw_label(LEFT - 6, BOTTOM, "0", "rm")
    draw_label(right, BOTTOM + 14, f"step {len(losses)}", "rm")
    draw_label((LEFT + right) / 2, 16, "Loss while fitting")
    draw_label(right + 75, 16, "On unseen noise")
    return canvas
