"""Shared benchmark helpers. Importing this makes `comfyui_viper` and the tests' `support` importable."""

import sys
import time
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))

from support.pack import COMFYUI, REFERENCE_DIRECTORY, import_comfyui, import_from_path, load_pack

load_pack()


def load_reference(name):
    """Imports the reference implementation `name` from the directory in VIPER_REFERENCE."""
    path = REFERENCE_DIRECTORY / f"{name}.py"
    if not path.is_file():
        sys.exit(f"This benchmark's baseline is {path.name}: set VIPER_REFERENCE to its directory.")
    return import_from_path(name, path)


def require_comfyui():
    if not COMFYUI:
        sys.exit("This benchmark needs ComfyUI: set COMFYUI_ROOT to its directory.")
    import_comfyui()


def measure_min_seconds(function, repeats=1):
    """Returns the minimum wall time of `repeats` calls in seconds, and the last result."""
    min_seconds = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        min_seconds = min(min_seconds, time.perf_counter() - start)
    return min_seconds, result


def measure_median_seconds(functions, rounds):
    """Returns each function's median wall time. Calls are interleaved, so that load spikes affect all equally."""
    times = [[measure_min_seconds(function)[0] for function in functions] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


def read_memory_bytes(field="VmRSS", pid="self"):
    """Returns a Linux process's resident bytes: current (VmRSS) or peak (VmHWM)."""
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def measure_peak_memory(function):
    """Returns the peak resident bytes that calling `function` adds, and its result."""
    Path("/proc/self/clear_refs").write_text("5")
    before = read_memory_bytes()
    result = function()
    return read_memory_bytes("VmHWM") - before, result


def print_comparison(label, value, baseline, unit, platform="CPU"):
    """Prints `value` beside `baseline`. `platform` is CPU, GPU or simulated."""
    ratio = f"{baseline / value:.2f}x" if value else "-"
    print(
        f"{label:<64} {value:>9.3f} {unit:<3} baseline {baseline:>9.3f} {unit:<3} {ratio:>8}  [{platform}]", flush=True
    )
