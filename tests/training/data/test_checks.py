import shutil

import av
import numpy as np
import pytest

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.wan.diffusers.checkpoint_reader import CheckpointReader
from support.clips import render_ball_frame, write_bouncing_ball, write_clip
from support.training import run_training


def run_checks(write_test_config, clips, **changes):
    run_training(write_test_config(clips.parent, data={"path": clips}, **changes), check_only=True)


@pytest.fixture
def clips(tmp_path, grouped_clips):
    return shutil.copytree(grouped_clips, tmp_path / "clips")


def test_all_errors_are_reported_before_any_weights_load(tmp_path, write_test_config, clips, monkeypatch):
    monkeypatch.setattr(CheckpointReader, "load_into", lambda *_: pytest.fail("a model was loaded"))
    (clips / "group0" / "0.mp4").write_bytes((clips / "group0" / "0.mp4").read_bytes()[:900])
    (clips / "group0" / "1.txt").write_bytes("café".encode("cp1252"))
    write_bouncing_ball(clips / "brief.mp4", seconds=0.15)
    with pytest.raises(ViperError) as raised:
        run_training(write_test_config(tmp_path, data={"path": clips}, adapter={"mllm": "nowhere"}))
    for expected in ("4 errors", "0.mp4", "1.txt", "brief.mp4 is shorter", "nowhere"):
        assert expected in str(raised.value)


@pytest.mark.parametrize("keyframe_interval", [6, 250])
def test_clip_with_a_corrupt_packet_is_reported(write_test_config, clips, keyframe_interval):
    clip = write_bouncing_ball(clips / "corrupt.mp4", seconds=3, options={"g": str(keyframe_interval)})
    with av.open(clip) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux() if packet.size][37]
    data = bytearray(clip.read_bytes())
    data[start + 8 : start + size] = bytes([255]) * (size - 8)
    clip.write_bytes(data)
    with pytest.raises(ViperError, match=r"corrupt.mp4 is truncated or damaged"):
        run_checks(write_test_config, clips)


@pytest.mark.parametrize(
    ("copy", "message"), [("group1/copy.mp4", "in two groups.*group0.*copy.mp4"), ("group0/copy.mp4", "own reference")]
)
def test_duplicate_clip_is_reported(write_test_config, clips, copy, message):
    shutil.copy(clips / "group0" / "0.mp4", clips / copy)
    with pytest.raises(ViperError, match=message):
        run_checks(write_test_config, clips)


def test_static_clip_is_reported_and_a_small_moving_object_is_not(write_test_config, clips):
    noise = np.random.default_rng(0).normal(0, 2, (24, 96, 128, 3))
    write_clip(clips / "still.mp4", (render_ball_frame(0) + noise).clip(0, 255).astype(np.uint8))
    small_object_frames = np.full((12, 720, 1280, 3), 200, np.uint8)
    for index, frame in enumerate(small_object_frames):
        frame[100 + 2 * index : 112 + 2 * index, 600:612] = 60
    write_clip(clips / "speck.mp4", small_object_frames)
    with pytest.raises(ViperError, match=r"^Nothing moves in .*still.mp4, so"):
        run_checks(write_test_config, clips)


def test_settings_over_the_token_limit_are_reported(write_test_config, clips):
    write_bouncing_ball(clips / "large.mp4", seconds=10, size=(768, 768))
    run_checks(write_test_config, clips, adapter={"frames": 216, "max_pixels": 512 * 512})
    with pytest.raises(ViperError, match=r"make 6\d,\d+ tokens, and tiny is limited to 65,536"):
        run_checks(write_test_config, clips, adapter={"frames": 232, "max_pixels": 768 * 768})


def test_transfer_requires_two_groups(tmp_path, write_test_config, grouped_clips):
    shutil.copytree(grouped_clips / "group0", tmp_path / "clips" / "videos")
    with pytest.raises(ViperError, match=r"\[transfer\] needs at least two groups"):
        run_training(write_test_config(tmp_path, data={"path": tmp_path / "clips"}))
