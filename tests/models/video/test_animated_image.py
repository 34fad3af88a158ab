"""Animated WebP and AVIF."""

import io

import numpy as np
import pytest
from PIL import Image

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.video import VIDEO_SUFFIXES, FileVideoReader, first_frame, probe, resample_clip, sample_clip
from comfyui_viper.models.video.frame_conversion import get_original_size
from support.clips import decode_frame_numbers, write_numbered_clip

DURATIONS = [40, 80] * 10


@pytest.fixture(params=["webp", "avif"])
def path(request, tmp_path):
    """Twenty numbered frames, whose top rows are transparent over white."""
    frames = sample_clip(write_numbered_clip(tmp_path / "a.mp4", 20), 20, get_original_size).frames.numpy()
    frames = np.pad(frames, ((0, 0), (0, 0), (0, 0), (0, 1)), constant_values=255)
    frames[:, :8] = 255, 255, 255, 0
    first, *rest = map(Image.fromarray, frames)
    first.save(path := tmp_path / f"a.{request.param}", save_all=True, append_images=rest, duration=DURATIONS)
    return path


def test_every_frame_has_its_presentation_time(path):
    clip = sample_clip(path, 99, get_original_size)
    assert decode_frame_numbers(clip.frames) == list(range(20))
    assert clip.frames[:, :6].max() < 16
    assert clip.times == pytest.approx(np.cumsum([0, *DURATIONS[:-1]]) / 1000)
    assert probe(io.BytesIO(path.read_bytes())) == pytest.approx((32, 128, 1.2))
    assert decode_frame_numbers(resample_clip(path, 25, 6, lambda *_: (16, 64))) == [0, 1, 1, 2, 3, 3]
    assert first_frame(path).equal(clip.frames[0])


def test_trim_and_crop_are_applied(path):
    reader = FileVideoReader(path, 0.23, 0.24, (0, 8, 128, 16))
    frames = reader.sample_uniform(99, get_original_size).frames
    assert decode_frame_numbers(frames) == [4, 5, 6, 7]
    assert frames.shape[1] == 16
    assert reader.offset == pytest.approx(0.24)
    with pytest.raises(ViperError, match="no frames from 5 s"):
        sample_clip(path, 2, get_original_size, start=5)


def test_truncated_animation_is_rejected(path):
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(ViperError, match="truncated or damaged"):
        sample_clip(path, 2, get_original_size)


def test_video_suffixes_include_the_documented_formats():
    assert {".webp", ".avif", ".apng", ".ogv", ".asf", ".vob"} <= VIDEO_SUFFIXES
