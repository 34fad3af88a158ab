"""Lists the training examples in a directory or a metadata table."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from ...models.errors import ErrorCollector, ViperError, check_range
from ...models.image import IMAGE_SUFFIXES
from ...models.physics.prompts import MAX_TEXT_CHARACTERS
from ...models.video import VIDEO_SUFFIXES
from ..simulation import EVENT_NAMES, SETTINGS_FILE
from .prompts import PromptLookup
from .tables import find_metadata_tables, read_table, resolve_cell_path

RUN_MARKER_FILE = ".viper-run"
VALIDATION_DIRECTORIES = ("test", "validation", "valid", "val")


@dataclass(frozen=True, eq=False)
class Example:
    video: Path
    prompt: str
    """Empty if the dataset has no prompt for the clip."""
    group: tuple[Path, ...]
    """The clips that share the physics of `video`, including `video`."""
    group_name: str = ""
    """The clip's subdirectory, or its value in the group column."""
    is_validation: bool = False
    """Whether the clip is under one of `VALIDATION_DIRECTORIES`."""
    event: str = ""
    """The event name of a clip from `viper simulate`. Empty for any other clip."""

    @property
    def references(self) -> list[Path]:
        return [clip for clip in self.group if clip != self.video]


@dataclass(frozen=True)
class _Entry:
    video: Path
    prompt: str = ""
    reference: Path | None = None
    group: str | None = None
    """None groups the clip by its directory."""


def list_examples(path: Path, errors: ErrorCollector) -> list[Example]:
    if not path.exists():
        raise ViperError(f"There is nothing at {path}. Set data.path to a directory of clips, or to a metadata.csv.")
    root, tables = (path.parent, [path]) if path.is_file() else (path, find_metadata_tables(path.iterdir()))
    entries = _list_table_entries(tables[0], errors) if tables else _list_directory_entries(root, errors)
    examples = list(_build_examples(root, entries, errors))
    if not examples and not errors:
        raise ViperError(f"{tables[0] if tables else path} has no clips. Add some, or correct data.path.")
    return examples


def get_distinct_groups(examples: list[Example]) -> dict[int, tuple[Path, ...]]:
    """Returns the groups keyed by `id`, because hashing a large group once for each member is quadratic."""
    return {id(example.group): example.group for example in examples}


def _build_examples(root: Path, entries: list[_Entry], errors: ErrorCollector) -> Iterator[Example]:
    has_splits = any(child.name.lower() == "train" for child in root.iterdir())
    split_names = ("train", *VALIDATION_DIRECTORIES) if has_splits else ()
    directory_parts = [_get_relative_parts(root, entry.video.parent) for entry in entries]
    group_names, members, references = [], defaultdict[str, dict[Path, None]](dict), defaultdict[Path, list[Path]](list)
    for entry, parts in zip(entries, directory_parts, strict=True):
        directory_group = "/".join(parts[1:] if parts and parts[0].lower() in split_names else parts)
        group_names.append(directory_group if entry.group is None else entry.group)
        members[group_names[-1]][entry.video] = None
        references[entry.video] += [entry.reference] if entry.reference else []
    groups, lookup = {name: tuple(clips) for name, clips in members.items() if name}, PromptLookup(root)
    for entry, parts, name in zip(entries, directory_parts, group_names, strict=True):
        with errors.collect():
            prompt, group = entry.prompt or lookup.find_prompt(entry.video), groups.get(name, (entry.video,))
            check_range(f"{entry.video}: the prompt's length", len(prompt), 0, MAX_TEXT_CHARACTERS)
            if references[entry.video]:
                group = tuple(dict.fromkeys([*group, *references[entry.video]]))
            yield Example(
                video=entry.video,
                prompt=" ".join(prompt.split()),
                group=group,
                group_name=name,
                is_validation=has_splits and bool(parts) and parts[0].lower() in VALIDATION_DIRECTORIES,
                event=_get_simulated_event(entry.video),
            )


def _get_simulated_event(clip: Path) -> str:
    event = clip.name.partition("-")[0]
    return event if event in EVENT_NAMES and (clip.parent / SETTINGS_FILE).is_file() else ""


def _list_directory_entries(root: Path, errors: ErrorCollector) -> list[_Entry]:
    """Returns the rows of the tables under `root`, followed by the clips that no table lists."""
    visited, table_entries, clips = set(), list[_Entry](), list[Path]()
    for directory, children, names in os.walk(root, followlinks=True):
        # Skip symlink cycles, and a run's output directory inside the dataset.
        if os.path.realpath(directory) in visited or (RUN_MARKER_FILE in names and Path(directory) != root):
            children.clear()
            continue
        visited.add(os.path.realpath(directory))
        children[:] = sorted(name for name in children if not name.startswith((".", "__MACOSX")))
        files = [Path(directory, name) for name in sorted(names) if not name.startswith(".")]
        clips += [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES and not _is_static_image(file)]
        with errors.collect():
            table_entries += [
                entry for table in find_metadata_tables(files)[:1] for entry in _list_table_entries(table, errors)
            ]
    listed_paths = {os.path.abspath(clip) for entry in table_entries for clip in (entry.video, entry.reference) if clip}
    return table_entries + [_Entry(clip) for clip in clips if os.path.abspath(clip) not in listed_paths]


def _is_static_image(file: Path) -> bool:
    """Detects a thumbnail with an animation's suffix. An unreadable file is left for the clip check to report."""
    if file.suffix.lower() in IMAGE_SUFFIXES:
        with suppress(OSError, EOFError, ValueError, Image.DecompressionBombError), Image.open(file) as image:
            return not getattr(image, "is_animated", False)
    return False


def _list_table_entries(table: Path, errors: ErrorCollector) -> list[_Entry]:
    rows, entries = list(read_table(table, errors)), []
    has_pairing_columns = any(row.reference or row.group for row in rows)
    for row in rows:
        with errors.collect():
            video = _resolve_clip_path(table.parent, row.video, row.location)
            reference = _resolve_clip_path(table.parent, row.reference, row.location) if row.reference else None
            if reference == video:
                raise ViperError(
                    f"{row.location}: the clip is its own reference. Name another, or leave the cell empty."
                )
            entries.append(_Entry(video, row.prompt, reference, row.group.casefold() if has_pairing_columns else None))
    return entries


def _resolve_clip_path(directory: Path, name: str, location: str) -> Path:
    if not name:
        raise ViperError(f"{location}: the video cell is empty. Fill it in, or delete the row.")
    if not (clip := resolve_cell_path(directory, name)):
        raise ViperError(f"{location}: there is no clip {name!r:.200}. Paths are relative to {directory.absolute()}")
    return clip


def _get_relative_parts(root: Path, directory: Path) -> tuple[str, ...]:
    """Returns the path components of `directory` relative to `root`, or its absolute ones if it is outside."""
    root, directory = Path(os.path.abspath(root)), Path(os.path.abspath(directory))
    return (directory.relative_to(root) if directory.is_relative_to(root) else directory).parts
