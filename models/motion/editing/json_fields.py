"""Typed access to the fields of a JSON input. Every error names the input and the field."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

from ...errors import ViperError

MAX_JSON_LENGTH = 65536
"""In characters."""


@dataclass(frozen=True)
class JsonField:
    """`path` starts with the input's name, as in `points.clicks[0].x`. `value` is None for an absent field."""

    path: str
    value: Any

    @classmethod
    def parse(cls, input_name: str, text: str) -> Self:
        """Blank text is an empty object."""
        field = cls(input_name, None)
        if len(text) > MAX_JSON_LENGTH:
            raise field.create_error(f"has more than {MAX_JSON_LENGTH:,} characters")
        try:
            return cls(input_name, json.loads(text.strip() or "{}"))
        except (ValueError, RecursionError) as error:
            raise field.create_error(f"is not valid JSON ({error})") from None

    @property
    def is_set(self) -> bool:
        return self.value is not None

    def create_error(self, problem: str) -> ViperError:
        return ViperError(f"{self.path} {problem}. Correct it, or empty the input for the automatic choice.")

    def read_object(self, keys: Collection[str]) -> dict[str, "JsonField"]:
        """Returns a field for each of `keys`, and refuses any other key."""
        if not isinstance(self.value, dict):
            raise self.create_error("must be a JSON object")
        if unknown_keys := [key for key in self.value if key not in keys]:
            raise self.create_error(f"has the unknown key {unknown_keys[0][:40]!r}; its keys are {', '.join(keys)}")
        return {key: JsonField(f"{self.path}.{key}", self.value.get(key)) for key in keys}

    def read_array(self, min_length: int, max_length: int) -> list["JsonField"]:
        values = [] if self.value is None else self.value
        if not isinstance(values, list) or not min_length <= len(values) <= max_length:
            length = max_length if min_length == max_length else f"at most {max_length}"
            raise self.create_error(f"must be an array of {length} items")
        return [JsonField(f"{self.path}[{index}]", value) for index, value in enumerate(values)]

    def read_number(self, minimum: float, maximum: float) -> float:
        if type(self.value) not in (int, float) or not minimum <= self.value <= maximum:
            raise self.create_error(f"must be a number from {minimum:g} to {maximum:g}")
        return float(self.value)

    def read_pair(self, minimum: float, maximum: float) -> tuple[float, float]:
        first, second = (item.read_number(minimum, maximum) for item in self.read_array(2, 2))
        return first, second

    def read_boolean(self, default: bool) -> bool:
        if self.is_set and not isinstance(self.value, bool):
            raise self.create_error("must be true or false")
        return self.value if self.is_set else default

    def read_string(self) -> str:
        """An absent field is empty."""
        if self.is_set and not isinstance(self.value, str):
            raise self.create_error("must be a string")
        return self.value or ""
