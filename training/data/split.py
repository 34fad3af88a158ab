"""The training and validation split. A run stores it, so that no clip ever moves between the two."""

import json
import random
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ...models.errors import ViperError
from ...models.files import write_bytes_atomically
from .dataset import Example, get_distinct_groups

SPLIT_FILE = "split.json"


@dataclass
class Split:
    """Whether each clip is held out: by content hash, which survives a move, and by path, which survives an edit."""

    by_content: dict[str, bool] = field(default_factory=dict)
    by_path: dict[str, bool] = field(default_factory=dict)
    data: str = ""
    """A hash of the data that the latest steps trained on."""

    @classmethod
    def load_if_exists(cls, directory: Path) -> "Split | None":
        try:
            return cls(**json.loads((directory / SPLIT_FILE).read_bytes()))
        except FileNotFoundError:
            return None
        except (TypeError, ValueError) as error:
            raise ViperError(
                f"{directory / SPLIT_FILE} is damaged. Restore it, or delete it to make a new split."
            ) from error

    def save(self, directory: Path) -> None:
        write_bytes_atomically(directory / SPLIT_FILE, json.dumps(asdict(self), indent=1).encode() + b"\n")

    def partition_examples(
        self, examples: list[Example], content_hashes: Mapping[Path, str], validation_count: int
    ) -> tuple[list[Example], list[Example]]:
        """Returns the training and the validation examples, and records the assignment.

        No validation clip, nor a copy of one, remains in training as a target or as a reference.
        """
        is_held_out, paths = self.by_content, {clip: str(clip.resolve()) for clip in content_hashes}
        for flag in (False, True):
            for clip, content_hash in content_hashes.items():
                if self.by_path.get(paths[clip]) is flag:
                    is_held_out.setdefault(content_hash, flag)
        for clip in self._select_validation_clips(examples, content_hashes, validation_count):
            is_held_out.setdefault(content_hashes[clip], True)
        training_groups = {
            key: tuple(clip for clip in group if not is_held_out.get(content_hashes[clip]))
            for key, group in get_distinct_groups(examples).items()
        }
        training = [
            replace(example, group=training_groups[id(example.group)])
            for example in examples
            if not is_held_out.get(content_hashes[example.video])
        ]
        is_held_out |= {
            content_hashes[clip]: False for group in get_distinct_groups(training).values() for clip in group
        }
        self.by_path |= {
            paths[clip]: is_held_out[content_hash]
            for clip, content_hash in content_hashes.items()
            if content_hash in is_held_out
        }
        return training, [example for example in examples if is_held_out[content_hashes[example.video]]]

    def _select_validation_clips(
        self, examples: list[Example], content_hashes: Mapping[Path, str], validation_count: int
    ) -> list[Path]:
        """Returns the clips that the dataset marks, or else new ones up to `validation_count` or a fifth of all."""
        if marked := [example.video for example in examples if example.is_validation]:
            return marked
        videos = sorted({example.video for example in examples})
        paired_videos = {example.video for example in examples if len(example.group) > 1}
        random.Random(0).shuffle(videos)
        held_out_count = sum(self.by_content.get(content_hashes[video], False) for video in videos)
        remaining_count = min(validation_count, len(videos) // 5) - held_out_count
        unassigned = [video for video in videos if content_hashes[video] not in self.by_content]
        return sorted(unassigned, key=lambda video: video not in paired_videos)[: max(remaining_count, 0)]
