"""The MLLMs that the loader offers: directories in models/LLM, and ComfyUI's own Qwen3-VL files in text_encoders."""

from pathlib import Path

import folder_paths

from ...models import hub
from ...models.files import compute_file_fingerprint, open_safetensors
from ...models.mllm import CATALOG
from ...models.mllm.loading import CONFIG_ONLY_CATALOG
from ...models.mllm.single_file import SingleFileCheckpoint
from .model_directories import ModelDirectories
from .progress import create_node_progress

MODEL_DIRECTORIES = ModelDirectories("LLM", CATALOG)


def list_names() -> list[str]:
    return [*MODEL_DIRECTORIES.list_names(), *_list_single_files()]


def get_model_name(option: str) -> str:
    checkpoint = _list_single_files().get(option)
    return checkpoint.model if checkpoint else option


def resolve_source(option: str) -> tuple[Path, SingleFileCheckpoint | None]:
    """Returns a model directory and None, or a config and tokenizer directory and a single-file checkpoint."""
    checkpoints = _list_single_files()
    checkpoint = checkpoints.get(option)
    if not checkpoint and not MODEL_DIRECTORIES.find_local_directory(option):
        checkpoint = next(
            (checkpoint for checkpoint in checkpoints.values() if checkpoint.model == option and not checkpoint.is_fp8),
            None,
        )
    if not checkpoint:
        return MODEL_DIRECTORIES.resolve_directory(option), None
    open_safetensors(checkpoint.path)
    config_directory = MODEL_DIRECTORIES.list_roots()[0] / ".configs" / checkpoint.model
    if directory := MODEL_DIRECTORIES.find_local_directory(checkpoint.model) or (
        config_directory.is_dir() and config_directory
    ):
        CONFIG_ONLY_CATALOG.validate(directory)
        return directory, checkpoint
    return hub.fetch_model(
        CATALOG.known_repos[checkpoint.model], CONFIG_ONLY_CATALOG, create_node_progress(), config_directory
    ), checkpoint


def compute_mllm_fingerprint(option: str | None) -> object:
    """`option` is None for a linked input, which includes every model."""
    paths = [
        checkpoint.path for name, checkpoint in _list_single_files().items() if option in (name, checkpoint.model, None)
    ]
    return MODEL_DIRECTORIES.compute_fingerprint(option), compute_file_fingerprint(*paths)


def _list_single_files() -> dict[str, SingleFileCheckpoint]:
    names = [
        name for name in folder_paths.get_filename_list("text_encoders") if SingleFileCheckpoint.from_path(Path(name))
    ]
    paths = {name: folder_paths.get_full_path("text_encoders", name) for name in names}
    return {
        name: checkpoint
        for name, path in paths.items()
        if path and (checkpoint := SingleFileCheckpoint.from_path(Path(path)))
    }
