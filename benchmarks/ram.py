"""A real ComfyUI server's RAM: while it loads a 4B MLLM, and after 50 runs and Unload Models.

RAM is the process's whole resident size, on Linux with glibc. The weights are random, in bf16, and each job reads two
small frames of another part of a 720p clip. The remainder is imported modules, library code, PyTorch's cache of CPU
kernels and the free ends of the decoding threads' arenas. CUDA's libraries would add their own.
"""

import os
import tempfile
import time
from pathlib import Path

import synthetic_data
from harness import print_comparison, read_memory_bytes

from support.server import create_node, start_server

RUN_COUNT = 50
MB = 1e6


def read_resident_bytes(server, field="VmRSS"):
    return read_memory_bytes(field, server.process.pid)


def build_graph(run_index):
    """Every fifth run describes, and the others encode. Each reads a different segment of the clip."""
    source = {"encoder": ("loader", 0), "video": ("trim", 0)}
    return {
        "loader": create_node("LoadVIPEREncoder", mllm=synthetic_data.MLLM_NAME, adapter="short.safetensors"),
        "clip": create_node("LoadVideo", file="clip.mp4"),
        "trim": create_node(
            "Video Slice", video=("clip", 0), start_time=run_index / 20, duration=1.0, strict_duration=False
        ),
    } | (
        {
            "read": create_node("DescribePhysics", **source, frames=2, max_pixels=4096, max_tokens=4),
            "out": create_node("PreviewAny", source=("read", 0)),
        }
        if run_index % 5 == 4
        else {
            "read": create_node("EncodePhysics", **source),
            "out": create_node("SavePhysics", physics=("read", 0), filename_prefix="run"),
        }
    )


def unload_models(server, weight_bytes):
    """Resident bytes before and after Unload Models."""
    loaded_bytes = read_resident_bytes(server)
    server.request("/free", {"unload_models": True})
    server.wait_for(lambda: read_resident_bytes(server) < loaded_bytes - weight_bytes / 2)
    time.sleep(3)
    return loaded_bytes, read_resident_bytes(server)


def main():
    adapter = synthetic_data.get_adapter_4b("short", system_prompt="Watch.", question="How?", frames=2, max_pixels=4096)
    weight_bytes = sum(file.stat().st_size for file in synthetic_data.get_qwen_4b().glob("*.safetensors"))
    with tempfile.TemporaryDirectory() as directory, start_server(Path(directory)) as server:
        for source, name in (
            (synthetic_data.get_qwen_4b(), f"models/LLM/{synthetic_data.MLLM_NAME}"),
            (adapter, "models/viper/short.safetensors"),
        ):
            (server.base / name).parent.mkdir(parents=True, exist_ok=True)
            (server.base / name).symlink_to(source)
        os.link(synthetic_data.get_ball_clip(), server.base / "input" / "clip.mp4")
        cold_bytes = read_resident_bytes(server)
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
        server.run(build_graph(4))
        print_comparison(
            "Peak RAM to load and use the MLLM, against its files",
            (read_resident_bytes(server, "VmHWM") - cold_bytes) / MB,
            weight_bytes / MB,
            "MB",
        )
        server.run(build_graph(0))
        _, warm_bytes = unload_models(server, weight_bytes)
        for run_index in range(1, RUN_COUNT + 1):
            server.run(build_graph(run_index))
        loaded_bytes, unloaded_bytes = unload_models(server, weight_bytes)
        for name, baseline_bytes in (("a cold start", cold_bytes), ("the first unload", warm_bytes)):
            label = f"RAM above {name}, after {RUN_COUNT} runs: unloaded, against loaded"
            print_comparison(label, (unloaded_bytes - baseline_bytes) / MB, (loaded_bytes - baseline_bytes) / MB, "MB")


if __name__ == "__main__":
    main()
