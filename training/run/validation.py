"""The statistics of a held-out evaluation, and the record of the best one so far."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from scipy import stats

from ...models.files import read_json, write_bytes_atomically

BEST_DIRECTORY, BEST_RECORD_FILE = "best", "best.json"
CONFIDENCE_LEVEL = 0.95


@dataclass(frozen=True)
class ValidationResult:
    matched_loss: float
    """The mean held-out loss with each clip's own reference."""
    shuffled_loss: float
    """The mean held-out loss with another clip's reference, on the same noise."""
    margin: float
    """The half-width of the 95% confidence interval of their difference. It is infinite for a single clip."""
    clip_count: int

    @classmethod
    def from_loss_pairs(cls, pairs: list[list[float]]) -> "ValidationResult":
        """Runs a paired t-test on each clip's (matched, shuffled) loss. A clip's noise samples are not independent."""
        (matched, shuffled), margin = np.array(pairs).T, math.inf
        if len(pairs) > 1:
            low, high = stats.ttest_rel(shuffled, matched).confidence_interval(CONFIDENCE_LEVEL)
            margin = (high - low) / 2
        return cls(float(matched.mean()), float(shuffled.mean()), float(margin), len(pairs))

    @property
    def gap(self) -> float:
        return self.shuffled_loss - self.matched_loss

    def format_summary(self) -> str:
        losses = f"Held-out loss {self.matched_loss:.5f}, and {self.shuffled_loss:.5f} with another clip's reference"
        if self.clip_count == 1:
            return f"no verdict from one clip; raise data.held_out, or add clips. {losses}."
        is_significant = self.gap > self.margin
        conclusion = "the adapter reads its reference" if is_significant else "no sign yet that the reference is read"
        gap = f"{self.gap / self.matched_loss:+.2%} ± {self.margin / self.matched_loss:.2%}"
        return f"{conclusion}. {losses}: {gap} ({CONFIDENCE_LEVEL:.0%}, {self.clip_count} clips)."


@dataclass(frozen=True)
class BestRecord:
    """The contents of best.json. The field names are its stored keys."""

    stage: str
    step: int
    loss: float
    tests: str
    """A digest of the validation items. Losses are comparable only if it is equal."""

    def improves_on_saved(self, directory: Path) -> bool:
        record = read_json(directory / BEST_RECORD_FILE) if (directory / BEST_RECORD_FILE).exists() else {}
        return record.get("tests") != self.tests or self.loss < record.get("loss", math.inf)

    def save(self, directory: Path) -> None:
        write_bytes_atomically(directory / BEST_RECORD_FILE, json.dumps(asdict(self), indent=1).encode() + b"\n")
