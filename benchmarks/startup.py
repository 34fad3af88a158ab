"""The pack's contribution to ComfyUI's startup time, and the latency of `viper --help`."""

import asyncio
import subprocess
import sys

from harness import measure_min_seconds, print_comparison

from support.pack import ROOT, import_comfyui


def main():
    import_comfyui()
    core_seconds, _ = measure_min_seconds(lambda: __import__("nodes"))
    import nodes

    extras_seconds, _ = measure_min_seconds(lambda: asyncio.run(nodes.init_builtin_extra_nodes()))
    pack_seconds, is_loaded = measure_min_seconds(lambda: asyncio.run(nodes.load_custom_node(str(ROOT))))
    assert is_loaded
    assert "EncodePhysics" in nodes.NODE_CLASS_MAPPINGS
    print_comparison(
        "Loading the pack, against ComfyUI's own nodes",
        1000 * pack_seconds,
        1000 * (core_seconds + extras_seconds),
        "ms",
    )

    def time_python(*arguments):
        return measure_min_seconds(
            lambda: subprocess.run([sys.executable, *arguments], cwd=ROOT.parent, check=True, capture_output=True), 3
        )[0]

    print_comparison(
        "viper --help, against importing torch",
        time_python("-m", ROOT.name, "--help"),
        time_python("-c", "import torch"),
        "s",
    )


if __name__ == "__main__":
    main()
