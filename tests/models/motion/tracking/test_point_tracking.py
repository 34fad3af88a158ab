"""Dense points against a known warp."""

import numpy as np

from comfyui_viper.models.motion.tracking.point_tracking import compute_flow, track_points
from support.nonrigid import (
    BOTTOM,
    FPS,
    TOP,
    X,
    Y,
    compute_bend,
    draw_texture,
    make_track,
    render_sway,
    render_warps,
)


def track_clip(frames, masks):
    return track_points(frames, [region.contour for region in make_track(frames, masks).regions.values()])


def test_points_follow_a_bend_for_ten_cycles_without_drift():
    tracks = track_clip(*render_sway(121))
    points = tracks.positions[:, tracks.is_on_object]
    expected = np.repeat(points[:1], len(points), 0)
    expected[..., 0] += compute_bend(np.arange(len(points))[:, None] / FPS, points[0, :, 1])
    errors = np.median(np.linalg.norm(points - expected, axis=2), 1)
    assert 400 < points.shape[1] <= 1024
    assert errors.max() < 1 and errors[-12:].mean() < errors[1:13].mean() + 0.1


def test_points_return_after_the_object_collapses():
    def find_sources(time):
        return X, BOTTOM + (Y - BOTTOM) / (1 - 0.9 * np.sin(np.pi * min(time, 1)))

    tracks = track_clip(*render_warps(find_sources, 20))
    points = tracks.positions[:, tracks.is_on_object]
    assert np.ptp(np.quantile(points[7, :, 1], [0.05, 0.95])) < 0.2 * (BOTTOM - TOP)
    assert np.median(np.linalg.norm(points[-1] - points[0], axis=1)) < 1


def test_points_under_an_occluder_are_not_visible():
    frames, masks = render_warps(lambda _: (X, Y), 3)
    is_covered = np.hypot(X - 95, Y - 72) < 18
    frames[2, is_covered] = draw_texture(5, 0, 255)[is_covered]
    tracks = track_clip(frames, masks)
    distances = np.linalg.norm(tracks.positions[0] - (95, 72), axis=2)
    assert np.array_equal(tracks.visibility[1], tracks.is_on_object)
    assert tracks.visibility[2][distances < 12].mean() < 0.1
    assert tracks.visibility[2][tracks.is_on_object & (distances > 35)].mean() > 0.95


def test_thin_object_and_tiny_image_are_accepted():
    contour = np.array([(95, 5), (95.5, 5), (95.5, 140), (95, 140)])
    tracks = track_points([draw_texture(0, 0, 255)] * 2, [contour] * 2)
    assert tracks.is_on_object.any() and abs(tracks.positions[1] - tracks.positions[0]).max() < 3
    assert compute_flow(*np.zeros((2, 6, 9), np.uint8)).shape == (6, 9, 2)
