"""The processes of one run: one, or as many as `accelerate launch` started."""

from collections.abc import Sequence
from datetime import timedelta

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.utils import gather_object
from torch import Tensor

from ...models.devices import select_device
from ..processes import ProcessGroup

PROCESS_GROUP_TIMEOUT = timedelta(hours=12)
"""Long, because the other processes wait at a barrier while one encodes clips or writes a sample."""


class AccelerateProcessGroup(ProcessGroup):
    def __init__(self, device: str | None = None) -> None:
        self.device = select_device(device)
        handlers = [InitProcessGroupKwargs(timeout=PROCESS_GROUP_TIMEOUT, backend=None)]
        self.accelerator = Accelerator(cpu=self.device.type == "cpu", mixed_precision="no", kwargs_handlers=handlers)
        self.world_size = self.accelerator.num_processes
        self.rank = self.accelerator.process_index
        if self.world_size > 1 and self.device.type != "cpu":
            self.device = self.accelerator.device

    def gather[T](self, items: list[T]) -> list[T]:
        return list(gather_object(items))

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        if self.world_size > 1:
            total = self.accelerator.reduce(torch.cat([tensor.flatten() for tensor in tensors]), "sum")
            for tensor, part in zip(tensors, total.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))

    def close(self) -> None:
        self.accelerator.end_training()
