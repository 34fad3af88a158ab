"""Encode and describe through the nodes, against the same job as a command, with the real SmolVLM2 weights.

Each job reads 8 frames of 256 x 256, and a description has 32 tokens. A command also starts Python and loads the model.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import synthetic_data
from harness import measure_min_seconds, print_comparison

from comfyui_viper.models import hub
from comfyui_viper.models.mllm import CATALOG
from support.mllms import SMOL, make_random_adapter
from support.pack import ROOT
from support.server import create_node, start_server

MLLM_NAME, FRAME_COUNT, MAX_PIXELS, MAX_TOKENS = hub.get_model_name(SMOL), 8, 256**2, 32
DEVICE_LABEL = "GPU" if os.environ.get("VIPER_GPU") else "CPU"


def time_command(*arguments):
    command_line = [sys.executable, "-m", ROOT.name, *map(str, arguments), "--mllm", MLLM_NAME]
    return measure_min_seconds(lambda: subprocess.run(command_line, cwd=ROOT.parent, check=True, capture_output=True))[
        0
    ]


def time_node(server, clip, class_type, **inputs):
    graph = {
        "loader": create_node("LoadVIPEREncoder", mllm=MLLM_NAME, adapter="a.safetensors"),
        "clip": create_node("LoadVideo", file=clip.name),
        "read": create_node(class_type, encoder=("loader", 0), video=("clip", 0), **inputs),
        "out": create_node("PreviewAny", source=("read", 0)),
    }
    return measure_min_seconds(lambda: server.run(graph))[0]


def main():
    hub.resolve(SMOL, CATALOG)
    clips = {
        "2 s of 240p": synthetic_data.get_ball_clip(2, (240, 320)),
        "20 s of 1080p": synthetic_data.get_ball_clip(20, (1080, 1920), 30),
    }
    settings = {"frames": FRAME_COUNT, "max_pixels": MAX_PIXELS, "max_tokens": MAX_TOKENS}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    with tempfile.TemporaryDirectory() as directory, start_server(Path(directory)) as server:
        adapter = server.base / "models" / "viper" / "a.safetensors"
        make_random_adapter(MLLM_NAME, 576, 5120, 64, frames=FRAME_COUNT, max_pixels=MAX_PIXELS).save(adapter)
        for size, clip in clips.items():
            os.link(clip, server.base / "input" / clip.name)
            baseline = time_command("encode", clip, "--adapter", adapter, "--out", server.base / f"{size}.safetensors")
            print_comparison(
                f"Encode {size}: node, against command",
                time_node(server, clip, "EncodePhysics"),
                baseline,
                "s",
                DEVICE_LABEL,
            )
            baseline = time_command("describe", clip, *options)
            print_comparison(
                f"Describe {size}: node, against command",
                time_node(server, clip, "DescribePhysics", **settings),
                baseline,
                "s",
                DEVICE_LABEL,
            )
        new_prompt_seconds = time_node(server, clip, "DescribePhysics", **settings, prompt="a jelly cube")
        print_comparison(
            "Describe with a new prompt: node, against command", new_prompt_seconds, baseline, "s", DEVICE_LABEL
        )


if __name__ == "__main__":
    main()
