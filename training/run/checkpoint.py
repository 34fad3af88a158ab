"""The state that a run resumes from, and the settings that must not change when it does."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...models.errors import ViperError
from ...models.files import atomic_path
from ...models.hub import get_model_name
from ...models.wan.diffusers.loader import WanLoader
from ..config import STAGES, Config

CHECKPOINT_FILE = "checkpoint.pt"
FORMAT_VERSION = 1
MEASURED_PREFIX = "measured."
"""The prefix of the resume config's keys that hold measured values and not settings."""


@dataclass
class Checkpoint:
    """The contents of checkpoint.pt. The field names are its stored keys."""

    stage: str
    step: int
    recipe: dict[str, Any]
    """The result of `build_resume_config`, and the measured values."""
    anchor: str
    """The anchor clip's content hash."""
    offset: Tensor
    """`AdapterTokenSource.offset`, which is valid only with that anchor."""
    adapter: dict[str, Tensor]
    loras: list[dict[str, Tensor]]
    optimiser: dict[str, Any]

    def save(self, directory: Path) -> None:
        with atomic_path(directory / CHECKPOINT_FILE) as temporary_path, temporary_path.open("wb") as stream:
            torch.save({"format": FORMAT_VERSION, **vars(self)}, stream)
            stream.flush()
            os.fsync(stream.fileno())

    @classmethod
    def load_if_exists(cls, directory: Path) -> "Checkpoint | None":
        """Returns None for a new run. Raises if `directory` has results that a new run would overwrite."""
        path = directory / CHECKPOINT_FILE
        if not path.exists():
            if results := sorted(file.name for file in directory.glob("*.safetensors")):
                raise ViperError(
                    f"{directory} holds {results[0]}, but no {CHECKPOINT_FILE} to resume from. Choose another output."
                )
            return None
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
            if (version := state.pop("format")) == FORMAT_VERSION:
                return cls(**state)
        except Exception as error:  # corrupt bytes can make the unpickler raise any type
            raise ViperError(
                f"{path} is damaged. Choose another output, with adapter.start_from set to the last adapter."
            ) from error
        raise ViperError(f"{path} has format {version}, and this release reads {FORMAT_VERSION}. Update ComfyUI-VIPER.")

    @property
    def uses_legacy_defaults(self) -> bool:
        return "train.experts" not in self.recipe

    @property
    def measured_values(self) -> dict[str, float]:
        return {
            key.removeprefix(MEASURED_PREFIX): value
            for key, value in self.recipe.items()
            if key.startswith(MEASURED_PREFIX)
        }

    def check_resumable(self, config: Config, current: dict[str, Any]) -> None:
        """Raises if the resume config `current` differs from the stored one, except in the current stage's steps."""
        changes = [
            f"{key} was {_format_value(self.recipe.get(key))} and is now {_format_value(current.get(key))}"
            for key in {**self.recipe, **current}
            if self.recipe.get(key) != current.get(key)
            and not key.startswith(MEASURED_PREFIX)
            and not (key == f"{self.stage}.steps" and current.get(key, 0) >= self.step)
        ]
        if changes:
            raise ViperError(
                f"{config.output} holds a run with other settings: {'; '.join(changes)}. Restore them to resume it, or "
                "choose another output (adapter.start_from carries an adapter over)."
            )


def build_resume_config(config: Config, stage: str, global_batch_size: int, wan: WanLoader) -> dict[str, Any]:
    """Returns the settings that the weights depend on up to and including `stage`, keyed as `table.key`."""
    train, adapter = config.train, config.adapter
    fingerprints = [dit.reader.compute_fingerprint()[:12] for dit in wan.dits[: len(config.experts)]]
    tables = {
        "model": {"type": config.model.type, "weights": fingerprints},
        "adapter": {
            "mllm": get_model_name(adapter.mllm),
            **_select_fields(adapter, "queries query_std hidden frames max_pixels system_prompt question standardise"),
        },
        "train": {
            "batch_size x accumulation x processes": global_batch_size,
            **_select_fields(train, "seed draws shift warmup"),
            **(_select_fields(train, "feature_noise") if train.feature_noise else {}),
            **({} if config.uses_legacy_defaults and train.experts == "both" else _select_fields(train, "experts")),
        },
        **{name: asdict(table) for name, table in config.stages.items() if STAGES.index(name) <= STAGES.index(stage)},
    }
    return {f"{name}.{key}": value for name, table in tables.items() for key, value in table.items()}


def _format_value(value: object) -> str:
    return "unset" if value is None else f"{value!r:.60}"


def _select_fields(table: object, keys: str) -> dict[str, Any]:
    return {key: getattr(table, key) for key in keys.split()}
