"""Finds the prompt that a user wrote for a clip or an image, so that a generated caption never replaces it."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PureWindowsPath

from ...models.errors import ErrorCollector, ViperError
from ...models.files import read_text
from ...models.image import IMAGE_SUFFIXES
from ...models.physics.prompts import MAX_TEXT_CHARACTERS
from ...models.video import VIDEO_SUFFIXES
from .tables import TABLE_SUFFIXES, TableRow, find_metadata_tables, read_table, resolve_cell_path

TEXT_SUFFIXES = (".txt", ".caption", ".prompt")
TEXT_DIRECTORIES = ("captions", "caption", "prompts", "prompt", "texts", "text", "txt")
OPAQUE_SUFFIXES = (".parquet", ".arrow", ".xlsx", ".xls", ".ods", ".numbers")
DOCUMENT_SUFFIXES = (*TEXT_SUFFIXES, *TABLE_SUFFIXES, *OPAQUE_SUFFIXES, ".yaml", ".yml", ".md", ".rtf", ".docx")
MAX_SEARCHED_BYTES = 1 << 26
WILDCARD = ""
"""The key in `unparsed_files` that matches every media file."""


class PromptLookup:
    """Searches `root` and its parent, because `videos/` may be a sibling of `captions/` or of a table."""

    def __init__(self, root: Path) -> None:
        self.root = _make_absolute(root)
        self.directories: dict[Path, _DirectoryIndex] = {}
        self.text_owners: dict[Path, Path] = {}

    def find_prompt(self, file: Path) -> str:
        """Returns the prompt of `file`, or an empty string. Raises if a file in an unsupported format may hold it."""
        file = _make_absolute(file)
        for text_file in self.find_text_files(file):
            if prompt := read_text(text_file, 4 * MAX_TEXT_CHARACTERS).strip():
                return prompt
        directories = self._list_search_directories(file)
        for directory in directories:
            if table_prompt := directory.table_prompts.get(file):
                return table_prompt
        text_directories = [self._get_directory(path) for parent in directories for path in parent.text_directories]
        for directory in directories + text_directories:
            for key in (_normalize_name(file.name), _normalize_name(file.stem), WILDCARD):
                if unparsed_file := directory.unparsed_files.get(key):
                    raise ViperError(
                        f"{unparsed_file} may hold prompts in an unsupported format. Save them as a metadata.csv with "
                        "the columns video (a path from that file) and prompt, or as a same-name .txt for each file. "
                        "To have captions made instead, move it away."
                    )
        return ""

    def find_text_files(self, file: Path) -> Iterator[Path]:
        """Yields the text files named after `file`: its siblings, then those in a flat or mirrored text directory."""
        file = _make_absolute(file)
        yield from self._get_directory(file.parent).find_texts(file)
        for path in self._iterate_text_directories(file):
            for text_file in self._get_directory(path).find_texts(file):
                if (owner := self.text_owners.setdefault(text_file, file)).parent != file.parent:
                    raise ViperError(f"{text_file} fits both {owner} and {file}. Put each prompt beside its file.")
                yield text_file

    def _iterate_text_directories(self, file: Path) -> Iterator[Path]:
        """Yields each text directory near `file`, joined with each suffix of the file's relative directory."""
        for directory in self._list_search_directories(file):
            relative_parts = file.parent.relative_to(directory.path).parts
            for text_directory in directory.text_directories:
                for start in range(len(relative_parts) + 1):
                    yield text_directory.joinpath(*relative_parts[start:])

    def _list_search_directories(self, file: Path) -> list["_DirectoryIndex"]:
        ancestors = [path for path in file.parents[1:] if path.is_relative_to(self.root.parent)]
        return [self._get_directory(path) for path in (file.parent, *ancestors)]

    def _get_directory(self, path: Path) -> "_DirectoryIndex":
        if path not in self.directories:
            self.directories[path] = _DirectoryIndex(path, path.is_relative_to(self.root))
        return self.directories[path]


class _DirectoryIndex:
    """The media files, text files and tables of one directory."""

    def __init__(self, path: Path, in_dataset: bool) -> None:
        _, children, names = next(os.walk(path), ("", [], []))
        self.path, self.is_text_directory = path, path.name.lower() in TEXT_DIRECTORIES
        self.in_dataset = in_dataset or self.is_text_directory
        self.files = [path / name for name in sorted(names) if not name.startswith((".", "~$"))]
        self.text_directories = [path / name for name in sorted(children) if name.lower() in TEXT_DIRECTORIES]
        self.media = [file for file in self.files if file.suffix.lower() in VIDEO_SUFFIXES | IMAGE_SUFFIXES]
        self.stems = {file.stem for file in self.media}
        self.by_name = defaultdict[str, list[Path]](list)
        for file in self.files:
            self.by_name[_normalize_name(file.name)].append(file)

    def find_texts(self, file: Path) -> list[Path]:
        """Returns the text files named after `file`, ignoring case unless only case distinguishes two clips."""
        names = [f"{base}{suffix}" for suffix in TEXT_SUFFIXES for base in (file.stem, file.name, f"{file.stem}.txt")]
        matches = [text for name in names for text in self.by_name.get(_normalize_name(name), ())]
        return [text for text in matches if text.stem == file.stem or text.stem not in self.stems]

    @cached_property
    def tables(self) -> dict[Path, list[tuple[Path | None, TableRow]]]:
        """The tables that parse without error, each with its rows that have a prompt and their resolved paths."""
        tables = {}
        for table in find_metadata_tables(self.files):
            with (errors := ErrorCollector()).collect():
                rows = [
                    (resolve_cell_path(self.path, row.video), row) for row in read_table(table, errors) if row.prompt
                ]
            if not errors:
                tables[table] = rows
        return tables

    @cached_property
    def table_prompts(self) -> dict[Path, str]:
        return {file: row.prompt for rows in reversed(self.tables.values()) for file, row in rows if file}

    @cached_property
    def unparsed_files(self) -> dict[str, Path]:
        """The documents that are not parsed, keyed by the media names that they may hold prompts for."""
        parsed = {text for file in self.media for text in self.find_texts(file)} | set(self.tables)
        parsed |= {file for file in self.files if self.is_text_directory and file.suffix.lower() in TEXT_SUFFIXES}
        documents = (file for file in self.files if file.suffix.lower() in DOCUMENT_SUFFIXES and file not in parsed)
        by_media_name = {
            key: file for file in documents if os.path.isfile(file) for key in self._find_referenced_names(file)
        }
        for table, rows in self.tables.items():  # a row's path may be from another machine, or lack a suffix
            by_media_name |= {
                _normalize_name(PureWindowsPath(row.video).name): table for file, row in rows if row.video and not file
            }
        return by_media_name

    def _find_referenced_names(self, document: Path) -> set[str]:
        name, suffix = _normalize_name(document.name), document.suffix.lower()
        is_external = not (self.in_dataset or re.search("metadata|prompt|caption", name))
        if is_external or name.startswith(("readme", "licen")) or not document.stat().st_size:
            return set()
        prefixes = {name[: separator.start()] for separator in re.finditer(r"(?<=.)[\W_]", name)}
        names = prefixes if self.in_dataset else set()
        if self.in_dataset and re.match(r"(.*[\W_])?(prompt|caption)s\.|(prompt|caption)\.", name):
            names.add(WILDCARD)
        try:
            text = _normalize_name(read_text(document, MAX_SEARCHED_BYTES))
        except (ViperError, OSError):
            return names | ({WILDCARD} if suffix in (*OPAQUE_SUFFIXES, *TABLE_SUFFIXES) else set())
        words = {word.strip() for word in re.split(r'[\\/,;:|"\t\n]', text)} | set(re.split(r"[\\/,;:|\"'\s]", text))
        # A table may omit the suffix. In prose, a word without one is not a file name.
        return names | {word for word in words if word and ("." in word or suffix in TABLE_SUFFIXES)}


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
