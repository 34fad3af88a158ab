"""The published Qwen3-VL, OpenVision2 and Wan2.2 files, on the ComfyUI under test. Nothing is downloaded but SAM.

VIPER_REAL=1 looks in that ComfyUI's models directory, its extra_model_paths.yaml and the Hugging Face cache.
VIPER_REAL=DIR names another models directory. A test skips if its model is in none of them. Wan needs VIPER_GPU=1 too.
"""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from comfyui_viper.models import hub, mllm, openvision2
from comfyui_viper.models.physics.tokens import PhysicsTokens
from comfyui_viper.models.wan.config import DEFAULT_NEGATIVE_PROMPT
from support.clips import write_bouncing_ball
from support.graphs import build_describe_graph, build_encode_graph, build_i2v_graph, save_physics
from support.mllms import make_random_adapter
from support.motions import make_disc_mask
from support.pack import COMFYUI
from support.server import create_node, start_server

REAL_MODELS = os.environ.get("VIPER_REAL", "")
pytestmark = pytest.mark.skipif(not REAL_MODELS, reason="needs the published weights and VIPER_REAL=1")

SINGLE_FILES = [f"qwen3vl_{kind}.safetensors" for kind in ("4b_bf16", "4b_fp8_scaled", "8b_fp8_scaled")]
BALL_PATTERN = r"ball|circle|circular|sphere|dot|disc"


@pytest.fixture(scope="module")
def server(tmp_path_factory, sam_directory, dino_directory):
    base = tmp_path_factory.mktemp("real")
    for directory in ("input", "models/viper"):
        (base / directory).mkdir(parents=True)
    for kind in (COMFYUI / "models" if REAL_MODELS == "1" else Path(REAL_MODELS).resolve()).iterdir():
        if kind.name != "viper":
            (base / "models" / kind.name).symlink_to(kind)
    write_bouncing_ball(base / "input" / "ball.mp4")
    pixels = np.full((480, 832, 3), 215, np.uint8)
    pixels[450:], pixels[make_disc_mask(480, 832, 416 + 110j, 70)] = (120, 90, 60), (210, 20, 20)
    Image.fromarray(pixels).save(base / "input" / "start.png")
    with start_server(base) as server:
        yield server


def run_or_skip(server, graph):
    reply = server.request("/prompt", {"prompt": graph})
    errors = [error for node_error in reply["node_errors"].values() for error in node_error["errors"]]
    if errors and all(error["type"] == "value_not_in_list" for error in errors):
        pytest.skip(f"not on disk: {errors[0]['extra_info']['received_value']}")
    assert not errors
    entry = server.wait_for_result(reply["prompt_id"])
    error = entry["events"].get("execution_error", {}).get("exception_message", "")
    if error.startswith("Could not download"):
        pytest.skip(error.partition(". ")[0].replace("Could not download", "not on disk:"))
    assert not error
    return entry["outputs"]


@pytest.mark.parametrize("name", [*(name for name in mllm.CATALOG.known_repos if "Qwen" in name), *SINGLE_FILES])
def test_qwen_describes_bouncing_ball(server, name):
    (text,) = run_or_skip(server, build_describe_graph(name, frames=8, max_tokens=200))["show"]["text"]
    assert re.search(BALL_PATTERN, text, re.IGNORECASE)
    assert re.search(r"bounc|rebound|fall|drop", text, re.IGNORECASE)


def test_single_file_matches_hub_weights(server):
    name = "Qwen3-VL-4B-Instruct"
    shards = server.base / "models" / "LLM" / name / "model.safetensors.index.json"
    if not shards.exists() and not hub.find_cached_model(mllm.CATALOG.known_repos[name], mllm.CATALOG):
        pytest.skip(f"not on disk: {name}")
    make_random_adapter(name, 2560, frames=4).save(server.base / "models" / "viper" / "real.safetensors")
    graphs = [build_encode_graph(option, "real.safetensors") for option in (SINGLE_FILES[0], name)]
    run_or_skip(server, graphs[0])
    assert torch.equal(*(PhysicsTokens.load(save_physics(server, graph)).tokens for graph in graphs))


@pytest.mark.parametrize("name", openvision2.CATALOG.known_repos)
def test_captioner_describes_red_ball(server, name):
    graph = {
        "image": create_node("LoadImage", image="start.png"),
        "caption": create_node("OV2Caption", image=("image", 0), model=name),
        "show": create_node("PreviewAny", source=("caption", 0)),
    }
    (text,) = run_or_skip(server, graph)["show"]["text"]
    assert re.search(r"\bred\b", text, re.IGNORECASE)
    assert re.search(BALL_PATTERN, text, re.IGNORECASE)


def test_guide_improves_motion_score(server):
    """At the settings of ComfyUI's own 14B template, but for 33 frames."""
    size = {"width": 832, "height": 480, "length": 33}
    graph = build_i2v_graph({}, experts=[f"wan2.2_i2v_{expert}_noise_14B_fp8_scaled" for expert in ("high", "low")]) | {
        "umt5": create_node("CLIPLoader", clip_name="umt5_xxl_fp8_e4m3fn_scaled.safetensors", type="wan"),
        "positive": create_node("CLIPTextEncode", clip=("umt5", 0), text="A red ball drops and bounces on the floor."),
        "negative": create_node("CLIPTextEncode", clip=("umt5", 0), text=DEFAULT_NEGATIVE_PROMPT),
        "vae": create_node("VAELoader", vae_name="wan_2.1_vae.safetensors"),
        "clip": create_node("LoadVideo", file="ball.mp4"),
        "motion": create_node("TrackMotion", video=("clip", 0)),
        "guide": create_node("RetargetMotion", motion=("motion", 0), image=("image", 0), fps=16, **size),
        "compare": create_node("CompareMotion", motion=("motion", 0), videos=("video", 0)),
        "score": create_node("PreviewAny", source=("compare", 1)),
    }
    graph["i2v"]["inputs"] |= size
    links = {"model": ("shift0", 0), "low_noise": ("shift1", 0), "vae": ("vae", 0), "guide": ("guide", 0)}
    for index in range(2):
        steps = {"steps": 20, "start_at_step": 10 * index, "end_at_step": 10 * index + 10}
        graph[f"sampler{index}"]["inputs"] |= {"model": ("guidance", index), **steps}
    scores = []
    for strength in (1.0, 0.0):
        graph["guidance"] = create_node("MotionGuidance", mask=("guide", 1), strength=strength, **links)
        scores.append(float(run_or_skip(server, graph)["score"]["text"][0]))
    assert scores[0] > scores[1]
