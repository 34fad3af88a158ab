"""Progress callbacks for long operations."""

from collections.abc import Callable, Iterator, Sequence

Progress = Callable[[str, int, int], None]
"""Called with (stage, done, total). The callback cancels the operation by raising."""


def no_op_progress(stage: str, done: int, total: int) -> None:
    """The default `Progress`, which does nothing."""


def iterate_with_progress[T](items: Sequence[T], stage: str, progress: Progress) -> Iterator[T]:
    """Yields `items`, and reports the completed count to `progress` before each one."""
    for done, item in enumerate(items):
        progress(stage, done, len(items))
        yield item
