"""`create_video_reader` on ComfyUI's own VIDEO objects."""

import io
from fractions import Fraction

import folder_paths
import pytest
import torch
from comfy_api.latest import Input, InputImpl, Types, ui
from comfy_api.latest import io as comfy_io
from comfy_extras.nodes_video import ConcatenateVideo, CreateVideo, VideoSlice

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.progress import no_op_progress
from comfyui_viper.models.video.frame_conversion import get_original_size
from comfyui_viper.models.video.frame_index import PacketFrameIndex, UnreliablePacketsError
from comfyui_viper.models.video.hashing import compute_video_hash
from comfyui_viper.models.video.joined import MAX_OPEN_SEGMENTS
from comfyui_viper.nodes.host.video_input import create_video_reader
from support.clips import (
    decode_frame_numbers,
    render_ball_frame,
    set_display_matrix,
    write_bouncing_ball,
    write_clip,
    write_numbered_clip,
)


def read_frames(video, frame_count=999):
    return create_video_reader(video).sample_uniform(frame_count, get_original_size, no_op_progress)


def trim_video(video, start, duration):
    return VideoSlice.execute(video, start, duration, False).args[0]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("timing", [{"fps": 24}, {"fps": 29.97}, {"times": [0.3 + i**1.2 / 60 for i in range(90)]}])
def test_trim_video_selects_same_frames(tmp_path, monkeypatch, suffix, timing):
    video = InputImpl.VideoFromFile(
        str(write_numbered_clip(tmp_path / f"a.{suffix}", 90, options={"g": "12"}, **timing))
    )
    windows = [(0, 0), (0, 1), (0.5, 0), (1, 1), (0.7, 0.35), (1.001, 0.999), (-1, 0), (-2, 0.5), (2, 50)]
    videos = [trim_video(video, *window) for window in windows] + [trim_video(trim_video(video, 0.5, 2), 0.25, 1)]
    expected = [decode_frame_numbers(trimmed.get_components().images * 255) for trimmed in videos]
    monkeypatch.delattr(InputImpl.VideoFromFile, "get_components_internal")
    assert [decode_frame_numbers(read_frames(trimmed).frames) for trimmed in videos] == expected


@pytest.mark.parametrize("start_offset", [0, 1.4])
def test_displayed_time_is_valid_for_trim_video(tmp_path, start_offset):
    path = write_numbered_clip(
        tmp_path / "a.mkv", 100, times=[start_offset + index / 25 for index in range(100)], fps=25
    )
    video = InputImpl.VideoFromFile(str(path))
    for reader in map(create_video_reader, (video, trim_video(video, 1.8, 0))):
        clip = reader.sample_uniform(5, get_original_size)
        typed_time = round(reader.offset + clip.times[1], 2)
        assert (
            decode_frame_numbers(trim_video(video, typed_time, 0.5).get_components().images * 255)[0]
            == decode_frame_numbers(clip.frames)[1]
        )


def test_animated_webp_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_paths, "output_directory", str(tmp_path))
    images = read_frames(InputImpl.VideoFromFile(str(write_numbered_clip(tmp_path / "a.mp4", 9)))).frames / 255
    ui.ImageSaveHelper.save_animated_webp(images, "a", comfy_io.FolderType.output, None, 16.0, True, 80, 0)
    clip = read_frames(InputImpl.VideoFromFile(str(next(tmp_path.glob("*.webp")))))
    assert decode_frame_numbers(clip.frames) == list(range(9))
    assert clip.times[-1] == pytest.approx(0.5, abs=0.01)


def test_in_memory_file_can_be_read_twice(tmp_path):
    video = InputImpl.VideoFromFile(io.BytesIO(write_numbered_clip(tmp_path / "a.mp4", 21).read_bytes()))
    assert (
        decode_frame_numbers(read_frames(video, 3).frames)
        == decode_frame_numbers(read_frames(video, 3).frames)
        == [0, 10, 20]
    )


def test_create_video_is_not_reencoded():
    images = torch.randint(256, (9, 31, 45, 3), dtype=torch.uint8)
    clip = read_frames(CreateVideo.execute(images / 255, 16.0).args[0], 3)
    assert torch.equal(clip.frames, images[::4])
    assert clip.times == (0, 0.25, 0.5)


def test_negative_trim_of_truncated_file_names_cause(tmp_path):
    path = write_bouncing_ball(tmp_path / "a.mp4")
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(ViperError, match="truncated"):
        read_frames(InputImpl.VideoFromFile(str(path), start_time=-1))


def test_custom_video_class_is_read():
    class GeneratedVideo(Input.Video):
        save_to = as_trimmed = None

        def get_components(self):
            return Types.VideoComponents(torch.ones(5, 8, 8, 3), Fraction(2))

    assert read_frames(GeneratedVideo(), 3).times == (0, 1, 2)


def test_subclass_overriding_components_is_honored(tmp_path):
    class ReversedVideo(InputImpl.VideoFromFile):
        def get_components(self):
            components = super().get_components()
            return Types.VideoComponents(components.images.flip(0), components.frame_rate)

    video = ReversedVideo(str(write_numbered_clip(tmp_path / "a.mp4", 5)))
    assert decode_frame_numbers(read_frames(video).frames) == [4, 3, 2, 1, 0]


def test_crop_is_applied(tmp_path):
    path = str(write_bouncing_ball(tmp_path / "a.mp4"))
    full_video = InputImpl.VideoFromFile(path)
    for video in (full_video.as_cropped(21, 9, 64, 500), InputImpl.VideoFromFile(path, crop=(21, 9, 500, 41))):
        expected, frames = video.get_components().images * 255, read_frames(video).frames
        assert frames.shape == expected.shape
        assert (frames - expected).abs().mean() < 1.5
        assert create_video_reader(video).crop == video.get_active_crop_rect()


def load_video(path):
    return InputImpl.VideoFromFile(str(path))


def concatenate_videos(*videos):
    return ConcatenateVideo.execute({f"video{index}": [video] for index, video in enumerate(videos)}).args[0]


def write_lossless_clip(path, indices, **encoding):
    frames = (render_ball_frame(index / 24) for index in indices)
    return load_video(write_clip(path, frames, options={"crf": "0"}, **encoding))


@pytest.mark.parametrize(
    "encoding", [{}, {"audio": 1.0}, {"sample_aspect_ratio": Fraction(2)}], ids=["plain", "audio in one", "anamorphic"]
)
def test_joined_videos_match_single_file(tmp_path, monkeypatch, encoding):
    shared = {key: value for key, value in encoding.items() if key != "audio"}
    full_video = write_lossless_clip(tmp_path / "whole.mp4", range(60), **shared)
    joined = concatenate_videos(
        write_lossless_clip(tmp_path / "a.mp4", range(24), **encoding),
        write_lossless_clip(tmp_path / "b.mp4", range(24, 25), **shared),
        write_lossless_clip(tmp_path / "c.mp4", range(25, 60), **shared),
    )
    monkeypatch.delattr(InputImpl.VideoFromFile, "get_components_internal")
    for edit in (
        lambda video: video,
        lambda video: trim_video(video, 0.51, 1.0),
        lambda video: trim_video(video, 0.99, 0.5),  # keeps no frame of the first segment
        lambda video: video.as_cropped(20, 10, 64, 48),
    ):
        for frame_count, span in ((7, (0, 9)), (99, (0, 9)), (3, (0.3, 0.45))):
            actual, expected = create_video_reader(edit(joined)), create_video_reader(edit(full_video))
            actual_clip, expected_clip = (
                reader.sample_uniform(frame_count, get_original_size, span=span) for reader in (actual, expected)
            )
            assert torch.equal(actual_clip.frames, expected_clip.frames)
            assert actual_clip.times == pytest.approx(expected_clip.times)
            for name in ("duration", "height", "width"):
                assert getattr(actual.metadata, name) == pytest.approx(getattr(expected.metadata, name)), name
    assert create_video_reader(trim_video(joined, 0.5, 1.0)).validate().offset == pytest.approx(0.5)


def test_joined_segments_keep_frame_rates_and_can_share_buffer(tmp_path):
    slow = InputImpl.VideoFromFile(io.BytesIO(write_numbered_clip(tmp_path / "a.mp4", 4, fps=4).read_bytes()))
    clip = read_frames(concatenate_videos(slow, load_video(write_numbered_clip(tmp_path / "b.mkv", 2, fps=10)), slow))
    assert decode_frame_numbers(clip.frames) == [0, 1, 2, 3, 0, 1, 0, 1, 2, 3]
    assert clip.times == pytest.approx([0, 0.25, 0.5, 0.75, 1, 1.1, 1.2, 1.45, 1.7, 1.95])


def test_segments_beyond_open_limit_are_read_in_order(tmp_path):
    frame_counts = range(1, MAX_OPEN_SEGMENTS + 4)
    joined = concatenate_videos(
        *(load_video(write_numbered_clip(tmp_path / f"{count}.mp4", count)) for count in frame_counts)
    )
    assert decode_frame_numbers(read_frames(joined).frames) == [
        index for count in frame_counts for index in range(count)
    ]


def test_joined_segment_of_another_shape_is_letterboxed(tmp_path):
    portrait = set_display_matrix(write_bouncing_ball(tmp_path / "b.mp4", seconds=1), 0, 1, -1, 0)
    joined = concatenate_videos(load_video(write_bouncing_ball(tmp_path / "a.mp4", seconds=1)), load_video(portrait))
    second_segment_span = (1.0, 2.0)
    frames = create_video_reader(joined).sample_uniform(2, get_original_size, span=second_segment_span).frames
    assert frames.shape == (2, 96, 128, 3)
    assert frames.any(3).all(1)[0].nonzero().flatten().tolist() == list(range(28, 100))


def test_joined_segments_with_unreliable_packets_are_decoded_in_full(tmp_path, monkeypatch):
    def raise_unreliable_packets(self, indices):
        raise UnreliablePacketsError

    monkeypatch.setattr(PacketFrameIndex, "decode_frames", raise_unreliable_packets)
    joined = concatenate_videos(
        *(load_video(write_numbered_clip(tmp_path / f"{count}.mp4", count)) for count in (3, 4))
    )
    assert decode_frame_numbers(read_frames(joined).frames) == [0, 1, 2, 0, 1, 2, 3]


def test_corrupt_joined_segment_is_named(tmp_path):
    damaged = write_bouncing_ball(tmp_path / "b.mp4")
    damaged.write_bytes(damaged.read_bytes()[:3000])
    with pytest.raises(ViperError, match=r"b\.mp4 is .*truncated"):
        read_frames(concatenate_videos(load_video(write_bouncing_ball(tmp_path / "a.mp4")), load_video(damaged)))


def test_joined_video_hash_depends_on_order(tmp_path):
    first, second = (load_video(write_numbered_clip(tmp_path / f"{count}.mp4", count)) for count in (3, 4))
    orders = (first, second), (first, second), (second, first)
    original, repeated, swapped = (
        compute_video_hash(create_video_reader(concatenate_videos(*order))) for order in orders
    )
    assert original == repeated != swapped
