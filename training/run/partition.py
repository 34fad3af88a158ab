"""Partitions a run's examples into training and validation, consistently with the run that it continues."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

from ...models.errors import ViperError
from ..config import Config
from ..data.cache import EncodingCache
from ..data.dataset import Example, get_distinct_groups
from ..data.split import Split
from .checkpoint import Checkpoint


class Partition(NamedTuple):
    split: Split
    training: list[Example]
    validation: list[Example]


def load_previous_split(
    config: Config, checkpoint: Checkpoint | None, cache: EncodingCache, examples: list[Example]
) -> Split:
    """Returns the split of the run that this one resumes or starts from, or an empty one."""
    if not checkpoint:
        start_from = config.adapter.start_from
        return (Split.load_if_exists(start_from.parent) if start_from else None) or Split()
    if split := Split.load_if_exists(config.output):
        return split
    # Without split.json, the cache shows which clips the run has used. Partitioning those again reproduces its split.
    split, used_examples = Split(), list(filter(cache.is_encoded, examples)) or examples
    unassigned = [replace(example, is_validation=False) for example in used_examples]
    split.partition_examples(unassigned, cache.content_hashes, config.data.held_out)
    if checkpoint.anchor in cache.content_hashes.values() or not cache.has_latents():
        split.data = _compute_data_digest(cache, used_examples)
    return split


def partition_run_data(
    config: Config, checkpoint: Checkpoint | None, cache: EncodingCache, examples: list[Example], split: Split
) -> Partition:
    """Adds new `examples` to `split`. Raises if no step is left for changed data, or if the data is too uniform."""
    digest = _compute_data_digest(cache, examples)
    stage, settings = list(config.stages.items())[-1]
    is_finished = checkpoint and (checkpoint.stage, checkpoint.step) == (stage, settings.steps)
    if is_finished and split.data != digest:
        raise ViperError(
            f"The run in {config.output} finished on other data, so nothing would be trained on {config.data.path}. "
            f"Raise {stage}.steps to continue, or choose another output (adapter.start_from carries an adapter over)."
        )
    training, validation = split.partition_examples(examples, cache.content_hashes, config.data.held_out)
    _check_diversity(config, cache, training)
    return Partition(replace(split, data=digest), training, validation)


def _compute_data_digest(cache: EncodingCache, examples: list[Example]) -> str:
    """Hashes the clips' contents, prompts and groups and the target size. File names do not affect it."""

    def compute_digest(*parts: object) -> str:
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    hashes = cache.content_hashes
    groups = {
        key: compute_digest(sorted(hashes[clip] for clip in group))
        for key, group in get_distinct_groups(examples).items()
    }
    rows = sorted((hashes[example.video], example.prompt, groups[id(example.group)]) for example in examples)
    return compute_digest(rows, cache.config.frames, cache.config.max_pixels)


def _check_diversity(config: Config, cache: EncodingCache, training: list[Example]) -> None:
    if len({cache.content_hashes[example.video] for example in training}) < 2:
        raise ViperError(f"{config.data.path} has only one distinct clip. An adapter learns from their differences.")
    paired_stages = [name for name in config.stages if name != "align"]
    if paired_stages and len({frozenset(example.group) for example in training if len(example.group) > 1}) < 2:
        raise ViperError(
            f"[{paired_stages[0]}] needs at least two groups of clips that share their physics, besides the held-out "
            "clips. Put each group in its own subdirectory, fill in the reference column, or add pairs with "
            "`viper simulate`."
        )
