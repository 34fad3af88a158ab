"""File I/O helpers, and the format of adapter, physics and LoRA files: safetensors with one JSON metadata entry."""

import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from .errors import ViperError

FORMAT_VERSION = 1
MAX_QUERIES = 1024
MAX_HIDDEN_SIZE = 16384
MAX_TENSORS = 64
MAX_HEADER_BYTES = 1 << 20
FLOAT_TYPES = ("F64", "F32", "F16", "BF16")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a temporary path that atomically replaces `path` if the block exits without an exception."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        yield temporary_path
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes_atomically(path: Path, content: bytes) -> None:
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(content)


def compute_file_fingerprint(*paths: Path) -> tuple[tuple[int, ...], ...]:
    """Returns a value that changes when any of `paths` is modified. It uses `stat`, and reads no content."""
    return tuple((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino) for stat in map(Path.stat, paths))


def compute_directory_fingerprint(directory: Path) -> tuple[tuple[int, ...], ...]:
    return compute_file_fingerprint(*sorted(path for path in directory.iterdir() if path.is_file()))


def serialize_tensors(tensors: Mapping[str, torch.Tensor], metadata: Mapping[str, Any]) -> bytes:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return save(tensors, {"viper": json.dumps({"format": FORMAT_VERSION, **metadata})})


@dataclass(frozen=True)
class ViperFile:
    """An open file with a validated header. Tensors are read on demand."""

    path: Path
    kind: str
    metadata: dict[str, Any]
    shapes: dict[str, tuple[int, ...]]
    handle: Any

    def make_error(self, cause: str) -> ViperError:
        return _make_invalid_file_error(self.path, self.kind, cause)

    def get_shape(self, name: str, rank: int) -> tuple[int, ...]:
        """Returns the shape of the tensor `name`. Raises unless it exists and has `rank` dimensions."""
        if name not in self.shapes:
            raise self.make_error(f"it has no tensor '{name}'")
        if len(self.shapes[name]) != rank:
            raise self.make_error(f"'{name}' has the shape {list(self.shapes[name])}, not {rank} dimensions")
        return self.shapes[name]

    def check_integer(self, label: str, value: object, minimum: int, maximum: int) -> int:
        """Returns `value` if it is an int from `minimum` to `maximum`. Otherwise raises an error that names `label`."""
        if type(value) is not int or not minimum <= value <= maximum:
            raise self.make_error(f"its {label} is {str(value)[:40]}, not an integer from {minimum:,} to {maximum:,}")
        return value

    def get_text(self, key: str, max_length: int) -> str:
        """Returns the metadata string `key`. Raises if it is missing or has over `max_length` characters."""
        value = self.metadata.get(key)
        if not isinstance(value, str) or len(value) > max_length:
            raise self.make_error(f"its '{key}' is not a string of at most {max_length:,} characters")
        return value

    def read_tensor(self, name: str) -> torch.Tensor:
        """Returns the tensor `name` as a finite float32 copy, which does not keep the file mapped."""
        if self.handle.get_slice(name).get_dtype() not in FLOAT_TYPES:
            raise self.make_error(f"'{name}' is not stored as 16, 32 or 64-bit floats")
        tensor: torch.Tensor = self.handle.get_tensor(name).to(torch.float32, copy=True)
        if not torch.stack(tensor.aminmax()).isfinite().all():
            raise self.make_error(f"'{name}' contains NaN or infinite values")
        return tensor


@contextmanager
def open_viper_file(path: Path, kind: str, max_tensors: int = MAX_TENSORS) -> Iterator[ViperFile]:
    """Opens `path` and validates its header. `kind` is the file type that error messages name."""
    if not path.is_file():
        raise ViperError(f"There is no {kind} file at {path}. Check the name.")
    with path.open("rb") as stream:
        if int.from_bytes(stream.read(8), "little") > MAX_HEADER_BYTES:
            raise _make_invalid_file_error(path, kind, "it is not safetensors, or its header is over 1 MiB")
    with open_safetensors(path) as handle:
        try:
            metadata = json.loads((handle.metadata() or {})["viper"])
            version = metadata["format"]
        except (KeyError, TypeError, ValueError, RecursionError):
            raise _make_invalid_file_error(path, kind, "it has no readable 'viper' metadata") from None
        if type(version) is not int or version != FORMAT_VERSION:
            raise ViperError(
                f"{path.name} has format {str(version)[:40]}, and this release reads {FORMAT_VERSION}. "
                "Update ComfyUI-VIPER."
            )
        names = handle.keys()
        if len(names) > max_tensors:
            raise _make_invalid_file_error(path, kind, f"it has more than {max_tensors} tensors")
        yield ViperFile(
            path, kind, metadata, {name: tuple(handle.get_slice(name).get_shape()) for name in names}, handle
        )


def open_safetensors(path: Path, **options: Any) -> Any:
    """Calls `safe_open`, and converts its error to a `ViperError`."""
    try:
        return safe_open(path, "pt", **options)
    except SafetensorError as error:
        raise ViperError(f"{path} is truncated or damaged. Download or copy it again. ({error})") from error


def require_files(directory: Path, names: Iterable[str]) -> None:
    if missing := [name for name in names if not (directory / name).is_file()]:
        raise ViperError(f"{directory} lacks {', '.join(missing)}. Download the missing files there.")


def read_text(path: Path, max_bytes: int) -> str:
    """Returns the content of a UTF-8 file of at most `max_bytes`, without its byte order mark."""
    if path.stat().st_size > max_bytes:
        raise ViperError(f"{path} is over the limit of {max_bytes:,} bytes. Check that it is the right file.")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        instruction = "in a spreadsheet, as CSV UTF-8" if path.suffix.lower() == ".csv" else "any text editor can"
        raise ViperError(f"{path} is not UTF-8 text. Save it again as UTF-8 ({instruction}).")
    return text


def read_json(path: Path) -> dict[str, Any]:
    """Returns the JSON object in a model's config or index file."""
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise ViperError(f"{path.parent} lacks {path.name}. Download it into that directory.") from None
    except (TypeError, ValueError) as error:
        raise ViperError(f"{path} is truncated or damaged. Download it again. ({error})") from error


def read_shard_index(path: Path) -> dict[str, set[str]]:
    """Returns the tensor names of each shard file in the index at `path`."""
    weight_map = read_json(path).get("weight_map", {})
    return {
        shard: {name for name in weight_map if weight_map[name] == shard} for shard in sorted(set(weight_map.values()))
    }


def _make_invalid_file_error(path: Path, kind: str, cause: str) -> ViperError:
    return ViperError(f"{path.name} is not a usable VIPER {kind} file: {cause}. Choose another, or make it again.")
