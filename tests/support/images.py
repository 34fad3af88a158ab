"""One test image, saved in many formats, color modes and EXIF orientations."""

import numpy as np
from PIL import Image

from support.openvision2 import make_random_image

RGBA = Image.fromarray(make_random_image(3, 101, 150, channels=4).numpy())
RGB, GREY = RGBA.convert("RGB"), RGBA.convert("L")
PALETTE = RGB.quantize(16)
PALETTE.info["transparency"] = 3
TRANSPOSE = Image.Transpose
EXIF_TRANSPOSES = {
    2: TRANSPOSE.FLIP_LEFT_RIGHT,
    3: TRANSPOSE.ROTATE_180,
    4: TRANSPOSE.FLIP_TOP_BOTTOM,
    5: TRANSPOSE.TRANSPOSE,
    6: TRANSPOSE.ROTATE_90,
    7: TRANSPOSE.TRANSVERSE,
    8: TRANSPOSE.ROTATE_270,
}
"""Maps each EXIF orientation to the transposition of the stored pixels."""


def composite_on_white(image):
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.copy().convert("RGBA"))


def make_exif_case(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return RGB.transpose(EXIF_TRANSPOSES[orientation]), {"exif": exif, "quality": 95}, RGB


IMAGE_CASES = {
    "rgb.png": (RGB, {}, RGB),
    "rgb.jpg": (RGB, {"quality": 95}, RGB),
    "progressive.jpg": (RGB, {"quality": 95, "progressive": True, "subsampling": 0}, RGB),
    "rgb.webp": (RGB, {"quality": 95}, RGB),
    "lossless.webp": (RGB, {"lossless": True}, RGB),
    "rgb.avif": (RGB, {"quality": 95}, RGB),
    "rgb.bmp": (RGB, {}, RGB),
    "rgb.tiff": (RGB, {"compression": "tiff_lzw"}, RGB),
    "rgba.png": (RGBA, {}, composite_on_white(RGBA)),
    "keyed.png": (RGB, {"transparency": RGB.getpixel((0, 0))}, RGB),
    "rgba.webp": (RGBA, {"quality": 95}, composite_on_white(RGBA)),
    "grey.png": (GREY, {}, GREY),
    "grey.jpg": (GREY, {"quality": 95}, GREY),
    "grey-alpha.png": (RGBA.convert("LA"), {}, composite_on_white(RGBA.convert("LA"))),
    "one-bit.png": (GREY.convert("1"), {}, GREY.convert("1")),
    "palette.png": (PALETTE, {}, composite_on_white(PALETTE)),
    "palette.gif": (PALETTE, {}, composite_on_white(PALETTE)),
    "opaque.gif": (RGB.quantize(), {}, RGB.quantize()),
    "cmyk.jpg": (RGB.convert("CMYK"), {"quality": 95}, RGB),
    "cmyk.tiff": (RGB.convert("CMYK"), {}, RGB),
    "16-bit.png": (Image.fromarray(np.array(GREY, np.uint16) * 257), {}, GREY),
    "16-bit.tiff": (Image.fromarray(np.array(GREY, np.uint16) * 257), {}, GREY),
    "animated.webp": (RGB, {"save_all": True, "append_images": [GREY], "lossless": True}, RGB),
    "animated.png": (RGB, {"save_all": True, "append_images": [GREY.convert("RGB")]}, RGB),
    **{
        f"exif-{orientation}.{suffix}": make_exif_case(orientation)
        for orientation in EXIF_TRANSPOSES
        for suffix in ("jpg", "png", "webp")
    },
}
"""Maps a file name to (image, save options, expected displayed image)."""
LOAD_IMAGE_LOSSY_CASES = {"rgba.avif": (RGBA, {"quality": 95}, composite_on_white(RGBA))}
ALL_IMAGE_CASES = IMAGE_CASES | LOAD_IMAGE_LOSSY_CASES


def save_image_case(directory, name):
    """Writes the file and returns its path."""
    image, options, _ = ALL_IMAGE_CASES[name]
    image.save(directory / name, **options)
    return directory / name
