"""The training loop, its token sources and its config."""

from pathlib import Path

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
