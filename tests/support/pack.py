"""Makes the checkout importable as `comfyui_viper`, and finds ComfyUI."""

import importlib.util
import os
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REFERENCE_DIRECTORY = Path(os.environ.get("VIPER_REFERENCE", ROOT.parent / "shared" / "reference"))
DATA_DIRECTORY = ROOT / "tests" / "data"


def find_comfyui():
    configured_root = os.environ.get("COMFYUI_ROOT")
    candidates = [Path(configured_root)] if configured_root else [ROOT.parent.parent, Path.home() / "comfy" / "ComfyUI"]
    return next((path for path in candidates if (path / "main.py").is_file() and (path / "comfy").is_dir()), None)


COMFYUI = find_comfyui()


def import_from_path(name, path):
    spec = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_pack():
    """Imports the pack. ComfyUI goes first on `sys.path`, because the checkout also has `nodes` and `models`."""
    if COMFYUI and str(COMFYUI) not in sys.path:
        sys.path.insert(0, str(COMFYUI))
    return sys.modules.get("comfyui_viper") or import_from_path("comfyui_viper", ROOT / "__init__.py")


def import_comfyui():
    """Configures ComfyUI for this process: on the CPU, unless VIPER_GPU is set."""
    load_pack()
    from comfy.cli_args import args

    args.cpu = not os.environ.get("VIPER_GPU")
