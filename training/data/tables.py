"""Reads a table of clips, in the formats and under the column names that dataset tools write."""

import csv
import difflib
import io
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ...models.errors import ErrorCollector, ViperError
from ...models.files import read_text

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
MAX_TABLE_BYTES = 1 << 30
_PATH_ENDINGS = ("", "_path", "_file", "_file_name")
COLUMN_ALIASES = {
    "video": (
        *(f"video{ending}" for ending in _PATH_ENDINGS),
        *("file_name", "filename", "file_path", "file", "path", "media_path"),
        *(f"image{ending}" for ending in _PATH_ENDINGS),
    ),
    "prompt": ("prompt", "caption", "text", "description"),
    "reference": tuple(
        f"{word}{kind}{ending}" for word in ("reference", "ref") for kind in ("", "_video") for ending in _PATH_ENDINGS
    ),
    "group": ("group", "group_id", "group_name"),
}
"""The accepted names of each column. In a row, the first nonempty one is used."""
KNOWN_COLUMNS = {name for names in COLUMN_ALIASES.values() for name in names}

Record = tuple[str, dict[str, object]]
"""A row's location, for error messages, and its cells by column name."""


@dataclass(frozen=True)
class TableRow:
    location: str
    video: str
    prompt: str
    reference: str
    group: str


def find_metadata_tables(files: Iterable[Path]) -> list[Path]:
    """Returns the metadata tables among `files`, in the order of `TABLE_SUFFIXES`."""
    names = [f"metadata{suffix}" for suffix in TABLE_SUFFIXES]
    ranked = sorted((names.index(file.name.lower()), file) for file in files if file.name.lower() in names)
    # Downloaders and editors keep settings of their own in a metadata.json.
    return [file for _, file in ranked if file.suffix.lower() != ".json" or file.read_bytes().rstrip().endswith(b"]")]


def read_table(table: Path, errors: ErrorCollector) -> Iterator[TableRow]:
    text, suffix = read_text(table, MAX_TABLE_BYTES), table.suffix.lower()
    records = _parse_json(table, text, errors) if suffix in (".json", ".jsonl") else _parse_csv(table, text, errors)
    for location, cells in records:
        with errors.collect():
            yield TableRow(location, *(_get_cell_text(cells, names, location) for names in COLUMN_ALIASES.values()))


def resolve_cell_path(directory: Path, name: str) -> Path | None:
    """Returns the file that `name` refers to, relative to `directory`, or None if it does not exist."""
    # macOS and Windows use different Unicode normalization, so a table and its file names may differ.
    for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        if os.path.isfile(path := directory / os.path.expanduser(spelling.replace("\\", "/"))):
            return Path(os.path.normpath(path))
    return None


def _get_cell_text(cells: dict[str, object], names: Iterable[str], location: str) -> str:
    for name in names:
        if isinstance(value := cells.get(name), list | dict):
            raise ViperError(f"{location}: {name} is not one text. Give each value a row of its own.")
        if value is not None and value == value and str(value).strip():  # pandas writes NaN for no value, and 1.0 for 1
            return str(value).removesuffix(".0") if isinstance(value, float) else str(value).strip()
    return ""


def _normalize_column_name(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def _check_columns(table: Path, header: list[str]) -> None:
    present_roles = {role for role, names in COLUMN_ALIASES.items() if set(names) & set(header)}
    unknown_columns = [name for name in header if name and name not in KNOWN_COLUMNS]
    if "video" not in present_roles:
        raise ViperError(f"{table} has no column named video. Give that name to the column of clip paths.")
    if "prompt" not in present_roles and unknown_columns:
        raise ViperError(
            f"{table} has no column named prompt, only {', '.join(unknown_columns)}. Rename one, or add it."
        )
    for role in sorted({"reference", "group"} - present_roles):
        for name in unknown_columns:
            if difflib.get_close_matches(role, [name], 1, 0.7) or re.search(rf"(^|_)({role}|{role[:3]})s?(_|$)", name):
                raise ViperError(f"{table} has a column {name}, which would be ignored. Name it {role}, or remove it.")
    if duplicates := [name for name in header if name in KNOWN_COLUMNS and header.count(name) > 1]:
        raise ViperError(f"{table} has two columns named {duplicates[0]}. Rename one.")


def _parse_json(table: Path, text: str, errors: ErrorCollector) -> list[Record]:
    """Parses a JSON array of objects, or JSON Lines."""
    is_array, records = text.lstrip().startswith("["), list[Record]()
    for line, document in enumerate([text] if is_array else text.split("\n"), 1):
        try:
            entries = json.loads(document) if is_array else [json.loads(document)] if document.strip() else []
        except json.JSONDecodeError as error:
            errors.append(f"{table}, line {line + error.lineno - 1}: this is not JSON ({error.msg}). Correct it.")
            continue
        for number, entry in enumerate(entries, 1):
            location = f"{table}, entry {number}" if is_array else f"{table}, line {line}"
            if isinstance(entry, dict):
                records.append((location, {_normalize_column_name(key): value for key, value in entry.items()}))
            else:
                errors.append(
                    f'{location}: this is not an object. Write it as {{"video": "a.mp4", "prompt": "A cup"}}.'
                )
    if records:
        _check_columns(table, list(dict.fromkeys(name for _, cells in records for name in cells)))
    return records


def _parse_csv(table: Path, text: str, errors: ErrorCollector) -> Iterator[Record]:
    """Parses delimited text. The header row may follow a title, and determines the delimiter."""
    lines = io.StringIO(text).readlines() or [""]
    headers = (
        (
            index,
            delimiter,
            [_normalize_column_name(cell) for cell in next(csv.reader([line[:4096]], delimiter=delimiter), [])],
        )
        for index, line in enumerate(lines[:50])
        for delimiter in ",;\t|"
    )
    header_index, delimiter, header = max(
        headers, key=lambda candidate: [bool(set(candidate[2]) & set(names)) for names in COLUMN_ALIASES.values()]
    )
    _check_columns(table, header)
    column_count = max(index for index, name in enumerate(header) if name) + 1
    reader = csv.reader(lines[header_index + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells, location = [cell.strip() for cell in row], f"{table}, line {header_index + 1 + reader.line_num}"
            if any(cells[column_count:]):
                errors.append(f"{location}: there are too many cells. Put the prompt in double quotes.")
            elif any(cells) and [_normalize_column_name(cell) for cell in cells] != header:
                yield location, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise ViperError(f"{table}, line {header_index + 1 + reader.line_num}: {error}. Check its quotes.") from None
