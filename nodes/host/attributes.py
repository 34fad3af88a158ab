"""Temporary attribute overrides, for the changes that ComfyUI's patcher cannot express."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def override_attribute(target: object, name: str, value: object) -> Iterator[None]:
    """Sets `target.<name>` to `value` inside the block. The attribute must exist.

    A method that `target` inherited from its class is not left behind as an instance attribute.
    """
    original = getattr(target, name)
    is_inherited = name not in vars(target) and hasattr(type(target), name)
    setattr(target, name, value)
    try:
        yield
    finally:
        if is_inherited:
            delattr(target, name)
        else:
            setattr(target, name, original)
