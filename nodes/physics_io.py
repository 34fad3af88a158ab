"""SavePhysics and LoadPhysics: physics as a file that works with no MLLM installed."""

import os
import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import folder_paths
from comfy_api.latest import io

from ..models.errors import ViperError
from ..models.files import compute_file_fingerprint
from ..models.physics.tokens import FAILED, PhysicsTokens
from .host.model_directories import PHYSICS_DIRECTORY_NAME
from .io_types import CATEGORY, PhysicsType

NO_FILES_OPTION = f"files go in input/{PHYSICS_DIRECTORY_NAME}"
FAILED_NOTE = "The file is marked as a failed fit."
DATE_FIELDS = {"y": "year", "M": "month", "d": "day", "h": "hour", "m": "minute", "s": "second"}


class SavedFile(NamedTuple):
    filename_prefix: str
    path: Path
    fingerprint: object

    def has_changed(self) -> bool:
        return not self.path.is_file() or compute_file_fingerprint(self.path) != self.fingerprint


_saved_files: list[SavedFile] = []
"""Every file that SavePhysics has reported. It only grows, so the count of changed files never repeats a value."""


class SavePhysics(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="SavePhysics",
            display_name="Save Physics",
            category=CATEGORY,
            description="Saves physics tokens in output/physics, to reuse or share. It never overwrites a file.",
            search_aliases=["export physics", "physics preset", "viper"],
            inputs=[
                PhysicsType.Input("physics", tooltip="From Encode Physics or Fit Physics."),
                io.String.Input(
                    "filename_prefix",
                    default="physics",
                    tooltip="The start of the name, with any subdirectories and %date:yyyy-MM-dd%. A counter is added.",
                ),
            ],
            is_output_node=True,
        )

    @classmethod
    def fingerprint_inputs(cls, filename_prefix: str | None = None, **_: object) -> int:
        # A linked input's value is not known yet, so it includes every file.
        return sum(file.has_changed() for file in _saved_files if filename_prefix in (file.filename_prefix, None))

    @classmethod
    def execute(cls, physics: PhysicsTokens, filename_prefix: str) -> io.NodeOutput:
        root, content = Path(folder_paths.get_output_directory(), PHYSICS_DIRECTORY_NAME), physics.to_bytes()
        path = _find_saved_copy(filename_prefix, content) or _write_numbered_file(root, filename_prefix, content)
        _saved_files.append(SavedFile(filename_prefix, path, compute_file_fingerprint(path)))
        texts = [f"output/{PHYSICS_DIRECTORY_NAME}/{path.relative_to(root).as_posix()}"]
        return io.NodeOutput(ui={"text": [*texts, FAILED_NOTE] if physics.verdict == FAILED else texts})


class LoadPhysics(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="LoadPhysics",
            display_name="Load Physics",
            category=CATEGORY,
            description="Loads saved physics tokens. Needs no MLLM and no adapter.",
            search_aliases=["import physics", "physics preset", "viper"],
            inputs=[
                io.Combo.Input(
                    "file",
                    options=list(_list_physics_files()) or [NO_FILES_OPTION],
                    tooltip="A file in input/physics, or one that Save Physics wrote, marked [output]. "
                    "Press R to refresh the list.",
                )
            ],
            outputs=[PhysicsType.Output(display_name="physics", tooltip="For Physics Conditioning.")],
        )

    @classmethod
    def validate_inputs(cls, file: str | None = None) -> bool | str:
        return file is None or file in _list_physics_files() or _format_missing_file_error(file)

    @classmethod
    def fingerprint_inputs(cls, file: str | None = None) -> object:
        # A linked input's value is not known yet, so it includes every file.
        return compute_file_fingerprint(*(path for name, path in _list_physics_files().items() if file in (name, None)))

    @classmethod
    def execute(cls, file: str) -> io.NodeOutput:
        path = _list_physics_files().get(file)
        if path is None:
            raise ViperError(_format_missing_file_error(file))
        return io.NodeOutput(PhysicsTokens.load(path))


def _find_saved_copy(filename_prefix: str, content: bytes) -> Path | None:
    """Prevents a duplicate when the node runs again only because another file with its prefix was deleted."""
    paths = dict.fromkeys(file.path for file in _saved_files if file.filename_prefix == filename_prefix)
    return next((path for path in paths if path.is_file() and path.read_bytes() == content), None)


def _write_numbered_file(root: Path, filename_prefix: str, content: bytes) -> Path:
    prefix = _expand_date_patterns(filename_prefix, datetime.now())
    if os.path.basename(prefix).strip() in ("", ".", ".."):  # it names only a directory
        prefix = os.path.join(prefix.strip(), PHYSICS_DIRECTORY_NAME)
    if not folder_paths.is_within_directory(str(root), str(root / os.path.dirname(os.path.normpath(prefix)))):
        raise ViperError(
            "filename_prefix points outside the output directory. Use a relative name, such as rubber/ball."
        )
    directory, name, counter, *_ = folder_paths.get_save_image_path(prefix, str(root))
    while True:
        path = Path(directory, f"{name}_{counter:05}_.safetensors")
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            break
        counter += 1
    try:
        path.write_bytes(content)
    except OSError:
        path.unlink()  # Load Physics would list the truncated file
        raise
    return path


def _expand_date_patterns(prefix: str, now: datetime) -> str:
    """Expands %date:yyyy-MM-dd hh-mm-ss%, which the browser does only for ComfyUI's own nodes."""

    def format_field(pattern: re.Match[str]) -> str:
        value = getattr(now, DATE_FIELDS[pattern[0][0]])
        return str(value % 100 if pattern[0] == "yy" else value).zfill(len(pattern[0]))

    return re.sub(r"%date:([^%]*)%", lambda date: re.sub(r"yyyy|yy|([Mdhms])\1?", format_field, date[1]), prefix)


def _format_missing_file_error(file: str) -> str:
    if file != NO_FILES_OPTION:
        return f"There is no physics file '{file}'. Put it in input/{PHYSICS_DIRECTORY_NAME}, or choose another."
    if _list_physics_files():
        return "No physics file is chosen. Press R to refresh the list, and choose one."
    return (
        f"There are no physics files. Put one in input/{PHYSICS_DIRECTORY_NAME}, or make one with Save Physics. "
        "Then press R."
    )


def _list_physics_files() -> dict[str, Path]:
    """Maps combo options to paths. The suffix distinguishes an output file from an input file of the same name."""
    files = {}
    for base, suffix in ((folder_paths.get_input_directory(), ""), (folder_paths.get_output_directory(), " [output]")):
        root = Path(base, PHYSICS_DIRECTORY_NAME)
        files.update({path.relative_to(root).as_posix() + suffix: path for path in sorted(root.rglob("*.safetensors"))})
    return files
