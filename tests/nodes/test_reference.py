"""DescribePhysics' input to the MLLM, its edits, and how CLIP Text Encode parses its output."""

import io
import json
from fractions import Fraction

import folder_paths
import pytest
import torch
from comfy.sd1_clip import token_weights
from comfy_api.latest import InputImpl, Types

import nodes
from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.image import read_image
from comfyui_viper.models.physics.describe import Describer, postprocess_description
from comfyui_viper.nodes.host.encoder import Encoder
from comfyui_viper.nodes.reference import DescribePhysics
from support.clips import write_bouncing_ball
from support.images import save_image_case
from support.pack import ROOT


def test_transparent_target_matches_command(tiny_qwen, tmp_path, monkeypatch):
    received_images = []
    monkeypatch.setattr(
        Describer,
        "describe",
        lambda _, target_image, *args, **kwargs: received_images.append(target_image) or "It drops.",
    )
    monkeypatch.setattr(folder_paths, "input_directory", str(tmp_path))
    monkeypatch.setattr(folder_paths, "temp_directory", str(tmp_path))
    image, mask = nodes.LoadImage().load_image((path := save_image_case(tmp_path, "rgba.png")).name)
    source = Encoder(tiny_qwen, None), InputImpl.VideoFromFile(str(write_bouncing_ball(tmp_path / "a.mp4")))
    DescribePhysics.execute(*source, image, frames=2, target_mask=mask)
    assert torch.equal(received_images[0], read_image(path))
    with pytest.raises(ViperError, match="Connect target_image"):
        DescribePhysics.execute(*source, target_mask=mask)


@pytest.fixture
def run_describe(tiny_qwen, tmp_path, monkeypatch):
    """Runs the node with a constant description, and returns its text and its UI output."""
    monkeypatch.setattr(Describer, "describe", lambda *args, **kwargs: "It drops.")
    monkeypatch.setattr(folder_paths, "temp_directory", str(tmp_path))

    def execute_node(video, **inputs):
        output = DescribePhysics.execute(Encoder(tiny_qwen, None), video, frames=2, **inputs)
        return output.result[0], output.ui

    return execute_node


def test_edit_applies_until_inputs_change(run_describe, tmp_path):
    path, target_image = write_bouncing_ball(tmp_path / "a.mp4"), torch.zeros(1, 32, 32, 3)
    video = InputImpl.VideoFromFile(str(path))
    inputs = {"target_image": target_image, "prompt": "a cube"}
    inputs["edits"] = json.dumps({run_describe(video, **inputs)[1]["source"][0]: "Mine."})
    copy = InputImpl.VideoFromFile(io.BytesIO(path.read_bytes()))
    assert run_describe(copy, **inputs, seed=3, temperature=1.0)[0] == "Mine."
    for change in ({"prompt": "a ball"}, {"target_image": target_image + 0.5}, {"instruction": "Be brief."}):
        assert run_describe(video, **inputs | change)[0] == "It drops."
    assert run_describe(video.as_trimmed(0.25, 0, False), **inputs)[0] == "It drops."
    write_bouncing_ball(path, seconds=1.0)
    assert run_describe(video, **inputs)[0] == "It drops."
    with pytest.raises(ViperError, match="edit the text on the node"):
        run_describe(video, edits="Mine.")


def test_in_memory_clips_have_distinct_hashes(run_describe):
    frames = torch.rand(4, 32, 32, 3)
    videos = (
        InputImpl.VideoFromComponents(Types.VideoComponents(images, Fraction(8)))
        for images in (frames, frames.clone(), frames.flip(0))
    )
    first, same, other = (run_describe(video)[1]["source"] for video in videos)
    assert first == same != other


def test_description_template_connects_target_mask():
    workflow = json.loads(next(ROOT.glob("example_workflows/VIPER 2*.json")).read_text("utf-8"))
    nodes_by_type = {node["type"]: node for node in workflow["nodes"]}
    (link,) = (
        node_input["link"]
        for node_input in nodes_by_type["DescribePhysics"]["inputs"]
        if node_input["name"] == "target_mask"
    )
    assert link in nodes_by_type["LoadImage"]["outputs"][1]["links"]


@pytest.mark.parametrize("reply", ["It lands (at 0:03) and stops.", "It (the (soft) cube) sags.", "It rolls (2:1"])
def test_description_contains_no_prompt_weights(reply):
    text = postprocess_description(reply, is_truncated=False)
    assert token_weights(text, 1.0) == [(text, 1.0)]
    assert len(text) == len(reply)
