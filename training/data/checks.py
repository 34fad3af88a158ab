"""Checks of the clips' content: length, token count, motion and duplicates."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...models.errors import ErrorCollector
from ...models.mllm import MLLM
from ...models.physics.adapter import AdapterSettings
from ...models.physics.encode import build_encoder_prompt
from ...models.video.frame_sampling import TIMESTAMP_TOLERANCE
from ...models.video.reader import FULL_SPAN, TimeSpan
from ...models.wan.config import FRAME_COUNT_LIMITS
from ..config import Config
from .clip_metadata import ClipMetadata
from .dataset import Example, get_distinct_groups
from .windows import TrainingWindow, select_frame_indices

MIN_FRAMES = FRAME_COUNT_LIMITS[0]
ClipWarning = tuple[Path, str]
"""A readable clip that would harm training, and a message that gives the remedy."""


def check_clip_lengths(
    clip_metadata: Mapping[Path, ClipMetadata], shots: Mapping[Path, TimeSpan], config: Config, errors: ErrorCollector
) -> None:
    fps = config.model.wan_config.fps
    for clip, metadata in clip_metadata.items():
        if len(select_frame_indices(metadata, FULL_SPAN, fps, MIN_FRAMES)) < MIN_FRAMES:
            errors.append(f"{clip} is shorter than {MIN_FRAMES} frames at {fps} fps. Remove it.")
        elif len(select_frame_indices(metadata, shots.get(clip, FULL_SPAN), fps, MIN_FRAMES)) < MIN_FRAMES:
            errors.append(
                f"{clip} has its action in a shot of under {MIN_FRAMES} frames at {fps} fps, from "
                f"{shots[clip][0]:.2f} s. Trim it to a longer shot, or remove it."
            )


def count_reference_tokens(
    mllm: MLLM, settings: AdapterSettings, clip_metadata: Mapping[Path, ClipMetadata], seconds: float
) -> dict[Path, int]:
    """Returns the MLLM prompt length for the first `seconds` of each clip. Raises past the MLLM's context length."""
    truncated = {clip: metadata.truncate_to(seconds) for clip, metadata in clip_metadata.items()}
    by_duration = sorted(truncated.items(), key=lambda item: item[1].end)
    shapes = {clip: (min(len(metadata.times), settings.frames), metadata.size) for clip, metadata in by_duration}
    longest_by_shape = {shapes[clip]: metadata for clip, metadata in by_duration}
    token_counts = {
        shape: len(build_encoder_prompt(mllm, settings, metadata.create_meta_frames)[0])
        for shape, metadata in longest_by_shape.items()
    }
    mllm.check_context_length(max(token_counts.values()))
    return {clip: token_counts[shape] for clip, shape in shapes.items()}


def find_static_clips(
    clip_metadata: Mapping[Path, ClipMetadata], windows: Mapping[Path, TrainingWindow]
) -> Iterator[ClipWarning]:
    """Yields the clips that have no motion at all, or none within their training window."""
    for clip, metadata in clip_metadata.items():
        frame_indices = windows[clip].frame_indices if clip in windows else ()
        window_end = metadata.times[frame_indices[-1]] if len(frame_indices) >= MIN_FRAMES else metadata.end
        if metadata.first_motion_time > metadata.end:
            yield clip, f"Nothing moves in {clip}, so it has no physics to learn. Remove it."
        elif metadata.first_motion_time > window_end + TIMESTAMP_TOLERANCE:
            message = (
                f"Nothing moves in {clip} until {metadata.first_motion_time:.2f} s, and its training window ends at "
                f"{window_end:.2f} s. Trim its start, or raise data.frames."
            )
            yield clip, message


def find_duplicate_clips(examples: list[Example], content_hashes: Mapping[Path, str]) -> Iterator[ClipWarning]:
    """Yields the clips that have a byte-identical copy in another group, and then those with one in their own."""
    first_example_by_hash: dict[str, Example] = {}
    for example in (example for example in examples if example.group_name):
        original = first_example_by_hash.setdefault(content_hashes[example.video], example)
        if original.group_name != example.group_name:
            message = (
                f"One clip is in two groups: {original.video} in {original.group_name}, and {example.video} in "
                f"{example.group_name}. Keep it in one, or merge the groups."
            )
            yield example.video, message
    hash_counts = {key: Counter(map(content_hashes.get, group)) for key, group in get_distinct_groups(examples).items()}
    for example in examples:
        content_hash = content_hashes[example.video]
        if hash_counts[id(example.group)][content_hash] > 1:
            first, *copies = sorted(clip for clip in example.group if content_hashes[clip] == content_hash)
            yield example.video, f"{copies[0]} is a copy of {first}, which would be its own reference. Remove one."
