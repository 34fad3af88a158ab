"""Reads a model's tensors by diffusers' keys, from a diffusers directory or a single safetensors file."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor, nn

from ...errors import ViperError
from ...files import FLOAT_TYPES, open_safetensors, read_shard_index
from ...fp8 import normalize_scale_key

FP8_TYPES = ("F8_E4M3", "F8_E5M2")
Renames = Sequence[tuple[str, str]]
"""Regular expressions and their replacements, applied in order."""


class CheckpointReader:
    """The constructor reads only headers. `setting` is the config key or option that named `path`, for messages."""

    def __init__(self, path: Path, setting: str, renames: Renames = ()) -> None:
        self.path, self.setting = path, setting
        self.files = self._list_files()
        self.metadata: dict[str, str] = {}
        self.weight_map: dict[str, tuple[Path, str]] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.dtypes: dict[str, str] = {}
        for file in self.files:
            with _open_unmapped(file) as handle:
                self.metadata.update(handle.metadata() or {})
                for stored_key in handle.keys():  # noqa: SIM118
                    view, name = handle.get_slice(stored_key), rename_key(normalize_scale_key(stored_key), renames)
                    self.dtypes[name] = view.get_dtype()
                    self.weight_map[name], self.shapes[name] = (file, stored_key), tuple(view.get_shape())
        for name in filter(re.compile(r".*\.weight").fullmatch, self.shapes):
            scales = math.prod(self.shapes.get(f"{name}_scale", ()))
            if self.dtypes[name] not in (*FLOAT_TYPES, *FP8_TYPES) or scales != 1:
                raise self.make_error(
                    "has an unsupported quantisation format", "Use the fp8_scaled, fp16 or bf16 file."
                )

    def make_error(self, cause: str, remedy: str = "Choose the right file.") -> ViperError:
        return ViperError(f"{self.setting}: {self.path} {cause}. {remedy}")

    def count_keys(self, pattern: str) -> int:
        return sum(bool(re.fullmatch(pattern, name)) for name in self.shapes)

    def is_fp8(self, name: str) -> bool:
        return self.dtypes[name] in FP8_TYPES

    def read_tensor(self, name: str) -> Tensor:
        """Reads the tensor `name`. An fp8 tensor is dequantised to float32."""
        return (
            self.read_raw_tensor(name).float().mul_(self.read_scale(name))
            if self.is_fp8(name)
            else self.read_raw_tensor(name)
        )

    def read_scale(self, name: str) -> Tensor:
        """Reads the scalar that dequantises the fp8 tensor `name`, or returns 1 if there is none."""
        scale = f"{name}_scale"
        return self.read_raw_tensor(scale).float().reshape(()) if scale in self.shapes else torch.ones(())

    def read_raw_tensor(self, name: str) -> Tensor:
        file, stored_key = self.weight_map[name]
        with _open_unmapped(file) as handle:
            tensor: Tensor = handle.get_tensor(stored_key)
        return tensor

    def build_meta_model(self, description: str, build: Callable[[], nn.Module]) -> Any:
        """Calls `build` on the meta device, and raises unless the checkpoint has every parameter in its shape.

        `description` names the expected model in the error message.
        """
        try:
            with init_empty_weights():
                model = build()
        except (KeyError, IndexError, ValueError, ZeroDivisionError):
            raise self.make_error(f"is not {description}") from None
        for name, parameter in model.named_parameters():
            if self.shapes.get(name) != parameter.shape:
                raise self.make_error(f"is not {description}: {name} is missing or has the wrong shape")
        return model.requires_grad_(False).eval()

    def load_into(self, model: nn.Module, device: torch.device, dtype: Callable[[str], torch.dtype]) -> None:
        """Loads each parameter of `model` that is still on the meta device. `dtype` maps its key to its dtype."""
        for name, parameter in list(model.named_parameters()):
            if parameter.is_meta:
                owner, _, leaf = name.rpartition(".")
                tensor = self.read_tensor(name).to(device, dtype(name), copy=True)
                setattr(model.get_submodule(owner), leaf, nn.Parameter(tensor, requires_grad=False))

    def compute_fingerprint(self) -> str:
        """Hashes the headers and the first 4,096 bytes of each tensor, so the result does not depend on the path."""
        digest = hashlib.sha256()
        for file in self.files:
            with file.open("rb") as stream:
                header = stream.read(int.from_bytes(stream.read(8), "little"))
                digest.update(header)
                for entry in json.loads(header).values():
                    if "data_offsets" in entry:
                        stream.seek(8 + len(header) + entry["data_offsets"][0])
                        digest.update(stream.read(4096))
        return digest.hexdigest()

    def _list_files(self) -> list[Path]:
        if not self.path.exists():
            raise self.make_error("does not exist", "Check the path.")
        if self.path.is_file():
            if self.path.suffix.lower() not in (".safetensors", ".sft"):
                raise self.make_error("is not a .safetensors file", "Use the fp8_scaled, fp16 or bf16 one.")
            return [self.path]
        indexes = sorted(self.path.glob("*.safetensors.index.json"))
        if not indexes:
            files = list(self.path.glob("*.safetensors"))
            if len(files) != 1:
                raise self.make_error(f"holds {len(files)} .safetensors files and no index", "Download it again.")
            return files
        names = read_shard_index(indexes[0])
        if missing := [name for name in names if not (self.path / name).is_file()]:
            raise self.make_error(f"lacks {', '.join(missing)}", "Download the missing shards into that directory.")
        return [self.path / name for name in names]


def _open_unmapped(file: Path) -> Any:
    """Opens `file` without mmap, which the operating system refuses for a file larger than its memory."""
    return open_safetensors(file, backend="pread")


def rename_key(name: str, renames: Renames) -> str:
    for pattern, replacement in renames:
        name = re.sub(pattern, replacement, name)
    return name
