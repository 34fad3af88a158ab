"""Predicts which of a run's remaining references will miss the prefix cache and need a prefill."""

from collections.abc import Iterator

from ..data.loader import VALIDATION_NOISE_LEVELS, DataLoader
from ..data.references import PrefixCache, ReferenceClip
from .context import RunContext


def predict_cache_misses(
    context: RunContext, prefixes: PrefixCache, current_stage: str, completed_steps: int
) -> list[tuple[str, int]]:
    """Returns the stage and step of each cache miss in this process, after `completed_steps` of `current_stage`.

    Batches are determined by the seed, so this replays them against the cache's policy, with entries of the mean size.
    """
    stages, misses = list(context.config.stages), []
    cached, used_bytes = set(prefixes.entries), float(prefixes.size)
    entry_bytes = prefixes.read_bytes / max(1, prefixes.read_count)
    for stage in stages[stages.index(current_stage) :]:
        start_step = completed_steps if stage == current_stage else 0
        for step, reference in _iterate_references(context, prefixes, stage, start_step):
            if reference not in cached:
                misses.append((stage, step))
                if used_bytes + entry_bytes <= prefixes.max_bytes:
                    cached.add(reference)
                    used_bytes += entry_bytes
        if stage == "align":
            cached, used_bytes = set(), 0.0
    return misses


def _iterate_references(
    context: RunContext, prefixes: PrefixCache, stage: str, completed_steps: int
) -> Iterator[tuple[int, ReferenceClip]]:
    training, validation = (
        DataLoader(context.config, stage, examples, context.cache, prefixes)
        for examples in (context.training, context.validation)
    )
    validation_references = [
        validation.get_validation_item(index, VALIDATION_NOISE_LEVELS).reference
        for index in context.processes.shard(range(len(validation.examples)))
    ]
    step_count, batch_size = training.settings.steps, context.global_batch_size
    for step in range(completed_steps + 1, step_count + 1):
        for position in context.processes.shard(range((step - 1) * batch_size, step * batch_size)):
            yield step, training.get_item(position).reference
        if step % context.config.train.evaluate_every == 0 or step == step_count:
            # Each is used as its own clip's reference, and about once more as another clip's negative control.
            yield from ((step, reference) for reference in 2 * validation_references)
