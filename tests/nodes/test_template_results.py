"""What the templates save. The real frontend converts each to API graphs, which then run through POST /prompt."""

import json
from collections import Counter
from typing import NamedTuple

import av
import pytest

from support.browser import RUNNABLE_TEMPLATES, TEMPLATES, open_frontend
from support.pack import ROOT

SIZE, LENGTH = 64, 5
SEED = 11
"""Differs from test_browser.py's, so that no Save node is served from the shared server's cache."""
CHANGED_VALUES = {
    "LoadImage.image": "example.png",
    "LoadVideo.file": "your_reference_clip.mp4",
    "LoadPhysics.file": "your_third_reference.safetensors",
    "RetargetMotion.fps": 24,
    "OV2Caption.prefix": "ohwx,",
    "OV2Caption.suffix": ", ohwx",
    "FitPhysics.steps": 3,
    "start_time": 0.2,
    "duration": 1.0,
    "floor": 0.97,  # below the sample, which rests at 0.86
    "speed": 2.0,
    "prompt": "A jelly cube on a plate.",
    "clip_prompt": "A steel ball.",
    "strength": 0.5,
    "start_percent": 0.1,
    "end_percent": 0.1,
    "width": SIZE + 32,
    "height": SIZE + 32,
    "length": LENGTH + 4,
    "four_steps": True,
    "fast": True,
    "PrimitiveStringMultiline.value": "A jelly cube on a plate.",
    "PrimitiveFloat.value": 2.0,
    "mode.num_iterations": 3,
    "seed": SEED + 1,
    "filename_prefix": "renamed",
    "folder_name": "renamed",
}
"""For each setting, by "node type.widget" or by widget name, a value that must change the saved result."""
INPUT_FILES = ("LoadImage.image", "LoadVideo.file", "LoadPhysics.file")
FILE_NAME_SETTINGS = ("filename_prefix", "folder_name")
RESULT_NEUTRAL_SETTINGS = {
    # Model selectors: the server has one model of each kind.
    *("mllm", "adapter", "sam", "OV2Caption.model"),
    # The loop's other modes need other inputs, and without accumulate only the last video is compared.
    *("StartLoop.mode", "accumulate"),
    # These decide only whether a run is refused.
    *("strict_duration", "allow_failed_fit"),
    # These select a device or an encoding, or what happens to earlier files.
    *("placement", "weight_dtype", "format", "format.codec", "SaveImageTextDataSetToFolder.mode"),
}

# The widgets that a user sees on the root graph, without the advanced ones.
LIST_SETTINGS = """() => app.rootGraph.nodes.filter(node => node.mode === 0 && node.type !== "MarkdownNote")
    .flatMap(node => (node.widgets ?? [])
        .filter(widget => !widget.advanced && !widget.options.advanced && !widget.hidden && !widget.options.hidden)
        .filter(widget => widget.serialize !== false && widget.options.serialize !== false)
        .filter(widget => node.inputs.find(input => input.widget?.name === widget.name)?.link == null)
        .map(widget => [String(node.id), node.subgraph?.name ?? node.type, widget.name]))"""
EXPORT_WITH_CHANGES = """async changes => {
    const widgets = changes.map(([id, name]) => app.rootGraph.getNodeById(id).widgets.find(w => w.name === name));
    const originalValues = widgets.map(widget => widget.value);
    widgets.forEach((widget, index) => widget.value = changes[index][2]);
    const { output } = await app.graphToPrompt();
    widgets.forEach((widget, index) => widget.value = originalValues[index]);
    return output;
}"""
LIST_WIDGETS = """() => [app.rootGraph, ...app.rootGraph.subgraphs.values()].flatMap(graph => graph.nodes)
    .filter(node => node.constructor.nodeData?.python_module && !node.subgraph && !node.isVirtualNode)
    .map(node => [String(node.id), node.type, (node.widgets ?? []).filter(widget => widget.serialize !== false)
        .map(widget => [widget.name, widget.value])])"""


class Setting(NamedTuple):
    node_id: str
    node_type: str
    widget_name: str

    @property
    def keys(self):
        return f"{self.node_type}.{self.widget_name}", self.widget_name

    def get_change(self):
        key = next((key for key in self.keys if key in CHANGED_VALUES), None)
        assert key, f"{self.keys[0]} is in neither CHANGED_VALUES nor RESULT_NEUTRAL_SETTINGS"
        return self.node_id, self.widget_name, CHANGED_VALUES[key]


@pytest.fixture(scope="module")
def frontend(browser, template_server):
    with open_frontend(browser, template_server) as frontend:
        yield frontend
        assert not frontend.errors


def open_small_template(frontend, number):
    frontend.open_template(TEMPLATES[number])
    frontend.configure_for_small_models(SIZE, LENGTH)
    frontend.set_widgets_on_all_nodes(seed=SEED)
    frontend.set_widgets("OV2Caption", max_tokens=SEED)
    frontend.set_widgets("DescribePhysics", frames=2, max_tokens=16)


def list_settings(frontend):
    settings = (Setting(*item) for item in frontend.page.evaluate(LIST_SETTINGS))
    return [setting for setting in settings if RESULT_NEUTRAL_SETTINGS.isdisjoint(setting.keys)]


def export_graph(frontend, changed_settings=()):
    return frontend.page.evaluate(EXPORT_WITH_CHANGES, [setting.get_change() for setting in changed_settings])


def read_output_files(server):
    directory = server.base / "output"
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*") if path.is_file()}


def run_graph(server, graph):
    """Returns the files that the run added, and checks that it left every earlier file unchanged."""
    earlier_files = read_output_files(server)
    server.run(graph)
    files = read_output_files(server)
    assert [path for path, content in earlier_files.items() if files.get(path) != content] == []
    return {path: content for path, content in files.items() if path not in earlier_files}


def decode_result(server, files):
    """Returns the videos' frame rates and pixels, and the captions. A video's metadata always differs."""
    result = [files[path] for path in sorted(files) if path.suffix == ".txt"]
    for path in sorted(path for path in files if path.suffix == ".mp4"):
        with av.open(server.base / "output" / path) as video:
            frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
            result.append((video.streams.video[0].average_rate, frames[0].shape, [item.tobytes() for item in frames]))
    assert result, f"the run saved no video or caption: {list(files)}"
    return result


def find_ineffective_settings(frontend, settings):
    server, ineffective = frontend.server, []
    baseline = decode_result(server, run_graph(server, export_graph(frontend)))
    for setting in settings:
        files = run_graph(server, export_graph(frontend, [setting]))
        if setting.widget_name in FILE_NAME_SETTINGS:
            is_effective = any("renamed" in str(path) for path in files)
        else:
            is_effective = bool(files) and decode_result(server, files) != baseline
        if not is_effective:
            ineffective.append(setting)
    return ineffective


def is_valid_value(value, input_type, options):
    if isinstance(input_type, list) or input_type == "COMBO":
        return value in options.get("options", input_type)
    if input_type == "COMFY_DYNAMICCOMBO_V3":
        return value in [option["key"] for option in options["options"]]
    if input_type in ("INT", "FLOAT"):
        has_type = type(value) is int or (input_type == "FLOAT" and type(value) is float)
        return has_type and options.get("min", value) <= value <= options.get("max", value)
    return type(value) is {"STRING": str, "BOOLEAN": bool}[input_type]


@pytest.mark.parametrize("number", RUNNABLE_TEMPLATES)
def test_every_widget_value_matches_its_nodes_schema(frontend, number):
    """Includes bypassed nodes and linked widgets, which the server's validation never sees."""
    workflow = json.loads((ROOT / "example_workflows" / f"{TEMPLATES[number]}.json").read_text("utf-8"))
    graphs = [workflow, *workflow.get("definitions", {}).get("subgraphs", [])]
    stored_values = {str(item["id"]): item.get("widgets_values", []) for graph in graphs for item in graph["nodes"]}
    frontend.open_template(TEMPLATES[number])
    schemas, invalid, checked_count = frontend.server.request("/object_info"), [], 0
    for node_id, node_type, widgets in frontend.page.evaluate(LIST_WIDGETS):
        inputs = schemas[node_type]["input"].get("required", {}) | schemas[node_type]["input"].get("optional", {})
        assert len(stored_values[node_id]) <= len(widgets), (node_type, stored_values[node_id], widgets)
        for (name, _), value in zip(widgets, stored_values[node_id], strict=False):
            if name == "control_after_generate":
                assert value in ("fixed", "increment", "decrement", "randomize")
            elif name in inputs and node_type != "LoadPhysics":  # its stored value is the empty list's placeholder
                checked_count += 1
                if not is_valid_value(value, *[*inputs[name], {}][:2]):
                    invalid.append((node_type, name, value))
    assert checked_count and invalid == []


@pytest.mark.parametrize("number", RUNNABLE_TEMPLATES)
def test_a_second_run_with_other_inputs_adds_its_result_and_keeps_the_first(frontend, number):
    server = frontend.server
    open_small_template(frontend, number)
    frontend.set_widgets_on_all_nodes(filename_prefix=f"twice_{number}")
    input_settings = [setting for setting in list_settings(frontend) if setting.keys[0] in INPUT_FILES]
    first_files = run_graph(server, export_graph(frontend))
    second_files = run_graph(server, export_graph(frontend, input_settings))
    assert Counter(path.suffix for path in second_files) == Counter(path.suffix for path in first_files)
    assert decode_result(server, second_files) != decode_result(server, first_files)


@pytest.mark.parametrize("number", RUNNABLE_TEMPLATES)
def test_each_exposed_setting_changes_the_saved_result(frontend, number):
    open_small_template(frontend, number)
    settings = list_settings(frontend)
    assert {"seed", "suffix"} & {setting.widget_name for setting in settings}
    assert find_ineffective_settings(frontend, settings) == []


def test_a_setting_without_effect_is_detected(frontend, monkeypatch):
    """The negative control: strict_duration makes every node after Trim Video run again, on the same frames."""
    monkeypatch.setitem(CHANGED_VALUES, "strict_duration", True)
    open_small_template(frontend, 3)
    frontend.set_widgets_on_all_nodes(filename_prefix="control")
    settings = [Setting(str(frontend.evaluate_on_nodes("Video Slice")[0]), "Video Slice", "strict_duration")]
    assert find_ineffective_settings(frontend, settings) == settings


@pytest.mark.parametrize("number", [2, 3, 4, 5])
def test_one_switch_selects_5b_everywhere_and_its_settings_change_the_saved_result(frontend, number):
    open_small_template(frontend, number)
    frontend.toggle_bypass("Wan2.2 5B")
    frontend.toggle_bypass("Wan2.2 14B")
    inputs = [item["inputs"] for item in export_graph(frontend).values()]
    assert [item["unet_name"] for item in inputs if "unet_name" in item] == ["wan2.2_ti2v_5B_fp16.safetensors"]
    assert [item["vae_name"] for item in inputs if "vae_name" in item] == ["wan2.2_vae.safetensors"]
    settings = [setting for setting in list_settings(frontend) if setting.node_type == "Wan2.2 5B"]
    assert settings and find_ineffective_settings(frontend, settings) == []
