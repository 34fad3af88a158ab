"""Synthetic images and masks for the Scene stage's tests."""

import numpy as np

HEIGHT, WIDTH, FLOOR_Y = 480, 720, 360
WALL_COLOR, FLOOR_COLOR, RED, BLUE = (150, 180, 200), (190, 150, 100), (200, 30, 30), (20, 20, 160)


def draw_room():
    image = np.full((HEIGHT, WIDTH, 3), WALL_COLOR, np.uint8)
    image[FLOOR_Y:] = FLOOR_COLOR
    return image


def make_ellipse(x, y, radius_x, radius_y=None, shape=(HEIGHT, WIDTH)):
    rows, columns = np.indices(shape) + 0.5
    return np.hypot((columns - x) / radius_x, (rows - y) / (radius_y or radius_x)) < 1


def make_rectangle(left, top, right, bottom, shape=(HEIGHT, WIDTH)):
    mask = np.zeros(shape, bool)
    mask[top:bottom, left:right] = True
    return mask


def make_rounded_corners(radius, shape=(HEIGHT, WIDTH)):
    """The pixels that a corner radius makes transparent."""
    rows, columns = np.indices(shape) + 0.5
    excess_y, excess_x = (
        np.maximum(np.abs(axis - side / 2) - side / 2 + radius, 0)
        for axis, side in zip((rows, columns), shape, strict=True)
    )
    return np.hypot(excess_x, excess_y) > radius


def draw_shadow(image, mask):
    image[mask] = image[mask] * 0.55
