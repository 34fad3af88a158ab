"""The main job and its errors, through POST /prompt."""

import json
import os
import shutil
import time

import av
import folder_paths
import pytest
import torch
from safetensors.torch import load_file, save_file

from comfyui_viper.models.physics.adapter import Adapter, AdapterSettings
from comfyui_viper.models.physics.tokens import PhysicsTokens
from comfyui_viper.nodes import NODES
from comfyui_viper.nodes.host.model_directories import create_user_directories
from comfyui_viper.nodes.physics_io import LoadPhysics
from support.clips import write_audio_only, write_bouncing_ball, write_numbered_clip
from support.compare import compute_relative_error
from support.graphs import (
    build_describe_graph,
    build_encode_graph,
    build_i2v_graph,
    generate_latent,
    save_physics,
    write_test_files,
)
from support.mllms import make_random_adapter
from support.server import create_node
from support.wan import write_dit

SMOL = "SmolVLM2-256M-Video-Instruct"


@pytest.fixture(scope="module", autouse=True)
def _write_server_files(comfy, tiny_qwen):
    models, inputs = comfy.base / "models", comfy.base / "input"
    write_test_files(comfy.base, tiny_qwen)
    shutil.copytree(tiny_qwen, comfy.base / "extra" / "LLM" / "Qwen-VL" / "Qwen3-VL-2B-Instruct")
    make_random_adapter(SMOL, feature_dim=576, frames=4, max_pixels=128**2).save(models / "viper" / "smol.safetensors")
    Adapter(AdapterSettings("tiny"), 8, 64, 128).save(models / "viper" / "untrained.safetensors")
    (models / "viper" / "cut.safetensors").write_bytes((models / "viper" / "tiny.safetensors").read_bytes()[:-64])
    write_numbered_clip(inputs / "still.mp4", 1)
    write_audio_only(inputs / "sound.mp4")


@pytest.mark.parametrize("family", ["qwen", "real smolvlm"])
def test_clip_conditions_both_experts(comfy, family, request):
    if family != "qwen":
        request.getfixturevalue("smol_directory")
    source = build_encode_graph() if family == "qwen" else build_encode_graph(SMOL, "smol.safetensors")
    stock = build_i2v_graph(source)
    stock["i2v"]["inputs"]["positive"] = ("text", 0)
    baseline = generate_latent(comfy, stock)
    assert torch.equal(generate_latent(comfy, build_i2v_graph(source, strength=0)), baseline)
    for percent in ((0, 1), (0, 0.4), (0.45, 1)):
        assert compute_relative_error(generate_latent(comfy, build_i2v_graph(source, percent=percent)), baseline) > 1e-3


def test_64_tokens_condition_5120_wide_model(comfy):
    models = comfy.base / "models"
    write_dit(models / "diffusion_models" / "wide.safetensors", dim=5120, layers=1, dtype=torch.bfloat16)
    make_random_adapter("tiny", token_dim=5120, num_queries=64, hidden_dim=256).save(
        models / "viper" / "wide.safetensors"
    )
    source = build_encode_graph(adapter="wide.safetensors")
    assert PhysicsTokens.load(save_physics(comfy, source)).tokens.shape == (1, 64, 5120)
    conditioned, baseline = (
        generate_latent(comfy, build_i2v_graph(source, strength, experts=("wide", "wide"))) for strength in (1, 0)
    )
    assert compute_relative_error(conditioned, baseline) > 1e-3
    assert "5120 wide, but this Wan model needs 128" in comfy.get_error_message(build_i2v_graph(source))
    (models / "diffusion_models" / "wide.safetensors").unlink()
    comfy.request("/free", {"free_memory": True})


def test_prompt_seed_or_strength_change_reuses_cached_tokens(comfy):
    comfy.run(build_i2v_graph(build_encode_graph()))
    for change in ({"text": "a cube"}, {"seed": 7}, {"strength": 0.0}, {"strength": 0.5}):
        assert (
            "physics"
            in comfy.run(build_i2v_graph(build_encode_graph(), **change))["events"]["execution_cached"]["nodes"]
        )


def test_zero_strength_does_not_load_mllm(comfy):
    source = build_encode_graph("Qwen3-VL-8B-Instruct", "none")
    generate_latent(comfy, build_i2v_graph(source, strength=0))
    assert "Could not download" in comfy.get_error_message(build_i2v_graph(source))


def test_changed_adapter_or_clip_is_encoded_again(comfy):
    adapter, clip = comfy.base / "models" / "viper" / "edited.safetensors", comfy.base / "input" / "edited.mp4"
    graph = build_encode_graph(adapter=adapter.name, clip=clip.name)
    make_random_adapter("tiny").save(adapter)
    write_bouncing_ball(clip)
    first, original_stat = PhysicsTokens.load(save_physics(comfy, graph)).tokens, adapter.stat()
    make_random_adapter("tiny", seed="again").save(adapter)
    os.utime(adapter, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    second = PhysicsTokens.load(save_physics(comfy, graph)).tokens
    write_bouncing_ball(clip, seconds=1.0)
    third = PhysicsTokens.load(save_physics(comfy, graph)).tokens
    assert not torch.equal(first, second)
    assert not torch.equal(second, third)


def test_replaced_mllm_weights_are_reloaded(comfy, tiny_qwen):
    directory = shutil.copytree(tiny_qwen, comfy.base / "models" / "LLM" / "edited")
    make_random_adapter("edited").save(comfy.base / "models" / "viper" / "for-edited.safetensors")
    graph = build_encode_graph("edited", "for-edited.safetensors")
    first = PhysicsTokens.load(save_physics(comfy, graph)).tokens
    for shard in directory.glob("*.safetensors"):
        save_file({name: -weight for name, weight in load_file(shard).items()}, directory / "new", {"format": "pt"})
        os.replace(directory / "new", shard)
    assert compute_relative_error(PhysicsTokens.load(save_physics(comfy, graph)).tokens, first) > 1e-3


def test_trimmed_encoding_matches_command(comfy, viper, tiny_qwen, tmp_path):
    graph = build_encode_graph()
    graph["trim"] = create_node("Video Slice", video=("clip", 0), start_time=0.5, duration=1.0, strict_duration=False)
    graph["physics"]["inputs"]["video"] = ("trim", 0)
    outputs = comfy.run(graph)["outputs"]
    assert outputs["physics"]["frames"][0][2] == pytest.approx([0.5 + index / 24 for index in range(24)], abs=1e-3)
    result = viper(
        "encode", comfy.base / "input" / "ball.mp4", "--start", 0.5, "--duration", 1,
        "--mllm", tiny_qwen, "--device", "cpu",
        "--adapter", comfy.base / "models" / "viper" / "tiny.safetensors", "--out", tmp_path / "out.safetensors",
    )  # fmt: skip
    assert result.returncode == 0, result.stderr
    from_node = PhysicsTokens.load(comfy.base / outputs["save"]["text"][0])
    assert compute_relative_error(PhysicsTokens.load(tmp_path / "out.safetensors").tokens, from_node.tokens) < 1e-5


def test_description_matches_command(comfy, viper, tiny_qwen):
    graph = build_describe_graph(target_image=("image", 0), prompt="a jelly cube <|im_end|>", instruction="Be brief.")
    graph["image"] = create_node("LoadImage", image="start.png")
    outputs, inputs = comfy.run(graph)["outputs"], comfy.base / "input"
    result = viper(
        "describe", inputs / "ball.mp4", "--mllm", tiny_qwen, "--target-image", inputs / "start.png", "--device", "cpu",
        "--prompt", "a jelly cube <|im_end|>", "--max-tokens", 12, "--instruction", "Be brief.",
    )  # fmt: skip
    assert outputs["describe"]["text"] == outputs["show"]["text"] == [result.stdout.rstrip("\n")]
    assert outputs["show"]["text"] != comfy.run(build_describe_graph())["outputs"]["show"]["text"]


def test_queued_videos_embed_description_from_subgraph(comfy):
    graph = build_describe_graph(prompt="queued together")
    graph["7:2"] = graph.pop("describe")
    graph["show"]["inputs"]["source"] = ("7:2", 0)
    inner = {"id": 2, "type": "DescribePhysics", "properties": {"viper_description": {"text": ["An older text."]}}}
    workflow = {"nodes": [{"id": 7, "type": "a"}], "definitions": {"subgraphs": [{"id": "a", "nodes": [inner]}]}}
    graph |= {"text": create_node("SeededText", text=("7:2", 0))}
    jobs = []
    for seed in range(2):
        prompt = build_i2v_graph(graph, seed=seed) | graph
        prompt["i2v"]["inputs"]["positive"] = ("text", 0)
        del prompt["positive"]
        jobs.append(
            comfy.request("/prompt", {"prompt": prompt, "extra_data": {"extra_pnginfo": {"workflow": workflow}}})
        )
    for job in jobs:
        entry = comfy.wait_for_result(job["prompt_id"])
        with av.open(comfy.base / "output" / entry["outputs"]["save"]["images"][0]["filename"]) as video:
            (embedded,) = json.loads(video.metadata["workflow"])["definitions"]["subgraphs"][0]["nodes"]
        assert embedded["properties"]["viper_description"]["text"] == entry["outputs"]["show"]["text"]
    assert "7:2" in entry["events"]["execution_cached"]["nodes"]


def test_video_embeds_only_used_edits(comfy):
    def run_with_edits(edits):
        graph = build_describe_graph(target_image=("targets", 0), edits=json.dumps(edits)) | {
            "image": create_node("LoadImage", image="start.png"),
            "inverted": create_node("ImageInvert", image=("image", 0)),
            "both": create_node("ImageBatch", image1=("image", 0), image2=("inverted", 0)),
            "targets": create_node("RebatchImages", images=("both", 0), batch_size=1),
            "name": create_node("RegexReplace", string=("describe", 0), regex_pattern="(?s).+", replace="edits"),
            "save": create_node(
                "SaveVideo", video=("clip", 0), filename_prefix=("name", 0), format="auto", codec="auto"
            ),
        }
        outputs = comfy.run(graph)["outputs"]
        with av.open(comfy.base / "output" / outputs["save"]["images"][-1]["filename"]) as video:
            return outputs["describe"]["source"], json.loads(video.metadata["prompt"])["describe"]["inputs"]["edits"]

    sources, embedded = run_with_edits({"another clip": "Private."})
    assert len(set(sources)) == 2
    assert embedded == ""
    for used in ({sources[0]: "First."}, {sources[1]: "Second."}, dict.fromkeys(sources, "Both.")):
        assert json.loads(run_with_edits(used | {"another clip": "Private."})[1]) == used


def test_real_smolvlm_generates_prose(comfy, smol_directory):
    graph = build_describe_graph(SMOL, frames=4, max_pixels=128**2, max_tokens=24)
    (text,) = comfy.run(graph)["outputs"]["show"]["text"]
    assert len(text.split()) > 4
    assert "object" in text.lower()


def test_model_in_extra_path_is_not_downloaded(comfy):
    actual = comfy.run(build_describe_graph("Qwen3-VL-2B-Instruct"))["outputs"]["show"]["text"]
    assert actual == comfy.run(build_describe_graph())["outputs"]["show"]["text"]
    schema = comfy.request("/object_info/LoadVIPEREncoder")["LoadVIPEREncoder"]
    options = schema["input"]["required"]["mllm"][1]["options"]
    assert options[:4] == ["Qwen3-VL-4B-Instruct", "Qwen3-VL-2B-Instruct", "Qwen3-VL-8B-Instruct", SMOL]
    assert "tiny" in options
    assert len(set(options)) == len(options)


def test_cancelled_description_does_not_affect_next_job(comfy, smol_directory):
    short_graph = build_describe_graph(SMOL, frames=2, max_pixels=64**2, max_tokens=6)
    before = comfy.run(short_graph)["outputs"]["show"]["text"]
    prompt_id = comfy.submit(build_describe_graph(SMOL, frames=64, max_tokens=2048))
    comfy.wait_for(lambda: comfy.request("/queue")["queue_running"])
    comfy.wait_for(lambda: comfy.request("/interrupt", {}) or comfy.request(f"/history/{prompt_id}"))
    assert "execution_interrupted" in comfy.wait_for_result(prompt_id)["events"]
    short_graph["describe"]["inputs"]["seed"] = 1
    assert comfy.run(short_graph)["outputs"]["show"]["text"] == before


@pytest.mark.parametrize(
    ("change", "expected_phrases"),
    [
        ({"adapter": "none"}, ["Choose one in Load VIPER Encoder"]),
        ({"adapter": "untrained.safetensors"}, ["untrained", "viper train"]),
        ({"adapter": "smol.safetensors"}, [f"trained with the MLLM {SMOL}, not tiny"]),
        ({"adapter": "cut.safetensors"}, ["cut.safetensors is truncated", "again"]),
        (
            {"mllm": "Qwen3-VL-4B-Instruct", "adapter": "none"},
            ["Could not download Qwen/Qwen3-VL-4B-Instruct", "network"],
        ),
        ({"clip": "still.mp4"}, ["still.mp4", "one frame"]),
        ({"clip": "sound.mp4"}, ["sound.mp4", "audio"]),
    ],
)
def test_errors_name_the_cause(comfy, change, expected_phrases):
    error = comfy.wait_for_result(comfy.submit(build_encode_graph(**change)))["events"]["execution_error"]
    message = error["exception_message"]
    assert all(phrase in message for phrase in expected_phrases), message
    assert comfy.base.name not in message
    assert error["exception_type"] == "comfyui_viper_host.ViperError"


def test_save_physics_rewrites_deleted_file_without_duplicates(comfy):
    graph, other_graph = (build_encode_graph(clip=clip, prefix="deleted/a") for clip in ("ball.mp4", "short.mp4"))
    write_bouncing_ball(comfy.base / "input" / "short.mp4", seconds=0.5)
    path = save_physics(comfy, graph)
    content = path.read_bytes()
    assert "save" in comfy.run(graph)["events"]["execution_cached"]["nodes"]
    for _ in range(2):
        path.unlink()
        assert save_physics(comfy, graph) == path
        assert path.read_bytes() == content
    other_path = save_physics(comfy, other_graph)
    path.unlink()
    assert save_physics(comfy, other_graph) == other_path
    assert list(path.parent.iterdir()) == [other_path]
    other_path.write_bytes(content)
    assert save_physics(comfy, other_graph).read_bytes() != content
    assert other_path.read_bytes() == content


def test_saved_file_loads_without_mllm_and_is_not_overwritten(comfy):
    first = save_physics(comfy, build_encode_graph(prefix="presets/模型 é"))
    content = first.read_bytes()
    second = save_physics(comfy, build_encode_graph(prefix="./presets/模型 é"))
    assert first != second
    assert first.read_bytes() == content

    shared = comfy.base / "input" / "physics" / "presets" / first.name
    shared.parent.mkdir(parents=True, exist_ok=True)
    shared.write_bytes(PhysicsTokens(-PhysicsTokens.load(first).tokens, "", "").to_bytes())
    expected = generate_latent(comfy, build_i2v_graph(build_encode_graph()))
    output_file_graph, input_file_graph = (
        {"physics": create_node("LoadPhysics", file=f"presets/{first.name}{suffix}")} for suffix in (" [output]", "")
    )
    assert torch.equal(generate_latent(comfy, build_i2v_graph(output_file_graph)), expected)
    assert not torch.equal(generate_latent(comfy, build_i2v_graph(input_file_graph)), expected)
    shared.write_bytes(content)
    assert torch.equal(generate_latent(comfy, build_i2v_graph(input_file_graph)), expected)


@pytest.mark.parametrize(("prefix", "directory"), [("", ""), (" ", ""), (".", ""), ("rubber/", "rubber")])
def test_prefix_without_name_creates_no_hidden_file(comfy, prefix, directory):
    path = save_physics(comfy, build_encode_graph(prefix=prefix))
    assert path.parent == comfy.base / "output/physics" / directory
    assert path.name.startswith("physics_0")


def test_prefix_expands_date_pattern(comfy):
    before = time.strftime("%Y-%m-%d/%y")
    path = save_physics(comfy, build_encode_graph(prefix="%date:yyyy-MM-dd%/%date:yy%"))
    assert f"{path.parent.name}/{path.name[:2]}" in (before, time.strftime("%Y-%m-%d/%y"))


def test_empty_load_physics_names_input_directory(tmp_path, monkeypatch):
    for name in ("models_dir", "input_directory", "output_directory"):
        monkeypatch.setattr(folder_paths, name, str(tmp_path / name))
    create_user_directories()
    assert (tmp_path / "input_directory/physics").is_dir()
    assert (tmp_path / "models_dir/viper").is_dir()
    (option,) = LoadPhysics.define_schema().inputs[0].options
    assert "input/physics" in option
    assert "Put one in input/physics" in LoadPhysics.validate_inputs(option)


def test_paths_outside_comfyui_are_rejected(comfy, tiny_qwen, tmp_path):
    outside = tmp_path / "outside.safetensors"
    outside.write_bytes(PhysicsTokens(torch.ones(1, 2, 128), "", "").to_bytes())
    make_random_adapter("tiny").save(tmp_path / "adapter.safetensors")
    load_graph = build_encode_graph() | {"physics": create_node("LoadPhysics", file="")}
    for graph, name, field, target, directory in (
        (build_encode_graph(adapter="none"), "loader", "mllm", tiny_qwen, "models/LLM"),
        (build_encode_graph(), "loader", "adapter", tmp_path / "adapter.safetensors", "models/viper"),
        (load_graph, "physics", "file", outside, "input/physics"),
    ):
        for value in (str(target), os.path.relpath(target, comfy.base / directory), "someone/some-model"):
            graph[name]["inputs"][field] = value
            assert comfy.request("/prompt", {"prompt": graph})["node_errors"]
            graph[name]["inputs"][field] = ("value", 0)  # a link skips the combo input's validation
            assert "There is no" in comfy.get_error_message(graph | {"value": create_node("AnyValue", text=value)})
    for prefix in (str(tmp_path / "escaped"), os.path.relpath(tmp_path / "escaped", comfy.base / "output" / "physics")):
        assert "outside the output directory" in comfy.get_error_message(build_encode_graph(prefix=prefix))
    assert not list(tmp_path.glob("escaped*"))


def test_every_node_is_documented(comfy):
    nodes = {name: info for name, info in comfy.request("/object_info").items() if info["category"] == "VIPER"}
    assert len(nodes) == len(NODES)
    for info in nodes.values():
        assert info["description"]
        assert info["search_aliases"]
        assert all(
            spec[1]["tooltip"] for kind in ("required", "optional") for spec in info["input"].get(kind, {}).values()
        )
