"""The processes that share a run's batches."""

from collections.abc import Sequence

from torch import Tensor


class ProcessGroup:
    """A group of one process. `run/distributed.py` has the subclass for `accelerate launch`."""

    world_size, rank = 1, 0

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shard[T](self, items: Sequence[T]) -> Sequence[T]:
        """Returns this process's part of `items`."""
        return items[self.rank :: self.world_size]

    def gather[T](self, items: list[T]) -> list[T]:
        """Concatenates every process's `items`. It also acts as a barrier."""
        return items

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replaces each of `tensors` in place with its sum over the processes."""


SINGLE_PROCESS = ProcessGroup()
