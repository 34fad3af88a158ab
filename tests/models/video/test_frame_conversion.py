"""Decoded frames match a video player's orientation, size and colors."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image

from comfyui_viper.models.video import color, first_frame, probe, sample_clip, sample_frames, write_video
from comfyui_viper.models.video.frame_conversion import get_original_size
from support.clips import set_display_matrix, write_clip

COLORS = np.array([[(200, 40, 40), (40, 180, 60)], [(30, 60, 210), (235, 235, 235)]], np.uint8)
MATRICES = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
HDR = {"codec": "libx265", "pixels": "yuv420p10le", "colorspace": 9, "color_primaries": 9, "color_range": 1}


def make_color_chart(height=64, width=96, colors=COLORS):
    return colors[np.arange(height) * 2 // height][:, np.arange(width) * 2 // width]


def sample_quadrants(image):
    height, width = image.shape[:2]
    return np.asarray(image)[[height // 4, height * 3 // 4]][:, [width // 4, width * 3 // 4]].astype(int)


def convert_to_yuv(signal, matrix, is_full_range=False, bits=8):
    """Returns a 4:2:0 frame computed from the standards' formulas, independently of FFmpeg's converter."""
    red, blue = MATRICES[matrix]
    luma = signal @ (red, 1 - red - blue, blue)
    chroma = [((signal[..., index] - luma) / (2 - 2 * weight))[::2, ::2] for index, weight in ((2, blue), (0, red))]
    planes = [luma * 255 if is_full_range else 16 + luma * 219] + [
        128 + plane * (255 if is_full_range else 224) for plane in chroma
    ]
    frame = av.VideoFrame(*luma.shape[::-1], "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        rows = np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16).reshape(plane.height, -1)
        rows[:, : plane.width] = (values * 2 ** (bits - 8)).round()
    return frame


def read_first_frame(path, size=get_original_size, **options):
    return sample_clip(path, 2, size, **options).frames[0]


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ((0, 1, -1, 0), np.rot90(COLORS, -1)),
        ((-1, 0, 0, -1), np.rot90(COLORS, 2)),
        ((0, -1, 1, 0), np.rot90(COLORS, 1)),
        ((-1, 0, 0, 1), COLORS[:, ::-1]),
        ((1, 0, 0, -1), COLORS[::-1]),
        ((0, 1, 1, 0), COLORS.swapaxes(0, 1)),
        ((0, -1, -1, 0), COLORS.swapaxes(0, 1)[::-1, ::-1]),
    ],
)
@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_rotation_and_mirroring(tmp_path, matrix, expected, codec):
    path = set_display_matrix(write_clip(tmp_path / "phone.mp4", [make_color_chart()] * 3, codec=codec), *matrix)
    height, width = (64, 96) if matrix[0] else (96, 64)
    assert probe(path)[:2] == first_frame(path).shape[:2] == (height, width)
    small = read_first_frame(path, lambda height, width: (height // 2, width // 4))
    assert small.shape == (height // 2, width // 4, 3)
    assert sample_quadrants(small) == pytest.approx(expected, abs=4)
    assert sample_quadrants(first_frame(path)) == pytest.approx(expected, abs=4)


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize(("is_full_range", "bits"), [(False, 8), (True, 8), (False, 10)])
def test_matrix_and_range_tags(tmp_path, matrix, is_full_range, bits):
    frame = convert_to_yuv(make_color_chart() / 255, matrix, is_full_range, bits)
    tags = {"colorspace": matrix, "color_range": 1 + is_full_range, "pixels": frame.format.name}
    for name, codec in (("h264.mp4", "libx264"), ("hevc.mkv", "libx265"), ("av1.webm", "libsvtav1")):
        path = write_clip(tmp_path / name, [frame] * 2, codec=codec, **tags)
        assert sample_quadrants(read_first_frame(path)) == pytest.approx(COLORS, abs=3)


@pytest.mark.parametrize(("size", "matrix"), [((480, 640), 6), ((720, 1280), 1)])
def test_untagged_matrix_is_inferred_from_the_frame_size(tmp_path, size, matrix):
    path = write_clip(tmp_path / "untagged.mp4", [convert_to_yuv(make_color_chart(*size) / 255, matrix)] * 2)
    assert sample_quadrants(read_first_frame(path)) == pytest.approx(COLORS, abs=3)


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.mp4", "libx264", "yuv444p"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj422p"),
        ("a.mov", "png", "rgb48be"),
        ("a.mov", "qtrle", "argb"),
        *[("a.mkv", "ffv1", pixels) for pixels in ("yuv411p", "yuv422p12le", "gbrp10le", "yuva444p16le")],
    ],
)
@pytest.mark.parametrize("size", [get_original_size, lambda height, width: (33, 130)])
def test_pixel_formats_at_an_odd_size(tmp_path, name, codec, pixels, size):
    image = read_first_frame(
        write_clip(tmp_path / name, [make_color_chart(61, 95)] * 2, codec=codec, pixels=pixels), size
    )
    assert image.shape == (*size(61, 95), 3)
    assert sample_quadrants(image) == pytest.approx(COLORS, abs=4)
    assert image[-1, -1].tolist() == pytest.approx(COLORS[1, 1], abs=6)


def test_greyscale(tmp_path):
    greys = COLORS[..., :1].repeat(3, 2)
    frames = [av.VideoFrame.from_ndarray(make_color_chart(colors=greys)[..., 0].copy(), "gray")] * 2
    path = write_clip(tmp_path / "grey.mov", frames, codec="png", pixels="gray")
    assert sample_quadrants(read_first_frame(path)) == pytest.approx(greys, abs=1)


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [("a.mov", "png", "rgba"), ("a.mov", "prores_ks", "yuva444p10le"), ("a.webm", "libvpx-vp9", "yuva420p")],
)
def test_alpha_is_composited_on_black(tmp_path, name, codec, pixels):
    alpha = np.array([[[255], [0]], [[128], [255]]], np.uint8)
    image = make_color_chart(colors=np.concatenate([COLORS, alpha], 2))
    path = write_clip(tmp_path / name, [image] * 2, codec=codec, pixels=pixels)
    in_memory = sample_frames(torch.from_numpy(image).expand(2, -1, -1, -1) / 255, 24, 2, get_original_size).frames[0]
    for actual in (read_first_frame(path, lambda height, width: (32, 48)), in_memory):
        assert sample_quadrants(actual) == pytest.approx(COLORS * (alpha / 255), abs=4)


def test_a_gif_keeps_its_palette_and_delays(tmp_path):
    changed = make_color_chart()
    changed[:32, :48] = (10, 10, 10)
    first, *rest = [Image.fromarray(image) for image in (make_color_chart(), changed, make_color_chart())]
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=[50, 300, 100])
    clip = sample_clip(tmp_path / "a.gif", 9, get_original_size)
    assert np.array_equal(clip.frames, [make_color_chart(), changed, make_color_chart()])
    assert clip.times == pytest.approx((0, 0.05, 0.35))
    assert probe(tmp_path / "a.gif").duration == pytest.approx(0.45)


def test_wide_pixels_are_stretched_before_the_rotation(tmp_path):
    path = write_clip(tmp_path / "anamorphic.mp4", [make_color_chart()] * 2, sample_aspect_ratio=Fraction(4, 3))
    assert read_first_frame(path).shape == (64, 128, 3)
    assert read_first_frame(set_display_matrix(path, 0, 1, -1, 0)).shape == (128, 64, 3)


def test_resolution_change_is_letterboxed(tmp_path):
    wide = write_clip(tmp_path / "wide.ts", [make_color_chart(64, 128)] * 3)
    square = write_clip(tmp_path / "square.ts", [make_color_chart(32, 32)] * 3)
    last = sample_clip(io.BytesIO(wide.read_bytes() + square.read_bytes()), 2, get_original_size).frames[1]
    assert sample_quadrants(last[:, 32:96]) == pytest.approx(COLORS, abs=4)
    assert last[:, :32].max() == last[:, 96:].max() == 0


def test_interlaced_video_uses_the_top_field(tmp_path):
    combed = make_color_chart()
    combed[1::2] = 0
    path = write_clip(tmp_path / "i.mp4", [combed] * 2, pixels="yuv444p", options={"x264-params": "tff=1"})
    assert sample_quadrants(read_first_frame(path, lambda height, width: (16, 24))) == pytest.approx(COLORS, abs=4)


def test_fine_detail_is_averaged_and_not_aliased():
    stripes = (torch.arange(301) % 2).float().expand(2, 40, -1)[..., None]
    assert (sample_frames(stripes, 24, 2, lambda *_: (8, 32)).frames.int() - 128).abs()[:, :, 1:-1].max() <= 3


def test_crop_is_applied_after_rotation(tmp_path):
    path = set_display_matrix(write_clip(tmp_path / "phone.mp4", [make_color_chart()] * 2), 0, 1, -1, 0)
    assert torch.equal(read_first_frame(path, crop=(4, 10, 40, 70)), read_first_frame(path)[10:80, 4:44])


def encode_hdr_signal(nits, transfer):
    """Returns the BT.2100 signal for BT.2020 light, `nits`, on a 1,000-nit display."""
    if transfer == color.PQ:
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    scene = nits / 1000 * (nits @ (0.2627, 0.678, 0.0593) / 1000)[..., None] ** (-1 / 6)
    return np.where(scene <= 1 / 12, (3 * scene) ** 0.5, 0.17883277 * np.log(abs(12 * scene - 0.28466892)) + 0.55991073)


@pytest.mark.parametrize("transfer", [color.PQ, color.HLG])
def test_hdr_keeps_midtones_and_rolls_off_highlights(tmp_path, transfer):
    midtones = np.array([[(150, 60, 50), (60, 140, 70)], [(50, 70, 160), (118, 118, 118)]])
    to_bt2020 = np.array([(0.6274, 0.3293, 0.0433), (0.0691, 0.9195, 0.0114), (0.0164, 0.088, 0.8956)])
    nits = ((midtones / 255 + 0.055) / 1.055) ** 2.4 @ to_bt2020.T * 203
    highlights = np.array([[120.0, 203], [400, 1000]])[..., None].repeat(3, 2)
    signals = np.stack([make_color_chart(colors=encode_hdr_signal(light, transfer)) for light in (nits, highlights)])
    path = write_clip(tmp_path / "hdr.mov", [convert_to_yuv(s, 9, bits=10) for s in signals], color_trc=transfer, **HDR)
    in_memory = sample_frames(torch.from_numpy(signals), 24, 2, get_original_size, transfer=transfer)
    for clip in (sample_clip(path, 2, get_original_size), in_memory):
        assert sample_quadrants(clip.frames[0]) == pytest.approx(midtones, abs=4)
        greys = sample_quadrants(clip.frames[1])[..., 1].flatten()
        assert 190 < greys[0] < greys[1] - 10 < greys[2] - 20 < 235
        assert greys[3] >= 254


@pytest.mark.parametrize(
    ("metadata", "is_white"),
    [
        ("max-cll=400,100", True),
        ("max-cll=4000,100", False),
        ("master-display=G(8500,39850)B(6550,2300)R(35400,14600)WP(15635,16450)L(4000000,1)", True),
    ],
)
def test_pq_uses_the_stated_peak(tmp_path, metadata, is_white):
    frame = convert_to_yuv(encode_hdr_signal(np.full((64, 96, 3), 400.0), color.PQ), 9, bits=10)
    options = {"x265-params": f"log-level=none:bframes=0:{metadata}"}
    level = read_first_frame(write_clip(tmp_path / "pq.mp4", [frame] * 2, color_trc=color.PQ, options=options, **HDR))[
        32, 48, 1
    ]
    assert int(level) in (range(253, 256) if is_white else range(200, 250))


def test_display_p3_is_converted_to_srgb(tmp_path):
    srgb_red_in_p3 = np.full((64, 96, 3), (0.9175, 0.2003, 0.1386))
    path = write_clip(tmp_path / "p3.mov", [convert_to_yuv(srgb_red_in_p3, 1)] * 2, colorspace=1, color_primaries=12)
    assert read_first_frame(path)[32, 48].tolist() == pytest.approx((255, 0, 0), abs=6)


@pytest.mark.parametrize("size", [(64, 96), (61, 95)])
def test_write_video_preserves_colors_and_frame_rate(tmp_path, size):
    path = tmp_path / "模型 é" / "out.mp4"
    write_video(path, torch.from_numpy(make_color_chart(*size)).expand(5, -1, -1, -1), 30_000 / 1001)
    assert list(path.parent.iterdir()) == [path]
    assert probe(path) == pytest.approx((size[0] + size[0] % 2, 96, 5 * 1001 / 30_000))
    assert sample_quadrants(read_first_frame(path)) == pytest.approx(COLORS, abs=3)
    with av.open(path) as container:
        frame = next(container.decode(video=0))
        assert (frame.format.name, frame.colorspace, frame.color_range) == ("yuv420p", 1, 1)
        assert frame.to_ndarray()[8, 8] == pytest.approx(
            convert_to_yuv(make_color_chart() / 255, 1).to_ndarray()[8, 8], abs=1
        )
