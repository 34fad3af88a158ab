"""The user-facing exception, and a collector that reports several errors at once."""

from collections.abc import Iterator
from contextlib import contextmanager

MAX_LISTED_ERRORS = 50


class ViperError(Exception):
    """An error in the user's input or setup. Each argument is a message that names a cause and its remedy."""

    def __str__(self) -> str:
        messages = list(dict.fromkeys(self.args))
        overflow = [f"... and {len(messages) - MAX_LISTED_ERRORS:,} more"] if len(messages) > MAX_LISTED_ERRORS else []
        heading = [f"{len(messages):,} errors were found:"] if len(messages) > 1 else []
        return "\n- ".join([*heading, *messages[:MAX_LISTED_ERRORS], *overflow])


def check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    """Raises a `ViperError` that names `name` unless `minimum <= value <= maximum`."""
    if not minimum <= value <= maximum:
        raise ViperError(f"{name} is {value}, but must be between {minimum:,} and {maximum:,}.")


class ErrorCollector(list[str]):
    """Accumulates error messages, so that one run reports all of them."""

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Records and suppresses a `ViperError` or `OSError` raised in the block."""
        try:
            yield
        except ViperError as error:
            self.extend(error.args)
        except OSError as error:
            self.append(str(error))

    def raise_if_any(self) -> None:
        if self:
            raise ViperError(*self)
