"""Caption images, and the first frame of clips, with OpenVision2."""

import argparse
import os
import sys
from collections import deque
from collections.abc import Collection, Iterator
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING

from ..models.errors import ErrorCollector, ViperError, check_range
from .options import add_device_argument
from .terminal import progress_bar

if TYPE_CHECKING:
    import torch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="images, clips, or directories of them")
    parser.add_argument(
        "--model",
        default="openvision2-vit-large-patch14-224-vision-only",
        help="a directory or a hub id (default: %(default)s)",
    )
    parser.add_argument("--max-tokens", type=int, metavar="N", help="truncate captions (default: the trained 128)")
    parser.add_argument("--prefix", default="", metavar="TEXT", help="goes before each caption, such as a trigger word")
    parser.add_argument("--suffix", default="", metavar="TEXT", help="goes after each caption")
    parser.add_argument("--write", action="store_true", help="save a same-name .txt for each file with no prompt")
    parser.add_argument("--overwrite", action="store_true", help="with --write, replace existing .txt files too")
    parser.add_argument("--recursive", action="store_true", help="search subdirectories too")
    parser.add_argument("--names", action="store_true", help="start each line with the file's path and a tab")
    add_device_argument(parser)


def run(args: argparse.Namespace) -> int:
    if args.overwrite and not args.write:
        raise ViperError("--overwrite only applies to --write. Give both.")
    if missing := [path for path in args.paths if not path.exists()]:
        raise ViperError(f"There is no file or folder at {missing[0]}. Check the name.")

    from ..models.devices import select_device
    from ..models.image import IMAGE_SUFFIXES
    from ..models.openvision2 import MAX_TOKENS
    from ..models.video import VIDEO_SUFFIXES

    max_tokens = MAX_TOKENS if args.max_tokens is None else args.max_tokens
    check_range("--max-tokens", max_tokens, 1, MAX_TOKENS)
    device = select_device(args.device)
    suffixes = {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES}
    inputs = [(path, file) for path in args.paths for file in _list_media_files(path, suffixes, args.recursive)]
    caption_paths, skipped_count = _plan_caption_files(inputs, args.overwrite) if args.write else ({}, 0)
    files = list(caption_paths) if args.write else [file for _, file in inputs]

    if isinstance(sys.stdout, TextIOWrapper):  # a character outside the terminal's encoding must not end a long run
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    captioned_count = _caption_files(args, files, caption_paths, max_tokens, device) if files else 0
    failed_count = len(files) - captioned_count
    if args.write:
        print(f"{captioned_count} written, {skipped_count} had a caption, {failed_count} failed", file=sys.stderr)
    return int(failed_count > 0)


def _caption_files(
    args: argparse.Namespace,
    files: list[Path],
    caption_paths: dict[Path, Path],
    max_tokens: int,
    device: "torch.device",
) -> int:
    """Prints the caption of each of `files`, and saves it with --write. Returns the count of those that succeed."""
    from tqdm import tqdm

    from ..models import hub
    from ..models.openvision2 import CATALOG, load_captioner
    from ..models.openvision2.detokenize import add_affixes

    pending: deque[Path] = deque()
    captioned_count = 0
    with progress_bar() as progress:
        captioner = load_captioner(hub.resolve(args.model, CATALOG, progress), device)

        def report_progress(stage: str, hundredths: int, total: int) -> None:
            progress(stage, hundredths // 100, len(files))

        for caption in captioner.caption(_read_images(files, caption_paths, pending), max_tokens, report_progress):
            file, caption = pending.popleft(), add_affixes(caption, args.prefix, args.suffix)
            if args.write and not _save_caption(caption_paths[file], caption, args.overwrite):
                tqdm.write(f"viper: {caption_paths[file]} appeared during the run, and is kept.", sys.stderr)
                continue
            captioned_count += 1
            tqdm.write(f"{file}\t{caption}" if args.names else caption)
    return captioned_count


def _read_images(files: list[Path], caption_paths: dict[Path, Path], pending: deque[Path]) -> "Iterator[torch.Tensor]":
    """Yields each file's image or first frame, and appends the file to `pending`. Reports and skips a bad file."""
    from tqdm import tqdm

    from ..models.image import IMAGE_SUFFIXES, read_image
    from ..models.video import VIDEO_SUFFIXES, first_frame

    file_by_caption_path: dict[Path, Path] = {}
    for file in files:
        caption_path = caption_paths.get(file)
        try:
            if caption_path and (other := file_by_caption_path.get(caption_path)):
                raise ViperError(f"{file} would share {caption_path.name} with {other.name}. Rename one of them.")
            is_image = file.suffix.lower() in IMAGE_SUFFIXES or file.suffix.lower() not in VIDEO_SUFFIXES
            image = read_image(file) if is_image else first_frame(file)
        except (ViperError, OSError) as error:
            tqdm.write(f"viper: {error}", sys.stderr)
            continue
        if caption_path:
            file_by_caption_path[caption_path] = file
        pending.append(file)
        yield image


def _list_media_files(path: Path, suffixes: Collection[str], recursive: bool) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = sorted(
        file
        for file in path.glob("**/*" if recursive else "*")
        if file.suffix.lower() in suffixes
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not files:
        remedy = "Check the name." if recursive else "If they are in its subdirectories, add --recursive."
        raise ViperError(f"{path} holds no images or clips. {remedy}")
    return files


def _plan_caption_files(inputs: list[tuple[Path, Path]], overwrite: bool) -> tuple[dict[Path, Path], int]:
    """Returns the caption path of each file that needs one, and the count of those that have a prompt.

    `inputs` pairs each path argument with a media file under it.
    """
    from ..training.data.prompts import PromptLookup

    lookups, errors, caption_paths = dict[Path, PromptLookup](), ErrorCollector(), {}
    distinct = {file.parent.resolve() / file.name: (path, file) for path, file in inputs}
    for resolved_path, (path, file) in distinct.items():
        root = path if path.is_dir() else path.parent
        lookup = lookups.setdefault(root, PromptLookup(root))
        with errors.collect():
            existing_text = next(lookup.find_text_files(file), None)
            caption_path = (
                existing_text
                if existing_text and existing_text.suffix.lower() == ".txt"
                else resolved_path.with_suffix(".txt")
            )
            if overwrite or not (existing_text or os.path.lexists(caption_path) or lookup.find_prompt(file)):
                caption_paths[file] = caption_path
    errors.raise_if_any()
    return caption_paths, len(distinct) - len(caption_paths)


def _save_caption(caption_path: Path, caption: str, overwrite: bool) -> bool:
    """Returns False, and writes nothing, if `caption_path` exists and `overwrite` is not set."""
    from ..models.files import write_bytes_atomically

    if not overwrite and os.path.lexists(caption_path):
        return False
    try:
        write_bytes_atomically(caption_path, caption.encode())
    except OSError as error:
        raise ViperError(
            f"Cannot save {caption_path}: {error.strerror}. Check the permissions and the free space, then run the "
            "command again."
        ) from error
    return True
