"""Runs `viper` commands in the test's own process."""

from comfyui_viper.cli import main


def run_command(*args):
    """Returns the exit status. `args` are converted to strings."""
    return main([str(arg) for arg in args])
