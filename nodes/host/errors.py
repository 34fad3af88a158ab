"""Removes the server's paths from the errors of every node. The log keeps the original error as the cause."""

import os
import re
from pathlib import Path
from typing import Any

import comfy.model_management
import folder_paths
from comfy_api.latest import io

from ...models.errors import ViperError

DIRECTORY_PREFIX = re.compile(r"""(?<![^\s'"(\[=])(?:[A-Za-z]:)?(?:[/\\]+[^\s/\\'"]+)+[/\\]+(?=[^\s/\\])""")
"""The directories of an absolute path, without its last component."""


def wrap_node_errors(node: type[io.ComfyNode]) -> type[io.ComfyNode]:
    """A subclass of `node` whose `execute` raises errors with `redact_paths` applied."""

    def execute(cls: type[io.ComfyNode], *args: Any, **kwargs: Any) -> Any:
        try:
            return node.execute.__func__(cls, *args, **kwargs)
        except Exception as error:
            message = redact_paths(str(error))
            if message == str(error) or comfy.model_management.is_oom(error):
                raise
            prefix = "" if isinstance(error, ViperError) else f"{type(error).__name__}: "
            raise ViperError(prefix + message) from error

    return type(node.__name__, (node,), {"execute": classmethod(execute)})


def redact_paths(message: str) -> str:
    """Makes paths relative to ComfyUI's directories, such as `input/drop.mp4`. Any other path keeps its file name."""
    labels = _get_directory_labels()
    for directory in sorted(labels, key=len, reverse=True):
        message = labels[directory].join(re.split(rf"(?<![\w/\\]){re.escape(directory)}(?![\w-])", message))
    return DIRECTORY_PREFIX.sub("", message)


def _get_directory_labels() -> dict[str, str]:
    """Maps each spelling of a known directory to its replacement."""
    directories = {os.path.expanduser("~"): "~", folder_paths.base_path: "ComfyUI"}
    for kind, (paths, _) in folder_paths.folder_names_and_paths.items():
        directories |= {
            path: f"<{kind} path>" for path in paths if not Path(path).is_relative_to(folder_paths.models_dir)
        }
    directories |= {
        folder_paths.models_dir: "models",
        folder_paths.get_temp_directory(): "temp",
        folder_paths.get_output_directory(): "output",
        folder_paths.get_input_directory(): "input",
    }
    return {
        spelling: label
        for directory, label in directories.items()
        for path in (os.path.abspath(directory), os.path.realpath(directory))
        if Path(path).name  # a file system's root would match every path
        for spelling in (path, path.replace("\\", "\\\\"))  # OSError shows the repr of a Windows path
    }
