"""DINOv2, whose class token attends to an image's main objects."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ...devices import select_compute_dtype
from ...errors import ViperError
from ...files import open_safetensors, read_json, require_files
from ...hub import Catalog
from ...pretrained import load_pretrained
from ..config import SCENE
from ..sam import normalize_image
from .regions import fit_size, resize_image

DINO = "dinov2-small"
WORKING_MEMORY = 1 << 28
"""Bytes."""
PATCH_GRID_SIDE = 28
"""Patches along the image's longer side."""
RIDGE_PENALTY = 0.05
HIDDEN_SIZE = 384
"""The support classifier is fitted to this model's features."""


@dataclass(frozen=True, eq=False)
class PatchEncoding:
    """DINOv2's output for each patch of an image."""

    attention: np.ndarray
    """float32 [rows, columns]: the last layer's class attention, with a mean of 1."""
    features: np.ndarray
    """float32 [rows, columns, channels], of unit length."""

    def compute_coverage(self, mask: np.ndarray) -> np.ndarray:
        """The fraction of each patch inside `mask`, which spans the same image at any size."""
        return resize_image(mask.astype(np.float32), *self.attention.shape[::-1])

    def are_same_class(self, mask: np.ndarray, other: np.ndarray) -> bool:
        """Whether the patches in `mask` have close neighbors among those in `other`, by their mean cosine."""
        features, others = (self.features[self.compute_coverage(region) > 0.5] for region in (mask, other))
        if not features.size or not others.size:
            return False
        return bool((features @ others.T).max(axis=1).mean() > SCENE.match_similarity)

    def compute_affinity(self, mask: np.ndarray) -> np.ndarray:
        """[rows, columns]: about 1 for a patch that resembles `mask`, and -1 for one that resembles the background.

        It is a ridge regression on the features. The background is the patches outside `mask` with little attention,
        so a part that `mask` lacks is in neither class.
        """
        inside = self.compute_coverage(mask).ravel()
        outside = (1 - inside) * np.maximum(1 - self.attention.ravel(), 0)
        positive, negative = (weights / max(weights.sum(), 1) for weights in (inside, outside))
        features = self.features.reshape(len(inside), -1)
        centered = features - (positive + negative) @ features / 2
        covariance = centered.T * (positive + negative) @ centered + RIDGE_PENALTY * np.eye(features.shape[1])
        direction = np.linalg.solve(covariance, centered.T @ (positive - negative))
        return np.asarray(centered @ direction, np.float32).reshape(self.attention.shape)


class Dino(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    @torch.no_grad()
    def encode_patches(self, image: np.ndarray) -> PatchEncoding:
        """`image` is uint8 [height, width, 3]."""
        columns, rows = fit_size(image.shape, PATCH_GRID_SIDE)
        patch_size = self.model.config.patch_size
        pixels = normalize_image(resize_image(image, columns * patch_size, rows * patch_size), self.model)
        output = self.model(pixels, output_attentions=True)
        attention = output.attentions[-1][0, :, 0, 1:].float().cpu().mean(0).view(rows, columns)
        features = nn.functional.normalize(output.last_hidden_state[0, 1:].float().cpu()).view(rows, columns, -1)
        return PatchEncoding((attention / attention.mean()).numpy(), features.numpy())


def load_dino(directory: Path, device: torch.device | None = None) -> Dino:
    """On `device` in the precision that suits it; with no device, in float32 on the CPU."""
    from transformers import Dinov2Model

    _check_directory(directory)
    model = load_pretrained(Dinov2Model, directory, dtype=torch.float32)
    model.set_attn_implementation("eager")  # SDPA returns no attention weights
    dino = Dino(model).requires_grad_(False)
    return dino if device is None else dino.to(device, select_compute_dtype(device, torch.bfloat16))


def _is_dino_directory(directory: Path) -> bool:
    try:
        return read_json(directory / "config.json").get("model_type") == "dinov2"
    except ViperError:
        return False


def _check_directory(directory: Path) -> None:
    if read_json(directory / "config.json").get("model_type") != "dinov2":
        raise ViperError(f"{directory} is not a DINOv2 model in transformers' layout. Replace it with facebook/{DINO}.")
    if (hidden_size := read_json(directory / "config.json").get("hidden_size")) != HIDDEN_SIZE:
        raise ViperError(
            f"{directory} has hidden_size {hidden_size}, not {HIDDEN_SIZE}. Replace it with facebook/{DINO}."
        )
    require_files(directory, ["model.safetensors"])
    with open_safetensors(directory / "model.safetensors"):
        pass


CATALOG = Catalog(
    {DINO: f"facebook/{DINO}"}, ("config.json", "model.safetensors"), _is_dino_directory, _check_directory
)
