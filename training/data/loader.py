"""Maps each position in the stream of batches to an example, a reference and noise.

An item depends only on the seed and its position, so neither a restart nor the number of processes changes it.
"""

import random
from dataclasses import dataclass

from ...models.mllm import PrefixKVCache
from ...models.wan.flow_matching import NoisedSample, shift_sigma_above
from ..config import AlignConfig, Config
from .cache import EncodingCache
from .dataset import Example
from .references import PrefixCache, ReferenceClip

MAX_REPEATS = 8
VALIDATION_NOISE_LEVELS = 4


@dataclass(frozen=True)
class BatchItem:
    example: Example
    reference: ReferenceClip
    noise_settings: tuple[tuple[float, int], ...]
    """The sigma and the noise seed of each sample."""


def select_usable_examples(examples: list[Example], stage: str) -> list[Example]:
    return [example for example in examples if stage == "align" or len(example.group) > 1]


def build_epoch(examples: list[Example], repeats: int) -> list[Example]:
    """Returns one epoch, in which real clips that are mixed with simulated ones occur `repeats` times.

    With `repeats` 0, they are repeated until they make up to half of the epoch, at most `MAX_REPEATS` times.
    """
    real_examples = [example for example in examples if not example.event]
    if not 0 < len(real_examples) < len(examples):
        return examples
    repeats = repeats or min(MAX_REPEATS, max(1, len(examples) // len(real_examples) - 1))
    return examples + real_examples * (repeats - 1)


class DataLoader:
    def __init__(
        self, config: Config, stage: str, examples: list[Example], cache: EncodingCache, prefixes: PrefixCache
    ) -> None:
        self.cache, self.prefixes = cache, prefixes
        self.config, self.stage, self.settings = config, stage, config.stages[stage]
        self.examples = select_usable_examples(examples, stage)
        self.epoch_examples = build_epoch(self.examples, config.data.repeats)
        self.epoch, self.order = -1, self.epoch_examples

    def load_item(self, position: int) -> tuple[PrefixKVCache, list[NoisedSample]]:
        item = self.get_item(position)
        return self.prefixes.get_prefix(item.reference), self.load_noised_samples(item)

    def load_noised_samples(self, item: BatchItem) -> list[NoisedSample]:
        target = self.cache.load_target(item.example)
        return [NoisedSample(target, sigma, seed) for sigma, seed in item.noise_settings]

    def get_item(self, position: int) -> BatchItem:
        epoch, index = divmod(position, len(self.epoch_examples))
        if epoch != self.epoch:
            self.epoch = epoch
            self.order = self._create_rng("epoch", epoch).sample(self.epoch_examples, len(self.epoch_examples))
        rng, level_count = self._create_rng("place", position), self.config.train.draws
        levels = [(stratum + rng.random()) / level_count for stratum in range(level_count)]
        return self._build_item(self.order[index], rng, levels)

    def get_validation_item(self, index: int, level_count: int) -> BatchItem:
        """Returns an item with evenly spaced noise levels, identical at every evaluation of every stage."""
        rng = random.Random(f"{self.config.train.seed} test {index}")
        return self._build_item(
            self.examples[index], rng, [(stratum + 0.5) / level_count for stratum in range(level_count)]
        )

    def _build_item(self, example: Example, rng: random.Random, levels: list[float]) -> BatchItem:
        if isinstance(self.settings, AlignConfig):
            augmentation_seed = self._create_rng(example.video.name, rng.randrange(self.settings.looks)).getrandbits(62)
            reference = ReferenceClip(example.video, augmentation_seed, self.cache.windows[example.video].span)
        else:
            reference = ReferenceClip(rng.choice(example.references))
        shift = self.config.train.shift
        min_sigma = self.config.noise_range[0] * (1 + 1e-9)  # so that rounding does not cross the expert boundary
        noise_settings = tuple((shift_sigma_above(min_sigma, level, shift), rng.getrandbits(62)) for level in levels)
        return BatchItem(example, reference, noise_settings)

    def _create_rng(self, name: str, number: int) -> random.Random:
        """`name` is part of the seed, so changing a caller's value changes the batches of resumed runs."""
        return random.Random(f"{self.config.train.seed} {self.stage} {name} {number}".encode(errors="replace"))
