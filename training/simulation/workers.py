"""A pool of worker processes that ignore SIGINT and exit when their parent does."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from ...models.errors import ViperError


def map_in_processes[T](function: Callable[[int], T], indices: Sequence[int], job_count: int) -> Generator[T]:
    """Yields `function(index)` for `indices` in order. Closing the generator cancels calls not yet started."""
    if (job_count := min(job_count, len(indices))) <= 1:
        yield from map(function, indices)
        return
    # A fork would inherit this process's OpenGL state.
    with ProcessPoolExecutor(job_count, multiprocessing.get_context("spawn"), _exit_with_parent) as pool:
        try:
            yield from pool.map(function, indices)
        except BrokenProcessPool:
            raise ViperError("A worker died, perhaps out of memory. Run this again with fewer --jobs.") from None


def _exit_with_parent() -> None:
    def wait_for_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()
