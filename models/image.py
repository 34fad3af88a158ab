"""Image decoding to 8-bit sRGB, with EXIF orientation applied and alpha composited onto white."""

import io
import struct
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from torch import Tensor

from .errors import ViperError

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF")
IMAGE_SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".heic", ".heif", ".jxl")
)
"""Includes .heic, .heif and .jxl, which cannot be decoded, so that such files are reported instead of skipped."""
EXIF_ERRORS = (SyntaxError, TypeError, ValueError, struct.error)
MAX_IMAGE_PIXELS = 160_000_000


def read_image(path: Path) -> Tensor:
    """Returns the image at `path`, or an animation's first frame, as uint8 [height, width, 3]."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns about large images and malformed metadata
            Image.init()
            with Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN]) as pil_image:
                if pil_image.width * pil_image.height > MAX_IMAGE_PIXELS:
                    raise Image.DecompressionBombError
                pil_image.load()
                with suppress(*EXIF_ERRORS):  # viewers ignore a broken EXIF block
                    ImageOps.exif_transpose(pil_image, in_place=True)
                return convert_comfy_image(_convert_to_srgb_tensor(pil_image))
    except Image.DecompressionBombError:
        raise ViperError(f"{path} has more than {MAX_IMAGE_PIXELS // 10**6} megapixels. Scale it down.") from None
    except UnidentifiedImageError:
        raise ViperError(f"{path} is not a readable {', '.join(FORMATS)} image. Convert it to one.") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise ViperError(f"Cannot read {path}: {error.strerror}. Check the name and the permissions.") from error
        raise ViperError(f"{path} is truncated or damaged. Copy or save it again. ({error})") from error


def convert_comfy_image(image: Tensor, mask: Tensor | None = None) -> Tensor:
    """Converts a grayscale, RGB or RGBA `image`, [height, width, channels], to uint8 [height, width, 3].

    `mask` is inverted alpha, [height, width], as Load Image outputs it.
    """
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4) or not image.numel():
        raise ViperError(f"An image must be [height, width, 1, 3 or 4 channels], not {list(image.shape)}.")
    pixels = _convert_to_uint8(image)
    rgb = pixels[..., :3].expand(-1, -1, 3).contiguous()
    alpha = pixels[..., 3] if image.shape[2] == 4 else None
    if mask is not None:
        opacity = _convert_to_uint8(1 - mask.float())
        alpha = opacity if alpha is None else torch.minimum(alpha, opacity)
    # Load Image's conversion to floats turns an opaque 255 into 254.
    if alpha is None or alpha.min() >= 254:
        return rgb
    canvas = Image.new("RGB", (rgb.shape[1], rgb.shape[0]), "white")
    canvas.paste(Image.fromarray(rgb.numpy()), mask=Image.fromarray(alpha.masked_fill(alpha == 254, 255).numpy()))
    return torch.from_numpy(np.array(canvas))


def resize_to_cover(image: Tensor, height: int, width: int) -> Tensor:
    """Center-crops `image`, [height, width, channels], to the target aspect ratio, and resizes it to the target."""
    scale = min(image.shape[0] / height, image.shape[1] / width)
    top, left = (
        round((side - target_side * scale) / 2 - 0.01)
        for side, target_side in zip(image.shape, (height, width), strict=False)
    )
    cropped = image[top : image.shape[0] - top, left : image.shape[1] - left].permute(2, 0, 1)[None]
    return F.interpolate(cropped, (height, width), mode="bicubic", antialias=True)[0].permute(1, 2, 0)


def _convert_to_uint8(values: Tensor) -> Tensor:
    if values.is_floating_point():
        values = (values.float() * 255).nan_to_num_().clamp_(0, 255).round_()
    return values.to("cpu", torch.uint8)


def _convert_to_srgb_tensor(pil_image: Image.Image) -> Tensor:
    if pil_image.mode[0] in "IF":  # `convert` would clip these at 255
        return torch.from_numpy(np.array(pil_image, np.float32))[..., None] / (1 if pil_image.mode == "F" else 65535)
    mode = "RGBA" if pil_image.has_transparency_data else "RGB"
    if profile := pil_image.info.get("icc_profile"):
        source = pil_image if pil_image.mode in ("CMYK", mode) else pil_image.convert(mode)
        with suppress(ImageCms.PyCMSError):  # viewers ignore a profile that is damaged or for another color model
            srgb = ImageCms.createProfile("sRGB")
            pil_image = ImageCms.profileToProfile(source, io.BytesIO(profile), srgb, outputMode=mode) or pil_image
    return torch.from_numpy(np.array(pil_image.convert(mode)))
