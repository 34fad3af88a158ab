"""Handles Ctrl-C, a scheduler's SIGTERM and a full disk."""

import errno
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...models.errors import ViperError
from ..config import Config


@contextmanager
def handle_signals(handler: Callable[..., object]) -> Iterator[None]:
    previous = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Defers SIGINT and SIGTERM until the block ends, and then raises KeyboardInterrupt."""
    received = []
    with handle_signals(lambda number, _: received.append(number)):
        yield
    if received:
        raise KeyboardInterrupt


@contextmanager
def translate_disk_full_errors(config: Config) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save wraps the OSError
        if not isinstance(cause, OSError) or cause.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise ViperError(
            f"There is no space to write in {config.output} or {config.data.cache} ({cause.strerror}). Free some "
            "space, and the same command resumes from the last checkpoint."
        ) from error
