"""Finds and validates the components of a Wan model, and loads each on demand."""

import math
from pathlib import Path

import torch

from ...devices import get_free_memory, resolve_precision
from ...errors import ErrorCollector, ViperError
from ..config import WanConfig
from .backend import DiffusersBackend
from .comfy_installation import ComfyInstallation
from .denoiser import Denoiser
from .dit import DitFile
from .text_encoder import TextEncoder, TextEncoderFile
from .vae import VaeFile, VideoVae

SAMPLING_RESERVE_BYTES = 5 << 30
"""Device memory that is left free for sampling, beside an expert's blocks."""
SUBDIRECTORIES = {
    "dit": "transformer",
    "high_noise": "transformer",
    "low_noise": "transformer_2",
    "vae": "vae",
    "text_encoder": "text_encoder",
}


class WanLoader:
    """Takes the keys of a config's [model] table. `paths` names components by the keys of `SUBDIRECTORIES`.

    `experts` restricts it to a prefix of the model's experts. Its backend then serves only their noise range.
    """

    encoders: tuple[str, ...] = ("vae", "text_encoder")
    stored_dtype = torch.bfloat16

    def __init__(
        self,
        wan_config: WanConfig,
        device: torch.device,
        *,
        folder: Path | None = None,
        precision: str = "auto",
        fp8: bool = False,
        offload_blocks: int = 0,
        gradient_checkpointing: bool = True,
        comfyui: Path | None = None,
        experts: tuple[str, ...] = (),
        **paths: Path | None,
    ) -> None:
        self.wan_config, self.device = wan_config, device
        self.dtype = resolve_precision(precision, device, self.stored_dtype)
        self.fp8, self.offload_blocks, self.gradient_checkpointing = fp8, offload_blocks, gradient_checkpointing
        self.vae: VaeFile | None = None
        self.text_encoder: TextEncoderFile | None = None
        self.dits: list[DitFile] = []

        errors, components = ErrorCollector(), (*wan_config.experts, *self.encoders)
        installation = ComfyInstallation(comfyui) if comfyui else None
        if fp8 and device.type == "mps":
            errors.append("Apple's GPUs have no fp8. Set fp8 = false under [model], or leave out --fp8.")
        for component in SUBDIRECTORIES:
            if paths.get(component) and component not in components:
                errors.append(f"{wan_config.name} has no {component}. Its components are: {', '.join(components)}.")
        for component in (*(experts or wan_config.experts), *self.encoders):
            with errors.collect():
                path = paths.get(component) or (folder and folder / SUBDIRECTORIES[component])
                if not path and installation:
                    path = installation.find_wan_component(wan_config, component)
                path = path or self.get_default_path(component)
                if component == "vae":
                    self.vae = VaeFile(path, component, wan_config)
                elif component == "text_encoder":
                    self.text_encoder = TextEncoderFile(path, component)
                else:
                    self.dits.append(DitFile(path, component, wan_config))
        errors.raise_if_any()
        self.dim = self.dits[0].dim
        self._check_components()

    def load_vae(self) -> VideoVae:
        assert self.vae
        return self.vae.load(self.device)

    def load_text_encoder(self) -> TextEncoder:
        assert self.text_encoder
        return self.text_encoder.load(self.device, self.dtype)

    def load_backend(self, expert_count: int | None = None) -> DiffusersBackend:
        """Loads the first `expert_count` experts, or all of them."""
        experts = [dit.load(self.device, self.dtype, self.fp8, self.offload_blocks) for dit in self.dits[:expert_count]]
        if self.gradient_checkpointing:
            for expert in experts:
                expert.transformer.enable_gradient_checkpointing()
        return DiffusersBackend(self.wan_config, experts, self.device)

    def load_expert_with_offload(self, expert: int) -> Denoiser:
        """Loads the expert at index `expert` for sampling, and offloads only the blocks that do not fit the device."""
        dit = self.dits[expert]
        sizes = dit.compute_block_bytes(self.device, self.dtype, self.fp8)
        missing_bytes = max(0, sum(sizes) + SAMPLING_RESERVE_BYTES - get_free_memory(self.device))
        return dit.load(self.device, self.dtype, self.fp8, math.ceil(missing_bytes / sizes[0]))

    def get_default_path(self, component: str) -> Path:
        """Returns the path of a `component` that the config does not locate. Only a subclass can have one."""
        raise ViperError(
            f"{self.wan_config.name} needs its {component}. Name that file, a ComfyUI directory or a diffusers one."
        )

    def _check_components(self) -> None:
        for dit in self.dits:
            if dit.dim != self.dim or (self.text_encoder and self.text_encoder.dim != dit.text_dim):
                raise dit.reader.make_error("does not have the hidden sizes of the model's other components")
        for dit, other in zip(self.dits, ("low", "high"), strict=False):
            if self.wan_config.matches_expert_name(f"{other}_noise", dit.reader.path.name):
                raise dit.reader.make_error(f"is named as the {other}-noise expert", "Swap the two.")
        if len(self.dits) > 1 and len({dit.reader.compute_fingerprint() for dit in self.dits}) == 1:
            raise self.dits[1].reader.make_error("is the same model as high_noise", "Name the low-noise expert.")
