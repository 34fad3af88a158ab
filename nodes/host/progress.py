"""Progress callbacks that update the executing node's progress bar, and raise when the job is cancelled."""

import time

import comfy.model_management
import comfy.utils
from comfy_execution.utils import get_executing_context

from ...models.progress import Progress

TEXT_INTERVAL_SECONDS = 1.0


def create_node_progress() -> Progress:
    bars: dict[str, comfy.utils.ProgressBar] = {}

    def report_progress(stage: str, done: int, total: int) -> None:
        comfy.model_management.throw_exception_if_processing_interrupted()
        if stage not in bars:
            bars[stage] = comfy.utils.ProgressBar(total)
        bars[stage].update_absolute(done, max(total, 1))

    return report_progress


def create_eta_progress() -> Progress:
    """Also shows the stage and its estimated remaining time on the node, at most once per `TEXT_INTERVAL_SECONDS`."""
    update_bar, context = create_node_progress(), get_executing_context()
    current_stage, last_done, start_time, last_text_time = "", 0, 0.0, 0.0

    def report_progress(stage: str, done: int, total: int) -> None:
        nonlocal current_stage, last_done, start_time, last_text_time
        update_bar(stage, done, total)
        now = time.monotonic()
        if stage != current_stage or done < last_done:
            current_stage, start_time, last_text_time = stage, now, 0.0
        last_done = done
        if context and (now - last_text_time >= TEXT_INTERVAL_SECONDS or done == total):
            from server import PromptServer

            last_text_time, remaining_seconds = now, (now - start_time) * (total - done) / max(done, 1)
            eta = f", {_format_duration(remaining_seconds)} left" if remaining_seconds else ""
            PromptServer.instance.send_progress_text(f"{stage}: {done} of {total}{eta}", context.node_id)

    return report_progress


def _format_duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds > 90 else f"{seconds:.0f} s"
