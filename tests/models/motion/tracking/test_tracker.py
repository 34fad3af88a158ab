"""Whole clips, with the real SAM weights."""

import numpy as np
import pytest
import torch

from comfyui_viper.demo.handheld_renderer import render_handheld_clip
from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.motion.comparison import rank_videos
from comfyui_viper.models.motion.errors import NoMotionError
from comfyui_viper.models.motion.measurement import track_motion
from comfyui_viper.models.motion.sam import load_sam
from comfyui_viper.models.video import FileVideoReader
from support.motions import make_block_texture, make_disc_mask, make_video_reader, render_ball_frames

SHAPE = 144, 192


def get_centres(motion, index=0):
    return motion.objects[index].centres @ [1, 1j]


@pytest.mark.parametrize(("seed", "soft"), [(1, False), (2, False), (4, True)])
def test_a_filmed_bounce_is_measured(sam, tmp_path, seed, soft):
    clip = render_handheld_clip(tmp_path / "clip.mp4", 0.65, 0.5, seed, soft)
    motion = track_motion(sam, FileVideoReader(clip.path))
    assert motion.restitution == pytest.approx(0.65, abs=0.04)
    assert motion.contacts[:2] == pytest.approx(clip.contacts[:2], abs=1 / clip.fps)
    assert (
        abs(get_centres(motion) - clip.centroids[(motion.times * clip.fps).round().astype(int)]).max()
        < clip.diameter / 4
    )
    assert bool(motion.dynamics.squash) == soft


def create_two_object_clip():
    frames, path = render_ball_frames(), 170 - 5 * np.arange(24) + 18j
    masks = np.stack([make_disc_mask(*SHAPE, centre, 8) for centre in path])
    frames[masks] = 20, 120, 20
    return make_video_reader(frames), path, torch.from_numpy(masks).float()


@pytest.mark.parametrize("kind", ["none", "rough", "each frame"])
def test_a_mask_says_which_object(sam, kind):
    clip, path, masks = create_two_object_clip()
    rough = torch.from_numpy(make_disc_mask(72, 96, 84 + 8j, 2)).float()[None]
    motion = track_motion(sam, clip, {"none": None, "rough": rough, "each frame": masks}[kind])
    if kind == "none":
        assert motion.restitution == pytest.approx(0.75, abs=0.04)
    else:
        assert motion.restitution is None and np.nanmedian(abs(get_centres(motion) - path)) < 2


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (torch.ones(5, *SHAPE), "one for each frame"),
        (torch.ones(1, 64, 64), "in the clip's shape"),
        (torch.zeros(1, *SHAPE), "is empty"),
        (torch.from_numpy(make_disc_mask(*SHAPE, 180 + 100j, 4)).float(), "Nothing travels under the mask"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(sam, mask, message):
    with pytest.raises(ViperError, match=message):
        track_motion(sam, make_video_reader(render_ball_frames()), mask)


def test_an_event_in_a_long_clip_keeps_its_time(sam):
    frames = render_ball_frames()
    motion = track_motion(sam, make_video_reader(np.concatenate([frames[:1]] * 300 + [frames] + [frames[-1:]] * 200)))
    assert motion.start == pytest.approx(20, abs=0.07) and motion.contacts[0] == pytest.approx(20.577, abs=0.03)


def test_no_track_crosses_a_cut(sam):
    first = render_ball_frames()
    second = render_ball_frames(0.5)[..., ::-1] // 2
    motion = track_motion(sam, make_video_reader(np.concatenate([first, second])))
    assert motion.times[-1] < 1.6 and "2 shots" in motion.format_summary()


def test_a_still_clip_names_the_route_that_suits(sam):
    grain = np.random.default_rng(0).integers(0, 6, (20, *SHAPE, 3), dtype=np.uint8)
    with pytest.raises(NoMotionError, match=r"Nothing travels.*DescribePhysics"):
        track_motion(sam, make_video_reader(make_block_texture(*SHAPE) + grain))


def test_a_splash_names_the_route_that_suits(sam):
    frames, speeds = np.full((26, 288, 384, 3), 220, np.uint8), 13 * np.exp(-1j * np.linspace(0.3, 2.8, 9))
    for step, frame in enumerate(frames):
        drops = [(192 + 1j * (30 + 1.5 * step**2), 14)]
        if (after := step - 12) > 0:
            drops = [(192 + 250j + speed * (after + 0.5) + 0.8j * after**2, 3.5) for speed in speeds]
        for drop in drops:
            frame[make_disc_mask(288, 384, *drop)] = 30, 60, 200
    with pytest.raises(NoMotionError, match=r"splash.*DescribePhysics"):
        track_motion(sam, make_video_reader(frames, 24))


def test_an_object_that_vanishes_is_said_to_be_lost(sam):
    frames = render_ball_frames(2.4)
    frames[19:] = frames[0, :, -1:]
    motion = track_motion(sam, make_video_reader(frames))
    assert (
        motion.end < 1.3
        and "lost at 1.20 s" in motion.format_summary()
        and "DescribePhysics" in motion.format_summary()
    )


def test_the_closest_video_is_found_whatever_its_size_and_appearance(sam):
    reference = track_motion(sam, make_video_reader(render_ball_frames()))
    appearance = {"size": (200, 160), "colour": (20, 40, 160), "fps": 12}
    videos = [
        render_ball_frames(restitution=0.5, **appearance),
        render_ball_frames(**appearance)[:, :, ::-1],
        render_ball_frames(**appearance)[:1].repeat(9, 0),
    ]
    ranking = rank_videos(sam, reference, [make_video_reader(video, 12) for video in videos])
    assert ranking.closest_index == 1 and ranking.scores[1] > 0.9 > ranking.scores[0] > ranking.scores[2] == 0
    untracked = rank_videos(sam, reference, [make_video_reader(videos[2])] * 2)
    assert untracked.scores == [0, 0] and untracked.format_summary().startswith("No video follows the reference")


@pytest.mark.parametrize("event", ["crossing", "collision"])
def test_two_identical_balls_keep_their_identities(sam, event):
    steps = np.arange(24)
    paths = [20 + 6.5 * steps + 70j, 172 - 6 * steps + 74j]
    if event == "collision":
        paths = [20 + 7 * steps.clip(max=10) + 70j, 106 + 5.5 * (steps - 10).clip(min=0) + 70j]
    frames = np.stack([make_block_texture(*SHAPE) // 4 + 170] * len(steps))
    for frame, *centres in zip(frames, *paths, strict=True):
        for centre in centres:
            frame[make_disc_mask(*SHAPE, centre, 8)] = 200, 30, 30
    motion = track_motion(sam, make_video_reader(frames))
    assert motion.kind == ("collision" if event == "collision" else "surface")
    assert len(motion.objects) == 2
    for path in paths:
        errors = min((abs(get_centres(motion, index) - path) for index in range(2)), key=np.nanmean)
        assert np.nanmax(errors) < 8 and np.isfinite(errors[[0, -1]]).all()


def test_eight_objects_are_tracked(sam):
    steps, rng = np.arange(10), np.random.default_rng(0)
    centres = [60 + 120 * (index % 4) + (65 + 130 * (index // 4)) * 1j for index in range(8)]
    paths = [centre + 6 * (steps - 5) * np.exp(0.75j * index) for index, centre in enumerate(centres)]
    frames = np.stack([make_block_texture(270, 480) // 8 + 200] * len(steps))
    for path in paths:
        colour = rng.integers(0, 100, 3)
        for frame, centre in zip(frames, path, strict=True):
            frame[make_disc_mask(270, 480, centre, 9)] = colour
    motion = track_motion(sam, make_video_reader(frames))
    assert len(motion.objects) == 8
    for path in paths:
        assert min(abs(get_centres(motion, index) - path).max() for index in range(8)) < 2


def test_an_object_is_found_again_after_an_occlusion(sam):
    path = 15 + 5.5 * np.arange(30) + 70j
    frames = np.stack([make_block_texture(*SHAPE) // 4 + 170] * len(path))
    for frame, centre in zip(frames, path, strict=True):
        frame[make_disc_mask(*SHAPE, centre, 8)] = 200, 30, 30
    frames[:, :, 70:120] = 40, 60, 90
    motion = track_motion(sam, make_video_reader(frames))
    assert (motion.kind, len(motion.objects)) == ("surface", 1)
    assert abs(get_centres(motion) - path)[[0, -1]].max() < 2


def test_a_shadow_and_a_hand_are_not_objects(sam):
    frames, steps = np.stack([make_block_texture(*SHAPE) // 8 + 200] * 20), np.arange(20)
    path = 50 + 6 * steps + 1j * (30 + 0.7 * (steps - 8) ** 2)
    for step, (frame, centre) in enumerate(zip(frames, path, strict=True)):
        frame[make_disc_mask(*SHAPE, centre - 18 + 22j, 10)] //= 2
        frame[make_disc_mask(*SHAPE, centre, 8)] = 230, 150, 60
        frame[110 - 3 * step : 122 - 3 * step, :20] = 200, 140, 110
    motion = track_motion(sam, make_video_reader(frames))
    assert len(motion.objects) == 1
    assert np.nanmax(abs(get_centres(motion) - path)) < 2


@pytest.mark.parametrize("defect", ["fade-in", "caption", "flicker"])
def test_an_edited_drop_gives_the_same_figures(sam, defect):
    frames = render_ball_frames(2.6, restitution=0.68)
    frames = np.concatenate([frames[:1]] * 5 + [frames])
    if defect == "flicker":
        frames = np.concatenate([frames[:1]] * 100 + [frames] + [frames[-1:]] * 70)
    times = np.arange(len(frames)) / 15
    gains = {"fade-in": times.clip(max=1), "flicker": 1 + 0.05 * np.sin(2 * np.pi * 10 * times)}.get(
        defect, 1 + 0 * times
    )
    frames = (frames * gains[:, None, None, None]).clip(max=255).astype(np.uint8)
    if defect == "caption":
        frames[:, 116:136, 30:170] = np.where(np.arange(140) % 7 < 3, 255, 0)[:, None]
    motion = track_motion(sam, make_video_reader(frames))
    assert motion.restitution == pytest.approx(0.68, abs=0.03)
    assert np.diff(motion.contacts[:3]) == pytest.approx([0.785, 0.534], abs=0.04)


def test_a_long_bounce_in_slow_motion_is_tracked_whole(sam):
    motion = track_motion(sam, make_video_reader(render_ball_frames(3.0, 120, restitution=0.68), 15))
    assert motion.restitution == pytest.approx(0.68, abs=0.02)
    assert motion.contacts[:4] == pytest.approx(8 * np.array([0.577, 1.362, 1.896, 2.259]), abs=0.15)


def test_sam_runs_on_a_second_device(sam_directory, strict_device):
    clip = make_video_reader(render_ball_frames(0.9, 10), 10)
    expected, actual = (track_motion(load_sam(sam_directory, device), clip) for device in (None, strict_device))
    assert actual.objects[0].centres == pytest.approx(expected.objects[0].centres, abs=0.1)
