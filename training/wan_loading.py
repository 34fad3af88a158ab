"""Opens the Wan model that a config's [model] table names. Needs the `train` extra."""

import torch

from ..models.wan.diffusers.loader import WanLoader
from .config import ModelConfig


def open_wan(
    config: ModelConfig, device: torch.device, experts: tuple[str, ...] = (), loader_class: type[WanLoader] = WanLoader
) -> WanLoader:
    """Validates the model's files without loading them. `experts` restricts it to a prefix of the model's experts.

    A model with other components than Wan's, such as the miniature, needs its own `loader_class`.
    """
    options = {key: value for key, value in vars(config).items() if key != "type"}
    return loader_class(config.wan_config, device, experts=experts, **options)
