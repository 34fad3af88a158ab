"""Finds model files in a ComfyUI installation, without importing ComfyUI."""

import os
from pathlib import Path

import yaml

from ...errors import ViperError
from ...files import read_text
from ..config import WanConfig

DIT_CATEGORIES, VAE_CATEGORIES, TEXT_ENCODER_CATEGORIES = (
    ("diffusion_models", "unet"),
    ("vae",),
    ("text_encoders", "clip"),
)
UMT5 = TEXT_ENCODER_CATEGORIES, ("umt5_xxl_fp8_e4m3fn_scaled", "umt5_xxl_fp16")
COMPONENT_FILES = {
    "i2v-a14b": {
        **{
            expert: (DIT_CATEGORIES, (f"wan2.2_i2v_{expert}_14B_fp8_scaled", f"wan2.2_i2v_{expert}_14B_fp16"))
            for expert in ("high_noise", "low_noise")
        },
        "vae": (VAE_CATEGORIES, ("wan_2.1_vae",)),
        "text_encoder": UMT5,
    },
    "ti2v-5b": {
        "dit": (DIT_CATEGORIES, ("wan2.2_ti2v_5B_fp16",)),
        "vae": (VAE_CATEGORIES, ("wan2.2_vae",)),
        "text_encoder": UMT5,
    },
}
"""Each component's model categories and file stems, in order of preference. The templates' file is first."""


class ComfyInstallation:
    def __init__(self, root: Path) -> None:
        """`root` is ComfyUI's directory, or the outer directory of its portable build."""
        self.root = root / "ComfyUI" if (root / "ComfyUI" / "models").is_dir() else root

    def find_wan_component(self, wan_config: WanConfig, component: str) -> Path:
        """Returns the path of `component` under one of its published names, or raises with the expected location."""
        if wan_config.name not in COMPONENT_FILES:
            raise ViperError(f"ComfyUI has no files of {wan_config.name}. Leave comfyui out.")
        categories, stems = COMPONENT_FILES[wan_config.name][component]
        for stem in stems:
            if path := self.find_model(categories, f"{stem}.safetensors"):
                return path
        raise ViperError(
            f"{component}: {self.root / 'models' / categories[0]} has no {stems[0]}.safetensors. Download it there, "
            f"name another file as {component}, or set comfyui to ComfyUI's directory, which holds models/."
        )

    def find_model(self, categories: tuple[str, ...], name: str) -> Path | None:
        """Searches `categories` recursively for a file or directory called `name`, ignoring case."""
        visited = set()
        for top in (directory for category in categories for directory in self._list_search_directories(category)):
            for directory, children, files in os.walk(top, followlinks=True):
                children[:] = [] if os.path.realpath(directory) in visited else sorted(children)
                visited.add(os.path.realpath(directory))
                for entry in (*files, *children):
                    if entry.casefold() == name.casefold():
                        return Path(directory, entry)
        return None

    def _list_search_directories(self, category: str) -> list[Path]:
        """Lists the default directory of `category`, and those that extra_model_paths.yaml adds."""
        directories, extra_paths_file = [self.root / "models" / category], self.root / "extra_model_paths.yaml"
        try:
            sections = (extra_paths_file.is_file() and yaml.safe_load(read_text(extra_paths_file, 1 << 20))) or {}
            for section in filter(None, sections.values()):
                base = self.root / os.path.expandvars(os.path.expanduser(section.get("base_path", "")))
                directories += [base / line for line in section.get(category, "").splitlines() if line]
        except (yaml.YAMLError, AttributeError, TypeError):
            raise ViperError(
                f"{extra_paths_file} does not have the structure of ComfyUI's example. Correct it."
            ) from None
        return directories
