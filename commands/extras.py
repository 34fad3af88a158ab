"""Dependency checks and logging for the commands that need an optional extra."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec

from ..models.errors import ViperError
from ..models.progress import Progress, no_op_progress
from .terminal import progress_bar

TRAINING_PACKAGES = ("diffusers", "accelerate", "peft", "pydantic", "tensorboard", "sentencepiece")


def require_packages(packages: Iterable[str], extra: str) -> None:
    if missing := ", ".join(name for name in packages if not find_spec(name)):
        raise ViperError(f'This command needs {missing}. In the pack\'s directory, run: pip install ".[{extra}]"')


@contextmanager
def training_session() -> Iterator[Progress]:
    """Shows the trainer's log above a progress bar. With several processes, only rank 0 prints."""
    require_packages(TRAINING_PACKAGES, "train")
    from tqdm.contrib.logging import logging_redirect_tqdm

    os.environ.setdefault("DIFFUSERS_VERBOSITY", "error")
    is_main_process, logger = os.environ.get("RANK", "0") == "0", logging.getLogger("viper")
    logger.setLevel(logging.INFO if is_main_process else logging.ERROR)
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    try:
        with (
            logging_redirect_tqdm([logger]),
            progress_bar() if is_main_process else nullcontext(no_op_progress) as progress,
        ):
            yield progress
    finally:
        logger.handlers, logger.propagate = [], True
