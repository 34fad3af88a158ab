import itertools
import json
from importlib import resources

import pytest
from PIL import Image

from comfyui_viper.models.wan.config import A14B, TI2V
from support.pack import ROOT

DIRECTORY = ROOT / "example_workflows"
PATHS = {int(path.name.split()[1]): path for path in DIRECTORY.glob("*.json")}
each_template = pytest.mark.parametrize("number", sorted(PATHS))
GUIDED_WAN_TEMPLATES = (1, 10)
ENABLED, BYPASSED = 0, 4


def load_template(number):
    return json.loads(PATHS[number].read_text(encoding="utf-8"))


def list_graphs(workflow):
    return [workflow, *workflow.get("definitions", {}).get("subgraphs", [])]


def list_nodes(workflow):
    return [node for graph in list_graphs(workflow) for node in graph["nodes"]]


def list_wan_nodes(number, size):
    """The nodes in a template's subgraph for that model, and in the one for its prompt, if that is apart."""
    parts = [
        graph for graph in list_graphs(load_template(number))[1:] if size in graph["name"] or "Prompt" in graph["name"]
    ]
    return [node for graph in parts for node in graph["nodes"]]


def get_values_by_title(nodes, title):
    (node,) = (node for node in nodes if node.get("title") == title)
    return node["widgets_values"]


def list_widget_values(nodes, class_type):
    return [node["widgets_values"] for node in nodes if node["type"] == class_type]


def join_notes(number):
    return "\n".join(text for (text,) in list_widget_values(list_nodes(load_template(number)), "MarkdownNote"))


def list_models(nodes):
    return sorted((model for node in nodes for model in node["properties"].get("models", [])), key=lambda m: m["name"])


def list_official_nodes(name):
    package = pytest.importorskip("comfyui_workflow_templates_json", reason="the official templates come with ComfyUI")
    workflow = json.loads((resources.files(package) / "templates" / f"{name}.json").read_text(encoding="utf-8"))
    return list_nodes(workflow)


def get_node_box(node):
    """Returns (left, top, right, bottom), with the title bar, which is all that a collapsed node shows."""
    (x, y), (width, height) = node["pos"], node["size"]
    is_collapsed = node.get("flags", {}).get("collapsed")
    return (x, y - 30, x + 250, y) if is_collapsed else (x, y - 30, x + width, y + height)


def test_numbered_templates_each_with_a_thumbnail():
    assert sorted(PATHS) == list(range(1, 11)) and all(path.name.startswith("VIPER ") for path in PATHS.values())
    assert set(DIRECTORY.iterdir()) == {
        path.with_suffix(suffix) for path in PATHS.values() for suffix in (".json", ".jpg")
    }
    for path in PATHS.values():
        with Image.open(path.with_suffix(".jpg")) as thumbnail:
            assert thumbnail.format == "JPEG" and thumbnail.width == thumbnail.height


@each_template
def test_each_subgraph_fits_a_readable_zoom_with_no_nodes_overlapping(number):
    for graph in list_graphs(load_template(number)):
        boxes = list(map(get_node_box, graph["nodes"]))
        left, top, right, bottom = zip(*boxes, strict=True)
        assert max(right) - min(left) <= 1750 and max(bottom) - min(top) <= 1050
        for a, b in itertools.combinations(boxes, 2):
            assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1], (a, b)


@each_template
def test_every_model_has_a_link_and_every_input_a_sample(number):
    text = join_notes(number)
    for node in list_nodes(load_template(number)):
        if (
            node["type"] in ("UNETLoader", "CLIPLoader", "VAELoader", "LoraLoaderModelOnly")
            and node["mode"] != BYPASSED
        ):
            (model,) = node["properties"]["models"]
            assert model["name"] == node["widgets_values"][0] and f"({model['url']})" in text
        elif node["type"] in ("LoadVIPEREncoder", "OV2Caption"):
            assert f"/{node['widgets_values'][0]})" in text
        elif node["type"] in ("LoadImage", "LoadVideo"):
            assert (ROOT / "web/samples" / node["widgets_values"][0]).stat().st_size < 100_000
        assert "viper_description" not in node["properties"]


@each_template
def test_every_node_is_enabled_or_bypassed(number):
    assert {node["mode"] for node in list_nodes(load_template(number))} <= {ENABLED, BYPASSED}


@each_template
def test_the_one_that_needs_an_adapter_says_that_none_is_public(number):
    assert bool(list_widget_values(load_template(number)["nodes"], "EncodePhysics")) == (
        "no VIPER adapter is public" in join_notes(number)
    )


@pytest.mark.parametrize("number", [3, 4, 5])
def test_token_routes_have_a_loader_for_each_adapt_lora(number):
    lora_names = [
        node["widgets_values"][0] for node in list_nodes(load_template(number)) if "Adapt" in node.get("title", "")
    ]
    assert sorted(lora_names) == ["lora-high_noise.safetensors", "lora-low_noise.safetensors", "lora.safetensors"]


@pytest.mark.parametrize(("number", "size"), [(1, "14B"), (10, "14B"), *itertools.product(range(2, 6), ("14B", "5B"))])
def test_files_and_settings_are_the_official_templates_and_the_commands(number, size):
    nodes, config = list_wan_nodes(number, size), A14B if size == "14B" else TI2V
    official_nodes = list_official_nodes("video_wan2_2_14B_i2v" if config is A14B else "video_wan2_2_5B_ti2v")
    assert list_models(nodes) == list_models(official_nodes)
    for class_type in ("UNETLoader", "CLIPLoader"):
        assert sorted(list_widget_values(nodes, class_type)) == sorted(list_widget_values(official_nodes, class_type))
    for class_type in ("CreateVideo", "ModelSamplingSD3"):
        assert [v[0] for v in list_widget_values(nodes, class_type)] == pytest.approx(
            [v[0] for v in list_widget_values(official_nodes, class_type)]
        )
    assert list_widget_values(nodes, "ModelSamplingSD3")[0] == pytest.approx([config.sampling_shift])
    assert get_values_by_title(nodes, "Negative prompt") == [config.negative_prompt] and [
        config.negative_prompt
    ] in list_widget_values(official_nodes, "CLIPTextEncode")

    (subgraph,) = (graph for graph in list_graphs(load_template(number))[1:] if size in graph["name"])
    (shown,) = list_widget_values(load_template(number)["nodes"], subgraph["id"])
    (shape,) = list_widget_values(official_nodes, "WanImageToVideo" if config is A14B else "Wan22ImageToVideoLatent")
    if number in GUIDED_WAN_TEMPLATES:  # the size follows the image
        assert list_widget_values(load_template(number)["nodes"], "RetargetMotion")[0][:3] == [0, 0, shape[2]]
    else:
        assert [value for value in shown if value != ""][:3] == shape[:3]

    if config is TI2V:
        (settings,) = list_widget_values(nodes, "KSampler")
        assert settings[1:] == list_widget_values(official_nodes, "KSampler")[0][1:] and settings[2:5] == [
            config.steps,
            config.cfg,
            config.sampler,
        ]
        return
    for name, title in (("Steps", "Int (Steps)"), ("Split", "Int (split_step)"), ("CFG", "Float (CFG)")):
        choices = sorted(node["widgets_values"][0] for node in official_nodes if node.get("title") == title)
        assert get_values_by_title(nodes, f"{name}, normal")[0] == choices[1]
        if number not in GUIDED_WAN_TEMPLATES:
            assert get_values_by_title(nodes, f"{name}, four steps")[0] == choices[0]
    if number in GUIDED_WAN_TEMPLATES:  # the schedule that is reported for Time-to-Move with these LoRAs
        fast_values = [get_values_by_title(nodes, f"{name}, fast")[0] for name in ("Steps", "Split", "CFG", "Shift")]
        assert fast_values == [6, 3, 1, 8] and get_values_by_title(nodes, "Shift, normal") == [config.sampling_shift]
    assert [get_values_by_title(nodes, f"{name}, normal")[0] for name in ("Steps", "CFG")] == [config.steps, config.cfg]
    assert [[v[0], *v[5:7], v[-1]] for v in list_widget_values(nodes, "KSamplerAdvanced")] == [
        [noise, config.sampler, "simple", noise] for noise in ("enable", "disable")
    ]


@pytest.mark.parametrize("number", GUIDED_WAN_TEMPLATES)
def test_wan_gets_its_start_image_size_and_fps_from_retarget_motion(number):
    workflow = load_template(number)
    nodes = {node["id"]: node for node in workflow["nodes"]}
    sources = {
        nodes[target]["inputs"][target_slot]["name"]: (nodes[source]["type"], nodes[source]["outputs"][slot]["name"])
        for _, source, slot, target, target_slot, _ in workflow["links"]
        if nodes[target].get("title") == "Wan2.2 14B"
    }
    assert all(sources[name] == ("RetargetMotion", name) for name in ("image", "width", "height", "fps"))
