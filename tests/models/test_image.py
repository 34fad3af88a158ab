"""Image decoding matches what an image viewer displays."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.image import convert_comfy_image, read_image
from support.images import ALL_IMAGE_CASES, GREY, RGB, RGBA, composite_on_white, make_exif_case, save_image_case


def assert_matches_image(pixels, expected_image):
    expected = torch.from_numpy(np.array(expected_image.convert("RGB")))
    assert (pixels.dtype, pixels.shape) == (torch.uint8, expected.shape)
    assert (pixels.float() - expected).abs().mean() < 2.5


def write_png(path, width, height, bit_depth, rows):
    def pack_chunk(chunk_type, data):
        return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", zlib.crc32(chunk_type + data))

    header = pack_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bit_depth, 2, 0, 0, 0))
    pixels = pack_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + pack_chunk(b"IEND", b""))
    return path


@pytest.mark.parametrize("name", ALL_IMAGE_CASES)
def test_supported_formats_and_modes_decode(tmp_path, name):
    assert_matches_image(read_image(save_image_case(tmp_path, name)), ALL_IMAGE_CASES[name][2])


@pytest.mark.parametrize("suffix", ["tiff", "avif"])
@pytest.mark.parametrize("orientation", [2, 6, 7])
def test_orientation_is_applied_once_where_pillow_handles_it_too(tmp_path, suffix, orientation):
    image, options, expected_image = make_exif_case(orientation)
    image.save(tmp_path / f"a.{suffix}", exif=options["exif"])
    assert_matches_image(read_image(tmp_path / f"a.{suffix}"), expected_image)


def test_16_bit_rgb_png_decodes(tmp_path):
    rows = (np.array(RGB, np.uint16) * 257).astype(">u2")
    assert_matches_image(read_image(write_png(tmp_path / "a.png", *RGB.size, 16, rows)), RGB)


@pytest.mark.parametrize(
    ("image", "options", "expected_image"),
    [
        (Image.fromarray(np.array(GREY, np.float32) / 255), {}, GREY),
        (RGB, {"compression": "jpeg", "quality": 95}, RGB),
    ],
    ids=["float", "jpeg inside"],
)
def test_float_and_jpeg_compressed_tiffs_decode(tmp_path, image, options, expected_image):
    image.save(tmp_path / "a.tiff", **options)
    assert_matches_image(read_image(tmp_path / "a.tiff"), expected_image)


@pytest.mark.parametrize("name", ["模型 é.jpg", "100%d.jpg", "really-a-jpeg.png"])
def test_format_detection_ignores_the_file_name(tmp_path, name):
    expected = read_image(path := save_image_case(tmp_path, "rgb.jpg"))
    assert torch.equal(read_image(path.rename(tmp_path / name)), expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_corrupt_exif_is_ignored(tmp_path, suffix):
    RGB.save(tmp_path / f"a.{suffix}", exif=b"Exif\0\0nonsense", quality=95)
    assert_matches_image(read_image(tmp_path / f"a.{suffix}"), RGB)


@pytest.mark.parametrize(
    "name", ["rgb.jpg", "progressive.jpg", "rgb.png", "rgb.webp", "rgb.avif", "rgb.bmp", "cmyk.tiff", "opaque.gif"]
)
@pytest.mark.parametrize("kept_fraction", [0, 0.6, 0.9])
def test_truncated_file_is_rejected(tmp_path, name, kept_fraction):
    data = (path := save_image_case(tmp_path, name)).read_bytes()
    path.write_bytes(data[: int(len(data) * kept_fraction)])
    with pytest.raises(ViperError, match=f"{name} is (truncated|not a readable)"):
        read_image(path)


def test_missing_file_error_names_the_path(tmp_path):
    with pytest.raises(ViperError, match=r"Cannot read .*a\.png: No such file"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("side", [12_700, 100_000])
def test_oversized_image_is_rejected_from_the_header(tmp_path, side):
    with pytest.raises(ViperError, match="more than 160 megapixels"):
        read_image(write_png(tmp_path / "a.png", side, side, 8, []))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_convert_comfy_image_accepts_1_3_and_4_channels(dtype):
    for image in (GREY, RGB, RGBA):
        tensor = torch.from_numpy(np.atleast_3d(np.array(image)) / 255).to(dtype)
        original = tensor.clone()
        assert np.abs(convert_comfy_image(tensor).int().numpy() - composite_on_white(image).convert("RGB")).max() <= (
            image is RGBA
        )
        assert torch.equal(tensor, original)


def test_mask_is_inverted_alpha():
    tensor = torch.from_numpy(np.array(RGBA)) / 255
    assert torch.equal(convert_comfy_image(tensor[..., :3], 1 - tensor[..., 3]), convert_comfy_image(tensor))


def test_out_of_range_values_are_clamped():
    assert convert_comfy_image(torch.tensor([[[-0.2, 1.3, torch.nan]]])).tolist() == [[[0, 255, 0]]]


@pytest.mark.parametrize("shape", [(4, 4), (4, 4, 2), (3, 8, 8), (0, 4, 3)])
def test_invalid_shapes_are_rejected(shape):
    with pytest.raises(ViperError, match="1, 3 or 4 channels"):
        convert_comfy_image(torch.zeros(shape))


@pytest.mark.parametrize(("name", "image"), [("a.png", RGB), ("a.tiff", RGB), ("b.png", RGBA)])
def test_icc_profile_is_applied_unless_corrupt(tmp_path, name, image):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_primaries = srgb.replace(b"rXYZ", b"TEMP").replace(b"gXYZ", b"rXYZ").replace(b"TEMP", b"gXYZ")
    red, green, *other_bands = image.split()
    expected = composite_on_white(image.convert("RGBA"))
    Image.merge(image.mode, (green, red, *other_bands)).save(tmp_path / name, icc_profile=swapped_primaries)
    assert_matches_image(read_image(tmp_path / name), expected)
    image.save(tmp_path / name, icc_profile=srgb[:100])
    assert_matches_image(read_image(tmp_path / name), expected)
