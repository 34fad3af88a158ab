"""Writes TensorBoard scalars synchronously.

torch's SummaryWriter writes from a background thread, which prints a traceback when the disk is full.
"""

import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter


class TensorBoardLogger:
    def __init__(self, directory: Path, completed_steps: int) -> None:
        """TensorBoard purges the scalars that an earlier attempt logged after `completed_steps`."""
        directory.mkdir(parents=True, exist_ok=True)
        self.path = directory / "events.out.tfevents.{}.{:09}".format(*divmod(time.time_ns(), 10**9))
        self._write_event(file_version="brain.Event:2")
        self._write_event(step=completed_steps + 1, session_log=SessionLog(status=SessionLog.START))

    def add_scalars(self, step: int, section: str, values: dict[str, float]) -> None:
        points = [Summary.Value(tag=f"{section}/{name}", simple_value=value) for name, value in values.items()]
        self._write_event(step=step, summary=Summary(value=points))

    def _write_event(self, **fields: object) -> None:
        with self.path.open("ab") as stream:
            RecordWriter(stream).write(Event(wall_time=time.time(), **fields).SerializeToString())
