"""An unreadable video raises an error that names the file and the cause."""

import contextlib
import io
import random
import struct

import pytest
import torch
from PIL import Image

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.video import first_frame, probe, resample_clip, sample_clip, sample_frames
from comfyui_viper.models.video.frame_conversion import get_original_size
from support.clips import render_ball_frame, set_display_matrix, write_audio_only, write_bouncing_ball, write_clip

CONTAINER_OPTIONS = {
    "index-last.mp4": {},
    "index-first.mp4": {"muxer": {"movflags": "faststart"}},
    "fragmented.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "clip.mkv": {},
    "clip.webm": {"codec": "libvpx"},
    "clip.avi": {"codec": "mpeg4"},
    "clip.flv": {},
    "clip.gif": {"codec": "gif", "pixels": "rgb8"},
}


def assert_rejected(path, cause):
    for read in (
        probe,
        lambda p: sample_clip(p, 8, get_original_size),
        lambda p: resample_clip(p, 16, 5, get_original_size),
    ):
        with pytest.raises(ViperError, match=cause) as error:
            read(path)
        assert str(path) in str(error.value)


@pytest.mark.parametrize("name", CONTAINER_OPTIONS)
@pytest.mark.parametrize("kept_fraction", [0.05, 0.5, 0.9])
def test_truncated_file_is_rejected(tmp_path, name, kept_fraction):
    path = write_bouncing_ball(tmp_path / name, **CONTAINER_OPTIONS[name])
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * kept_fraction)])
    assert_rejected(path, "truncated")


@pytest.mark.parametrize("name", CONTAINER_OPTIONS)
def test_zero_filled_partial_download_is_rejected(tmp_path, name):
    path = write_bouncing_ball(tmp_path / name, seconds=6, **CONTAINER_OPTIONS[name])
    data = path.read_bytes()
    path.write_bytes(data[: len(data) * 2 // 3].ljust(len(data), b"\0"))
    assert_rejected(path, "truncated")


@pytest.mark.parametrize("name", CONTAINER_OPTIONS)
@pytest.mark.parametrize("extra", [b"a phone's own trailer", bytes(4096)], ids=["text", "padding"])
def test_trailing_data_is_ignored(tmp_path, name, extra):
    path = write_bouncing_ball(tmp_path / name, **CONTAINER_OPTIONS[name])
    extended = io.BytesIO(path.read_bytes() + extra)
    assert torch.equal(
        sample_clip(extended, 4, get_original_size).frames, sample_clip(path, 4, get_original_size).frames
    )


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "flv"])
def test_duration_ignores_a_longer_audio_stream(tmp_path, suffix):
    assert probe(write_bouncing_ball(tmp_path / f"a.{suffix}", audio=6)).duration == pytest.approx(2, abs=0.002)


@pytest.mark.parametrize("name", CONTAINER_OPTIONS)
def test_random_corruption_gives_frames_or_a_viper_error(tmp_path, name):
    data, rng = (
        write_bouncing_ball(tmp_path / name, seconds=0.5, **CONTAINER_OPTIONS[name]).read_bytes(),
        random.Random(name),
    )
    for _ in range(40):
        damaged = bytearray(data)
        for _ in range(rng.randint(1, 20)):
            damaged[rng.randrange(len(data))] = rng.randrange(256)
        with contextlib.suppress(ViperError):
            clip = sample_clip(io.BytesIO(damaged), 4, lambda *_: (16, 16))
            assert clip.frames.shape == (len(set(clip.times)), 16, 16, 3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.flv"])
@pytest.mark.parametrize("times", [[0, 2, 4, 6], [0, 0.04, 0.08, 5], [30, 30.04, 30.08]], ids=["slow", "held", "late"])
def test_variable_frame_rate_is_not_reported_as_truncation(tmp_path, name, times):
    path = write_clip(tmp_path / name, map(render_ball_frame, times), times=times, options={"bf": "0"})
    assert sample_clip(path, 8, get_original_size).times == pytest.approx(
        [time - times[0] for time in times], abs=0.002
    )


def test_missing_empty_and_non_video_files_are_rejected(tmp_path):
    assert_rejected(tmp_path / "gone.mp4", "no video file")
    assert_rejected(tmp_path, "no video file")
    for content, cause in ((b"", "empty"), (b"<!doctype html><title>404</title>" * 50, "not a video")):
        (tmp_path / "clip.mp4").write_bytes(content)
        assert_rejected(tmp_path / "clip.mp4", cause)


def test_audio_only_file_is_rejected(tmp_path):
    assert_rejected(write_audio_only(tmp_path / "sound.mp4"), "only audio")
    assert_rejected(write_audio_only(tmp_path / "song.m4a", cover=True), "only audio and cover art")


def test_single_frame_video_is_rejected(tmp_path):
    path = write_clip(tmp_path / "still.mp4", [render_ball_frame(0)])
    assert_rejected(path, "only one frame")
    assert first_frame(path).shape == (96, 128, 3)
    for suffix in ("png", "jpg", "gif", "webp", "avif"):
        Image.fromarray(render_ball_frame(0)).save(tmp_path / f"still.{suffix}")
        assert_rejected(tmp_path / f"still.{suffix}", "one frame")
    with pytest.raises(ViperError, match="only one frame"):
        sample_frames(torch.zeros(1, 8, 8, 3), 24, 8, get_original_size)


def test_encrypted_video_is_rejected(tmp_path):
    muxer = {"encryption_scheme": "cenc-aes-ctr", "encryption_key": "1" * 32, "encryption_kid": "2" * 32}
    assert_rejected(write_bouncing_ball(tmp_path / "a.mp4", muxer=muxer), "encrypted")


def test_oversized_frames_are_rejected(tmp_path):
    path = write_bouncing_ball(tmp_path / "a.avi", codec="rawvideo", seconds=0.2)
    path.write_bytes(path.read_bytes().replace(struct.pack("<2I", 128, 96), struct.pack("<2I", 9000, 9000)))
    assert_rejected(path, "9000x9000, past the limit")


def test_non_right_angle_rotation_is_rejected(tmp_path):
    assert_rejected(
        set_display_matrix(write_bouncing_ball(tmp_path / "a.mp4"), 0.866, 0.5, -0.5, 0.866), "rotation of 30"
    )


@pytest.mark.parametrize(
    ("window", "cause"),
    [
        ({"start": 5}, "no frames from 5 s to its end"),
        ({"start": 1, "duration": 0.01}, "only one frame from 1 s to 1.01 s"),
        ({"start": -1}, "non-negative"),
        ({"duration": float("nan")}, "non-negative"),
    ],
)
@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_invalid_trim_window_is_rejected(tmp_path, window, cause, suffix):
    with pytest.raises(ViperError, match=cause):
        sample_clip(write_bouncing_ball(tmp_path / f"a.{suffix}"), 8, get_original_size, **window)


def test_urls_and_playlists_are_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_bouncing_ball(tmp_path / "other.ts")
    for url in ("file:other.ts", "concat:other.ts|other.ts"):
        assert_rejected(url, "no video file")
    playlists = {
        "list.mp4": "ffconcat version 1.0\nfile other.ts\n",
        "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n",
    }
    for name, text in playlists.items():
        (tmp_path / name).write_text(text)
        assert_rejected(name, "not a video")


def test_format_detection_ignores_the_file_name(tmp_path):
    path = write_bouncing_ball(tmp_path / "a.mp4").rename(tmp_path / "模型 é %03d #1.png")
    assert probe(str(path)) == pytest.approx((96, 128, 2))


def test_non_utf8_metadata_is_accepted(tmp_path):
    data = write_bouncing_ball(tmp_path / "a.mp4").read_bytes()
    assert b"Lavf" in data
    assert probe(io.BytesIO(data.replace(b"Lavf", b"L\xe4vf"))) == pytest.approx((96, 128, 2))
