"""Limits a large CUDA GPU to a consumer GPU's memory, for the processes that a benchmark starts."""

import sys
import threading
from contextlib import contextmanager

import torch

GIB = 2**30


class VramLimiter:
    """Allocates all but `size` bytes. Other processes' allocations count as used, including their CUDA contexts."""

    def __init__(self, size):
        if not torch.cuda.is_available() or torch.cuda.mem_get_info()[0] < size:
            print(f"Skipped: this needs a CUDA GPU with {size / GIB:.0f} GiB free.")
            sys.exit()
        self.reserved_memory = torch.empty(torch.cuda.mem_get_info()[0] - size, dtype=torch.uint8, device="cuda")
        self.size, self.peak = torch.cuda.mem_get_info()[0], 0

    def get_used_bytes(self):
        return self.size - torch.cuda.mem_get_info()[0]

    @contextmanager
    def track_peak(self):
        """Sets `peak`, from a sample every 50 ms."""

        def poll_memory():
            while not done.wait(0.05):
                self.peak = max(self.peak, self.get_used_bytes())

        self.peak, done = self.get_used_bytes(), threading.Event()
        (thread := threading.Thread(target=poll_memory)).start()
        try:
            yield
        finally:
            done.set()
            thread.join()
