"""Resolves a model to a local directory, and downloads it only if there is no copy on disk."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .errors import ViperError
from .progress import Progress, no_op_progress


@dataclass(frozen=True)
class Catalog:
    """The known repositories, files and validation of one model type."""

    known_repos: Mapping[str, str]
    """Maps model names to hub ids. The first is the default."""
    patterns: tuple[str, ...]
    """Glob patterns of the files to download."""
    is_model_directory: Callable[[Path], bool]
    """Returns whether a directory contains this model type, even an incomplete copy."""
    validate: Callable[[Path], None]
    """Raises a `ViperError` that names a missing or corrupt file in a directory."""
    fallback_repos: Mapping[str, str] = field(default_factory=dict)
    """Maps each file that all these models share to the hub id to use if a model's own repository lacks it."""


def get_model_name(model: str | Path) -> str:
    """Returns the model name of a directory, a hub id or a snapshot path in the Hugging Face cache."""
    path = Path(model).absolute()
    return path.parents[1].name.rpartition("--")[2] if path.parent.name == "snapshots" else path.name


def resolve(model: str | Path, catalog: Catalog, progress: Progress = no_op_progress) -> Path:
    """Returns the validated directory of `model`, which is a directory, a known name or a hub id."""
    directory = Path(model).expanduser()
    if directory.is_dir():
        catalog.validate(directory)
        return directory
    repo = catalog.known_repos.get(str(model), str(model))
    if directory.is_absolute() or repo.count("/") != 1 or repo.startswith((".", "~")) or Path(repo).parent.is_dir():
        raise ViperError(f"'{model}' is not a directory, a hub id or one of: {', '.join(catalog.known_repos)}.")
    return fetch_model(repo, catalog, progress)


def find_cached_model(repo: str, catalog: Catalog) -> Path | None:
    """Returns the directory of `repo` in the Hugging Face cache, or None if it is absent or incomplete."""
    from huggingface_hub import snapshot_download

    try:
        directory = Path(snapshot_download(repo, allow_patterns=list(catalog.patterns), local_files_only=True))
        catalog.validate(directory)
    except (OSError, ValueError, ViperError):
        return None
    return directory


def fetch_model(
    repo: str, catalog: Catalog, progress: Progress = no_op_progress, target_directory: Path | None = None
) -> Path:
    """Returns the cached copy of `repo` if complete. Otherwise downloads it to `target_directory` or the cache."""
    from .download import download_snapshot

    if directory := find_cached_model(repo, catalog):
        return directory

    # An interrupted download resumes in a hidden directory, so it is never mistaken for a complete model.
    partial_directory = target_directory and target_directory.with_name(f".{target_directory.name}.partial")
    try:
        stage = f"Downloading {get_model_name(repo)}"
        directory = download_snapshot(repo, list(catalog.patterns), partial_directory, stage, progress)
        for name, fallback_repo in catalog.fallback_repos.items():
            if not (directory / name).is_file():
                shutil.copyfile(
                    download_snapshot(fallback_repo, [name], None, stage, progress) / name, directory / name
                )
        catalog.validate(directory)
    except (OSError, ViperError) as error:
        raise ViperError(
            f"Could not download {repo}. Check the name, the network and the free disk space, then try again; or get "
            f"the files from https://huggingface.co/{repo} and put them in "
            f"{target_directory or 'an empty directory'}. ({error})"
        ) from error
    if target_directory is None:
        return directory
    if target_directory.is_dir():  # left empty by the user; Windows cannot rename onto it
        target_directory.rmdir()
    return directory.rename(target_directory)
