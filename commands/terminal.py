"""Progress bars on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..models.progress import Progress


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yields a callback for one bar, which restarts with each stage and is shown only on a terminal."""
    from tqdm import tqdm

    with tqdm(leave=False, disable=None) as bar:
        current_stage = None

        def update_bar(stage: str, completed: int, total: int) -> None:
            nonlocal current_stage
            if stage != current_stage:
                current_stage = stage
                bar.set_description(stage, refresh=False)
                bar.reset(total)
            bar.total = total
            bar.update(completed - bar.n)

        yield update_bar
