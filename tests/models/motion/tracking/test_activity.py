"""Finding a short event in a long clip, and reading it."""

import numpy as np
import pytest

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.motion.tracking.activity import detect_active_segment, sample_active_segment
from comfyui_viper.models.motion.tracking.camera import estimate_camera_motion
from comfyui_viper.models.motion.tracking.shots import read_shots
from comfyui_viper.models.progress import no_op_progress
from comfyui_viper.models.video import FileVideoReader
from comfyui_viper.models.video.frame_conversion import get_original_size
from support.clips import write_clip
from support.motions import make_block_texture, make_disc_mask, make_video_reader, render_ball_frames

pytestmark = pytest.mark.slow  # the clips are long
FPS = 10


def generate_minute(event=41.0, shake=0, fan=False, cut=None, flicker=0.0):
    """A ball crosses a room for one second."""
    random = np.random.default_rng(0)
    for time in np.arange(60 * FPS) / FPS:
        background = make_block_texture(140, 220, seed=int(cut is not None and time >= cut))
        if event <= time < event + 1:
            background[make_disc_mask(140, 220, 40 + 140 * (time - event) + 60j, 7)] = 255, 0, 0
        if fan:
            background[make_disc_mask(140, 220, 180 + 105j + 9 * np.exp(7j * time), 5)] = 0
        background = (background * (1 + flicker * np.sin(2.6 * FPS * time))).clip(max=255).astype(np.uint8)
        top, left = 10 + random.integers(-shake, shake + 1, 2)
        yield background[top : top + 120, left : left + 200]


@pytest.mark.parametrize("disturbance", [{}, {"shake": 4}, {"fan": True}, {"cut": 20}, {"flicker": 0.1}], ids=str)
def test_one_second_in_a_minute_is_read(tmp_path, disturbance):
    clip = FileVideoReader(write_clip(tmp_path / "minute.mp4", generate_minute(**disturbance), fps=FPS))
    read = sample_active_segment(clip, 16, get_original_size)
    assert 40 < read.start <= 41 and 41.9 <= read.start + read.times[-1] < 43 and read.times[0] == 0
    assert (read.frames[..., 0].int() - read.frames[..., 1]).amax((1, 2)).gt(200).sum() >= 7


def test_the_action_stops_at_a_cut():
    assert detect_active_segment(make_video_reader(np.stack(list(generate_minute(cut=41.7))), FPS)).span[1] < 41.7


@pytest.mark.parametrize(
    "frames", [np.stack(list(generate_minute(event=99))), np.concatenate([render_ball_frames()] * 20)]
)
def test_a_still_or_a_busy_clip_is_read_evenly(frames):
    clip = make_video_reader(frames, FPS)
    assert sample_active_segment(clip, 16, get_original_size).times == clip.sample_uniform(16, get_original_size).times


def test_a_region_chooses_between_events():
    frames = np.stack(list(generate_minute()))
    frames[100:103, 100:112, 20:32] = 0
    region = np.zeros((120, 200), bool)
    region[95:, :50] = True
    assert (
        detect_active_segment(make_video_reader(frames, FPS)).span[0]
        > 40
        > 11
        > detect_active_segment(make_video_reader(frames, FPS), region=region).span[1]
    )


def test_a_span_from_another_clip_is_refused():
    with pytest.raises(ViperError, match="Track the same video"):
        sample_active_segment(make_video_reader(render_ball_frames()), 8, get_original_size, known_span=(3.0, 5.0))


def test_the_camera_is_followed_through_a_shake_and_a_pan():
    background, steps = make_block_texture(200, 400), np.arange(40)
    shifts = 4 * steps + 1j * np.round(20 + 6 * np.sin(steps))
    views = [background[int(s.imag) :, int(s.real) :][:108, :192].copy() for s in shifts]
    for step, view in enumerate(views):
        view[make_disc_mask(108, 192, 96 + 2j * step + 10j, 9)] = 255
    translations = estimate_camera_motion(views).transforms[:, :2, 2] @ [1, 1j]
    assert abs(translations + shifts - shifts[0]).max() < 0.5


def test_an_object_on_a_blank_wall_is_not_taken_for_the_camera():
    assert estimate_camera_motion(render_ball_frames(fps=60)).max_shift == 0


@pytest.mark.parametrize("step", [9j, 4 + 0j], ids=["falling", "rolling"])
def test_nor_is_one_in_close_up_above_a_floor(step):
    frames = np.full((10, 160, 120, 3), 60, np.uint8)
    frames[:, 150:] = 110
    for index, frame in enumerate(frames):
        frame[make_disc_mask(160, 120, 40 + 30j + step * index, 25)] = 230
    assert estimate_camera_motion(frames).max_shift == 0


def test_repeated_frames_are_dropped_and_the_rest_retimed():
    frames = np.stack([255 * make_disc_mask(60, 400, 10 + 9 * step + 30j, 8) for step in range(40)]).astype(np.uint8)
    shown = np.arange(50) * 4 // 5
    (shot,) = read_shots(make_video_reader(frames[shown, ..., None], 30), (0, 2), no_op_progress)
    assert len(shot.frames) in (40, 41) and np.diff(shot.capture_times)[5:-5] == pytest.approx(1 / 24, rel=0.06)
