"""Reads the jobs that the ComfyUI server is running.

It reads the internal `PromptQueue.currently_running`, because the callers are finalizers, which can run at any point in
any thread. They must not take the queue's lock, as its public accessors do, or import a module.
"""

import sys
from typing import Any


def get_running_prompts() -> list[dict[str, Any]] | None:
    """Returns the API graph of each running job, or None if the process has no server."""
    server = getattr(getattr(sys.modules.get("server"), "PromptServer", None), "instance", None)
    return server and [prompt for _, _, prompt, *_ in list(server.prompt_queue.currently_running.values())]


def is_running_job_without(node_type: str) -> bool:
    """Whether a job is running, and no running job has a node of `node_type`."""
    prompts = get_running_prompts() or []
    return bool(prompts) and all(node.get("class_type") != node_type for prompt in prompts for node in prompt.values())
