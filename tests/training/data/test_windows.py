"""The training windows that a run selects from its clips."""

import shutil
from collections import Counter

import numpy as np

from support.clips import render_ball_frame, write_bouncing_ball, write_clip
from support.training import prepare_test_run


def render_drop_frames(hold_seconds, seconds):
    return [render_ball_frame(max(0, index / 24 - hold_seconds)) for index in range(round(24 * seconds))]


def test_window_starts_at_action_and_ends_at_scene_cut(tmp_path, write_test_config, grouped_clips):
    clips = shutil.copytree(grouped_clips, tmp_path / "clips")
    other = [np.ascontiguousarray(255 - frame[:, ::-1]) for frame in render_drop_frames(0, 0.5)]
    for name, frames in {
        "late": render_drop_frames(4, 7),
        "cut": render_drop_frames(0, 1.25) + other,
        "titled": [np.zeros_like(other[0])] * 20 + render_drop_frames(0, 2.5),
    }.items():
        write_clip(clips / f"{name}.mp4", frames).with_suffix(".txt").write_text("A ball")
    windows = prepare_test_run(write_test_config(tmp_path, data={"path": clips, "frames": 33})).cache.windows
    late, cut, titled = (windows[clips / f"{name}.mp4"] for name in ("late", "cut", "titled"))
    assert 3.4 < late.span[0] <= 4
    assert len(late.frame_indices) == 33
    assert cut.frame_indices[0] == 0
    assert len(cut.frame_indices) == 17
    assert cut.frame_indices[-1] < 30
    assert 20 <= titled.frame_indices[0] <= 26
    assert len(titled.frame_indices) == 33
    assert titled.read_frames(clips / "titled.mp4").flatten(1).float().std(1).min() > 5


def test_large_share_limits_fraction_of_large_windows(tmp_path, write_test_config, grouped_clips):
    clips = shutil.copytree(grouped_clips, tmp_path / "clips")
    for gravity in (9, 12):
        write_bouncing_ball(clips / f"{gravity}.mp4", seconds=0.7, size=(96, 128), gravity=gravity).with_suffix(
            ".txt"
        ).write_text("A")
    data = {"path": clips, "frames": 9, "large_share": 0.125, "small_frames": 5, "small_pixels": 32 * 64}
    windows = prepare_test_run(write_test_config(tmp_path, data=data)).cache.windows.values()
    shape_counts = Counter((len(window.frame_indices), window.size[0] * window.size[1] > 32 * 64) for window in windows)
    assert shape_counts == {(9, True): 1, (5, False): 7}
