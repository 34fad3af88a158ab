"""Runs every benchmark, or those named, each in a subprocess. A CUDA GPU is used if there is one."""

import os
import subprocess
import sys
from pathlib import Path

import torch

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
BENCHMARKS = (
    "vram",
    "ram",
    "video",
    "motion",
    "motion_accuracy",
    "point_tracking",
    "guidance",
    "mllm",
    "overhead",
    "sampling",
    "startup",
    "interfaces",
    "caption",
    "simulation",
    "fit_accuracy",
    "fit_cost",
    "routes",
    "training",
    "training_full_size",
    "gpu_nodes",
    "gpu_training",
)
GPU_TESTS = ("tests/nodes/test_gpu.py", "tests/models/mllm/test_token_decoder.py")


def main(names):
    commands = {name: [BENCHMARK_DIRECTORY / f"{name}.py"] for name in names or BENCHMARKS}
    if torch.cuda.is_available():
        os.environ["VIPER_GPU"] = "1"
        commands["GPU tests"] = ["-m", "pytest", "-q", *(BENCHMARK_DIRECTORY.parent / path for path in GPU_TESTS)]
    failed = []
    for name, command in commands.items():
        print(f"\n== {name}", flush=True)
        if subprocess.call([sys.executable, *command], cwd=BENCHMARK_DIRECTORY):
            failed.append(name)
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
