"""Loads a transformers model from a local directory, without remote code or log output."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import ViperError


def load_pretrained(model_class: Any, directory: Path, **options: Any) -> Any:
    """Calls `model_class.from_pretrained` with `options`. Raises if a tensor is missing or has the wrong shape."""
    with suppress_transformers_logging():
        model, loading_info = model_class.from_pretrained(
            directory,
            attn_implementation="sdpa",
            local_files_only=True,
            use_safetensors=True,
            trust_remote_code=False,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **options,
        )
    # transformers initializes missing and mismatched tensors randomly instead of raising.
    if invalid_keys := sorted(map(str, [*loading_info["missing_keys"], *loading_info["mismatched_keys"]])):
        raise ViperError(
            f"The weights in {directory} do not match its config.json: {len(invalid_keys)} tensors are missing "
            f"or have the wrong shape, starting with {invalid_keys[0]}. Download the model again."
        )
    return model


@contextmanager
def suppress_transformers_logging() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, had_progress_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()
