"""Loads the miniature's DiT, with its parameter-free substitutes for the VAE and umT5."""

from pathlib import Path

import torch

from ..models.wan.config import MINIATURE, WanConfig
from ..models.wan.diffusers.loader import WanLoader
from ..models.wan.diffusers.text_encoder import TextEncoder
from ..models.wan.diffusers.vae import VideoVae
from . import WEIGHTS_DIRECTORY
from .encoders import BlockDctVae, embed_words


class MiniatureLoader(WanLoader):
    encoders = ()
    stored_dtype = torch.float32

    def load_vae(self) -> VideoVae:
        return BlockDctVae()

    def load_text_encoder(self) -> TextEncoder:
        return embed_words

    def get_default_path(self, component: str) -> Path:
        return WEIGHTS_DIRECTORY / "dit.safetensors"


def select_loader_class(wan_config: WanConfig) -> type[WanLoader]:
    """Returns the loader for `wan_config`. The miniature has no VAE or text encoder files to load."""
    return MiniatureLoader if wan_config is MINIATURE else WanLoader
