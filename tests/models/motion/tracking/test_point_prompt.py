"""Clicks and time ranges, with the real SAM weights."""

import numpy as np
import pytest

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.motion.tracking.point_prompt import Click, PointPrompt
from comfyui_viper.models.motion.tracking.tracker import find_candidates, track_candidates
from comfyui_viper.models.progress import no_op_progress
from support.motions import make_block_texture, make_disc_mask, make_video_reader

HEIGHT, WIDTH, FPS, FRAME_COUNT = 144, 192, 15, 12
STEPS = np.arange(FRAME_COUNT)
PATHS = {
    "fast": 30 + 2 * STEPS + 1j * (15 + 0.9 * STEPS**2),
    "slow": 170 - 4 * STEPS + 30j,
    "static": 150 + 0 * STEPS + 110j,
}


def create_clip():
    frames = np.stack([make_block_texture(HEIGHT, WIDTH) // 4 + 170] * FRAME_COUNT)
    for path, colour in zip(PATHS.values(), [(200, 30, 30), (20, 120, 20), (30, 30, 160)], strict=True):
        for frame, centre in zip(frames, path, strict=True):
            frame[make_disc_mask(HEIGHT, WIDTH, centre, 8)] = colour
    return make_video_reader(frames, FPS)


def create_click(name, is_included=True, frame_index=3):
    centre = PATHS[name][frame_index]
    return Click(frame_index / FPS, centre.real / WIDTH, centre.imag / HEIGHT, is_included)


def track_objects(sam, reader, points):
    candidates = find_candidates(reader, None, points, no_op_progress)
    return track_candidates(sam, candidates, reader, points, no_op_progress)


def identify_track(track):
    frame_index, region = next(iter(track.regions.items()))
    return next(name for name, path in PATHS.items() if abs(region.centroid @ [1, 1j] - path[frame_index]) < 3)


@pytest.mark.parametrize(
    ("clicks", "expected"),
    [
        ([create_click("slow")], ["slow"]),
        ([create_click("slow"), create_click("slow", frame_index=8), create_click("static")], ["slow", "static"]),
        ([create_click("fast", is_included=False)], ["slow"]),
        ([create_click("slow", is_included=False)], ["fast"]),
    ],
)
def test_clicks_select_the_objects(sam, clicks, expected):
    tracks, _ = track_objects(sam, create_clip(), points=PointPrompt(tuple(clicks)))
    assert [identify_track(track) for track in tracks] == expected


def test_a_time_range_limits_the_tracked_frames(sam):
    tracks, _ = track_objects(sam, create_clip(), points=PointPrompt((create_click("slow"),), span=(2 / FPS, 8 / FPS)))
    assert tracks[0].shot.times == pytest.approx(np.arange(2, 9) / FPS)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (PointPrompt((create_click("static"),)), r"Nothing travels under the click at 0\.20 s"),
        (PointPrompt((create_click("slow"), create_click("slow", is_included=False))), "is excluded by a click"),
        (PointPrompt((create_click("slow"),) * 9), "at most 8"),
        (PointPrompt(span=(5.0, 6.0)), "must lie within the clip"),
    ],
)
def test_points_that_select_no_motion_are_refused(sam, points, message):
    with pytest.raises(ViperError, match=message):
        track_objects(sam, create_clip(), points=points)
