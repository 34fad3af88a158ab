"""Loads SAM 2.1 as a video model and an image model that share one vision encoder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..devices import select_compute_dtype
from ..errors import ViperError
from ..files import open_safetensors, read_json, require_files
from ..hub import Catalog
from ..pretrained import load_pretrained, suppress_transformers_logging
from .config import SAM

VIDEO_SIDE, IMAGE_SIDE = 224, 512
"""Input sides in pixels. The published one is 1024; a crop that follows the object needs a twentieth of that area."""
WORKING_MEMORY = 1 << 29
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Sam(nn.Module):
    def __init__(self, video: Any, image: Any) -> None:
        super().__init__()
        self.video, self.image = video, image


def load_sam(directory: Path, device: torch.device | None = None) -> Sam:
    """Returns the model on `device` in the precision that suits it; with no device, in float32 on the CPU."""
    from transformers import Sam2Config, Sam2Model, Sam2VideoConfig, Sam2VideoModel

    _check_directory(directory)
    parts = []
    for model_class, config_class, side in (
        (Sam2VideoModel, Sam2VideoConfig, VIDEO_SIDE),
        (Sam2Model, Sam2Config, IMAGE_SIDE),
    ):
        with suppress_transformers_logging():
            config = config_class.from_dict(_resize_config(read_json(directory / "config.json"), side))
        parts.append(load_pretrained(model_class, directory, config=config, dtype=torch.float32))
    video, image = parts
    image.vision_encoder = video.vision_encoder
    sam = Sam(video, image).requires_grad_(False)
    return sam if device is None else sam.to(device, select_compute_dtype(device, torch.bfloat16))


def _resize_config(config: dict[str, Any], side: int) -> dict[str, Any]:
    config["image_size"] = config["prompt_encoder_config"]["image_size"] = side
    config["vision_config"]["backbone_feature_sizes"] = [[side // stride] * 2 for stride in (4, 8, 16)]
    return config | {"memory_attention_rope_feat_sizes": [side // 16] * 2}


def normalize_image(image: np.ndarray, model: Any) -> Tensor:
    """Converts uint8 [height, width, 3] to the [1, 3, height, width] input of SAM or DINOv2, on `model`'s device."""
    pixels = (torch.from_numpy(image) / 255 - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
    return pixels.permute(2, 0, 1)[None].to(model.device, model.dtype)


def _is_sam_directory(directory: Path) -> bool:
    try:
        return read_json(directory / "config.json").get("model_type") == "sam2_video"
    except ViperError:
        return False


def _check_directory(directory: Path) -> None:
    if read_json(directory / "config.json").get("model_type") != "sam2_video":
        raise ViperError(f"{directory} is not a SAM 2.1 model in transformers' layout. Choose {SAM}.")
    require_files(directory, ["model.safetensors"])
    with open_safetensors(directory / "model.safetensors"):
        pass


CATALOG = Catalog({SAM: f"facebook/{SAM}"}, ("config.json", "model.safetensors"), _is_sam_directory, _check_directory)
