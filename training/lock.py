"""An exclusive lock on an output directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..models.errors import ViperError


@contextmanager
def lock_directory(directory: Path, error_message: str) -> Iterator[None]:
    """Locks `directory`, and deletes the temporary files of `atomic_path` that a killed process left in it.

    Raises `error_message` at once if another process holds the lock.
    """
    try:
        lock = FileLock(directory / ".lock").acquire(blocking=False)
    except Timeout:
        raise ViperError(error_message) from None
    with lock:
        for partial_file in directory.glob(f".{'?' * 12}.partial"):
            partial_file.unlink()
        yield
