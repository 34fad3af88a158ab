"""Finds the pack's models in ComfyUI's model directories, and lists them for combo inputs."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import folder_paths

from ...models import hub
from ...models.errors import ViperError
from ...models.files import compute_directory_fingerprint
from .progress import create_node_progress

ADAPTER_DIRECTORY_NAME, PHYSICS_DIRECTORY_NAME = "viper", "physics"


def register_model_directory(kind: str) -> None:
    """Adds `models/<kind>` to the paths that `extra_model_paths.yaml` and other packs have registered."""
    folder_paths.add_model_folder_path(kind, str(Path(folder_paths.models_dir, kind)))


def create_user_directories() -> None:
    """Creates models/viper and input/physics, where the docs tell users to put files."""
    for parent, name in (
        (folder_paths.models_dir, ADAPTER_DIRECTORY_NAME),
        (folder_paths.get_input_directory(), PHYSICS_DIRECTORY_NAME),
    ):
        with suppress(OSError):  # a shared models directory may be read-only
            Path(parent, name).mkdir(parents=True, exist_ok=True)


def list_adapters() -> list[str]:
    register_model_directory(ADAPTER_DIRECTORY_NAME)
    return [
        name for name in folder_paths.get_filename_list(ADAPTER_DIRECTORY_NAME) if name.lower().endswith(".safetensors")
    ]


@dataclass(frozen=True)
class ModelDirectories:
    """The models under `models/<kind>` and its extra paths, plus the catalog's known ones."""

    kind: str
    catalog: hub.Catalog

    def list_names(self) -> list[str]:
        return list(dict.fromkeys([*self.catalog.known_repos, *sorted(self._scan_roots())]))

    def resolve_directory(self, name: str) -> Path:
        """Returns the validated directory of the model `name`. Only a known model with no local copy is downloaded."""
        if directory := self._scan_roots().get(name):
            self.catalog.validate(directory)
            return directory
        if name not in self.catalog.known_repos:
            raise ViperError(f"There is no model '{name}' in models/{self.kind}. Put it there, or choose another.")
        return hub.fetch_model(
            self.catalog.known_repos[name], self.catalog, create_node_progress(), self.list_roots()[0] / name
        )

    def find_local_directory(self, name: str) -> Path | None:
        repo = self.catalog.known_repos.get(name)
        return self._scan_roots().get(name) or (hub.find_cached_model(repo, self.catalog) if repo else None)

    def compute_fingerprint(self, name: str | None) -> object:
        """Changes whenever the model's files do. `name` is None for a linked input, which includes every model."""
        directories = (
            self.find_local_directory(candidate) for candidate in self.list_names() if name in (candidate, None)
        )
        return tuple(compute_directory_fingerprint(directory) for directory in directories if directory)

    def list_roots(self) -> list[Path]:
        register_model_directory(self.kind)
        return [Path(root) for root in folder_paths.get_folder_paths(self.kind)]

    def _scan_roots(self) -> dict[str, Path]:
        """Maps model names to directories, also one level down, where other packs use `LLM/Qwen-VL/<name>`."""
        directories: dict[str, Path] = {}
        for root in self.list_roots():
            for directory in (*sorted(root.glob("[!.]*")), *sorted(root.glob("[!.]*/[!.]*"))):
                is_known = (
                    directory.name in self.catalog.known_repos and directory.is_dir() and any(directory.iterdir())
                )
                if is_known or (directory.is_dir() and self.catalog.is_model_directory(directory)):
                    directories.setdefault(directory.name, directory)
        return directories
