"""Runs mypy on the source, through a symlink that gives the checkout its package name."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

with tempfile.TemporaryDirectory() as directory:
    Path(directory, "comfyui_viper").symlink_to(ROOT)
    options = ["--config-file", str(ROOT / "pyproject.toml"), "--cache-dir", str(ROOT / ".mypy_cache")]
    sys.exit(subprocess.call([sys.executable, "-m", "mypy", *options, "comfyui_viper"], cwd=directory))
