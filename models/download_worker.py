"""The subprocess of `download.py`. It takes `snapshot_download`'s options as JSON, and prints JSON lines."""

import io
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

MAX_TIMEOUT_SECONDS = 86_400
"""The hub's HTTP client raises OverflowError on a timeout above 2**31 ms (24 days)."""


def clamp_hub_timeouts() -> None:
    """Clamps the hub's constants, because its environment variables take precedence over `etag_timeout`."""
    from huggingface_hub import constants

    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), MAX_TIMEOUT_SECONDS))


def main() -> None:
    """Reports progress five times a second, even during a stall, because the parent can cancel only on a report."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    message_stream, sys.stdout = sys.stdout, sys.stderr

    import huggingface_hub
    from tqdm import tqdm

    clamp_hub_timeouts()
    bars: list[Any] = []

    class HiddenProgressBar(tqdm):
        def __init__(self, *args: Any, name: str = "", **kwargs: Any) -> None:
            super().__init__(*args, **{**kwargs, "file": io.StringIO(), "disable": False})
            bars.append(self)

        def update(self, n: float | None = 1) -> None:
            super().update(n or 0)

    def send_message(**state: object) -> None:
        print(json.dumps(state), file=message_stream, flush=True)

    options: dict[str, Any] = {**json.loads(sys.argv[1]), "tqdm_class": HiddenProgressBar}
    future = ThreadPoolExecutor(1).submit(lambda: huggingface_hub.snapshot_download(**options))
    while not wait([future], timeout=0.2).done:
        counts = [(bar.total or 0, bar.n, 1024 if bar.unit == "B" else 1) for bar in bars]
        total, done, divisor = max(counts, default=(0, 0, 1))
        send_message(done=int(done / divisor), total=max(1, int(total / divisor)))
    if error := future.exception():
        send_message(error=f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}")
    else:
        send_message(directory=str(future.result()))


if __name__ == "__main__":
    try:
        main()
    except OSError:  # the parent has exited, and the transfer's threads would keep the process alive
        os._exit(1)
