"""Draws what was measured: paths, a mesh or a matte on a frame, above a chart over time."""

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from ..analysis.deformation import Deformation
from ..analysis.fluid import Fluid
from ..motion import Motion

WIDTH, FRAME_HEIGHT, CHART_HEIGHT, MARGIN, FONT_SIZE = 640, 400, 190, 26, 17
BACKGROUND_COLOUR, TEXT_COLOUR, CONTACT_COLOUR, MODEL_COLOUR = "#202020", "#dcdcdc", "#00dcff", "white"
LINE_COLOUR = "#ffd500"
SERIES_TITLES = {"deformation": "main mode of the shape", "fluid": "area"}


def draw_motion(motion: Motion) -> Image.Image:
    frame = Image.fromarray(motion.preview_frame)
    scale = min(WIDTH / frame.width, FRAME_HEIGHT / frame.height)
    frame = frame.resize((round(frame.width * scale), round(frame.height * scale)), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(frame)
    for index, path in enumerate(motion.preview_paths if motion.is_rigid else ()):
        _draw_path(draw, motion, index, path * scale)
    for line in motion.preview_lines:
        draw.line((line * scale).ravel().tolist(), LINE_COLOUR)
    if isinstance(motion.dynamics, Fluid):
        _draw_marker(draw, *np.multiply(motion.dynamics.parameters.origin, frame.size))
    canvas = Image.new("RGB", (WIDTH, frame.height + CHART_HEIGHT), BACKGROUND_COLOUR)
    canvas.paste(frame, ((WIDTH - frame.width) // 2, 0))
    canvas.paste(_draw_chart(motion), (0, frame.height))
    return canvas


def _draw_chart(motion: Motion) -> Image.Image:
    chart, dynamics = Image.new("RGB", (WIDTH, CHART_HEIGHT), BACKGROUND_COLOUR), motion.dynamics
    draw, baseline = ImageDraw.Draw(chart), CHART_HEIGHT - MARGIN
    draw.line([(MARGIN, baseline), (WIDTH - MARGIN, baseline)], TEXT_COLOUR)
    if isinstance(dynamics, Deformation | Fluid):
        times, values = dynamics.extract_time_series()
        heights = (values - values.min()) / max(np.ptp(values), 1e-6)
        draw.line(_convert_to_pixels(times / times[-1], heights).ravel().tolist(), LINE_COLOUR, 3, "curve")
        title = f"{SERIES_TITLES[dynamics.kind]} over time"
    else:
        title = _plot_paths(draw, motion)
    title = f"{dynamics.kind.capitalize()}: {title}"
    draw.text((WIDTH - MARGIN, 6), title, TEXT_COLOUR, anchor="ra", font_size=FONT_SIZE)
    for x, time, anchor in ((MARGIN, motion.start, "la"), (WIDTH - MARGIN, motion.end, "ra")):
        draw.text((x, baseline + 4), f"{time + motion.offset:.2f} s", TEXT_COLOUR, anchor=anchor, font_size=FONT_SIZE)
    return chart


def _plot_paths(draw: ImageDraw.ImageDraw, motion: Motion) -> str:
    """Plots the coordinate along which the main object moves most, and the fitted model. Returns the title."""
    dynamics, objects = motion.dynamics, motion.analysis.objects
    moving = [samples.positions[_select_event(motion, index)] for index, samples in enumerate(objects)]
    width, height = np.ptp(moving[0], axis=0)
    axis = int(height > width or dynamics.kind == "ballistic")
    values = np.concatenate(moving)[:, axis]
    extent = max(np.ptp(values), 1e-6)

    def to_pixels(times: np.ndarray, positions: np.ndarray) -> np.ndarray:
        heights = (values.max() - positions[:, axis] if axis else positions[:, axis] - values.min()) / extent
        return _convert_to_pixels((times - dynamics.start) / (dynamics.end - dynamics.start), heights)

    for index, samples in enumerate(objects):
        _draw_path(draw, motion, index, to_pixels(samples.times, samples.positions))
    for index, fitted in dynamics.fitted_positions.items():
        points = to_pixels(objects[index].times, fitted)[_select_event(motion, index)]
        draw.line(points[np.isfinite(points[:, 1])].ravel().tolist(), MODEL_COLOUR)
    return f"{('x', 'height')[axis]} over time, {extent:.1f} diameters"


def _convert_to_pixels(x: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Returns positions [count, 2] on the chart, for fractions of its two axes."""
    return np.stack(
        [MARGIN + x * (WIDTH - 2 * MARGIN), CHART_HEIGHT - MARGIN - heights * (CHART_HEIGHT - 2.4 * MARGIN)], 1
    )


def _select_event(motion: Motion, index: int) -> np.ndarray:
    """Returns whether each sample of that object is within half a frame of the motion's span."""
    samples = motion.analysis.objects[index]
    margin = samples.frame_interval / 2
    return (samples.times >= motion.dynamics.start - margin) & (samples.times <= motion.dynamics.end + margin)


def _draw_path(draw: ImageDraw.ImageDraw, motion: Motion, index: int, points: np.ndarray) -> None:
    """`points` are [samples, 2], one for each sample of the object with that `index`."""
    line = points[_select_event(motion, index)].ravel().tolist()
    draw.line(line, "black", 5, "curve")
    draw.line(line, ImageColor.getrgb(f"hsv({(50 + 265 * index) % 360}, 100%, 100%)"), 3, "curve")
    for time in () if index else motion.dynamics.contacts:
        x, y = (float(np.interp(time, motion.analysis.objects[0].times, values)) for values in points.T)
        _draw_marker(draw, x, y)


def _draw_marker(draw: ImageDraw.ImageDraw, x: float, y: float) -> None:
    draw.ellipse((x - 5, y - 5, x + 5, y + 5), CONTACT_COLOUR, "black")
