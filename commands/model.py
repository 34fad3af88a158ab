"""The options that select a Wan model, for the commands that run one."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from ..models.errors import ViperError
from ..models.wan.config import WAN_CONFIGS
from .options import add_device_argument

if TYPE_CHECKING:
    from ..models.wan.diffusers.loader import WanLoader
    from ..models.wan.diffusers.lora import LoraFile


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model", "The keys of a training config's [model] table.")
    group.add_argument("--type", choices=WAN_CONFIGS, required=True)
    group.add_argument("--comfyui", type=Path, help="ComfyUI's directory, to find the components not named below")
    group.add_argument("--folder", type=Path, help="a diffusers directory, instead of --comfyui")
    for component in ("dit", "high-noise", "low-noise", "vae", "text-encoder"):
        group.add_argument(f"--{component}", type=Path, metavar="FILE")
    group.add_argument("--lora", type=Path, nargs="+", default=[], help="the adapt stage's LoRAs, high noise first")
    group.add_argument("--precision", choices=("auto", "bf16", "fp32"), default="auto")
    group.add_argument("--fp8", action="store_true", help="store the DiT's weights as fp8")
    group.add_argument("--offload-blocks", type=int, default=0, metavar="N", help="keep N blocks in main memory")
    add_device_argument(parser)


def open_model(args: argparse.Namespace, experts: tuple[str, ...] = ()) -> "tuple[WanLoader, list[LoraFile]]":
    """Returns the validated loader and LoRA files, with no weights loaded. `experts` limits it to those experts."""
    from ..demo.loader import select_loader_class
    from ..models.devices import select_device
    from ..models.wan.diffusers.lora import LoraFile
    from ..training.config import ModelConfig
    from ..training.wan_loading import open_wan

    config = ModelConfig(
        **{field.name: getattr(args, field.name) for field in fields(ModelConfig) if field.name in args}
    )
    wan_config = config.wan_config
    if len(args.lora) > len(wan_config.experts):
        raise ViperError(
            f"{wan_config.name} takes one LoRA for each of: {', '.join(wan_config.experts)}. Name them in that order."
        )
    wan = open_wan(config, select_device(args.device), experts, loader_class=select_loader_class(wan_config))
    loras = [LoraFile(path, dit.dim, dit.num_layers) for path, dit in zip(args.lora, wan.dits, strict=False)]
    for expert, lora in enumerate(loras):
        lora.check_expert(wan_config, expert)
    return wan, loras
