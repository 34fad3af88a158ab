"""Runs a hub download in a subprocess, because the hub's client can be cancelled only by ending its process."""

import json
import subprocess
import sys
from pathlib import Path

from huggingface_hub import constants

from .errors import ViperError
from .progress import Progress

WORKER_SCRIPT = Path(__file__).with_name("download_worker.py")
TEMPORARY_FILE_PATTERN = "*.????????.incomplete"
"""Matches the client's partial files that it never resumes."""


def download_snapshot(repo: str, patterns: list[str], directory: Path | None, stage: str, progress: Progress) -> Path:
    """Downloads the files of `repo` that match `patterns`, and returns their directory.

    If `directory` is None, they go to the Hugging Face cache. `progress` counts KiB if the client reports bytes, and
    files otherwise.
    """
    options = {"repo_id": repo, "allow_patterns": patterns, "local_dir": directory}
    options |= {"cache_dir": constants.HF_HUB_CACHE, "endpoint": constants.ENDPOINT}
    storage_directory = directory or Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    preexisting_files = set(storage_directory.rglob(TEMPORARY_FILE_PATTERN))
    command = [sys.executable, str(WORKER_SCRIPT), json.dumps(options, default=str)]
    progress(stage, 0, 1)
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as worker:
        try:
            for message in map(json.loads, worker.stdout or ()):
                if "directory" in message:
                    return Path(message["directory"])
                if "error" in message:
                    raise ViperError(message["error"])
                progress(stage, message["done"], message["total"])
        finally:
            worker.kill()
            worker.wait()
            for path in set(storage_directory.rglob(TEMPORARY_FILE_PATTERN)) - preexisting_files:
                path.unlink(missing_ok=True)
    raise ViperError("the download process was terminated")
