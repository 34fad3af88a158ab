"""The templates and `web/`, in the real frontend at its default display settings, on small random models."""

import io
import itertools
import json
import re
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from comfyui_viper.nodes import NODES
from support import clips
from support.browser import RUNNABLE_TEMPLATES, TEMPLATES, open_frontend
from support.browser_editors import EditorDriver
from support.browser_models import CAPTIONER, MLLM
from support.pack import ROOT
from support.server import create_node

SAVED_WORKFLOWS = {int(path.name[6]): path for path in sorted((ROOT / "tests/data/saved_workflows").glob("*.json"))}
SAMPLES = ROOT / "web/samples"
EXPECTED_OUTPUT_NODES = {
    1: {"LoadVideo", "TrackMotion", "RetargetMotion", "SaveVideo"},
    2: {"LoadVideo", "PreviewClip", "DescribePhysics", "SaveVideo"},
    3: {"LoadVideo", "PreviewClip", "FitPhysics", "SavePhysics", "SaveVideo"},
    4: {"LoadVideo", "PreviewClip", "EncodePhysics", "SavePhysics", "SaveVideo"},
    5: {"SaveVideo"},
    6: {"OV2Caption"},
    10: {"LoadVideo", "TrackMotion", "RetargetMotion", "CompareMotion", "SaveVideo"},
}
EDITOR_NODES = ("TrackMotion", "RetargetMotion")
SIDE, LENGTH = 64, 5
SMALL_VIDEO = {"width": SIDE, "height": SIDE, "length": LENGTH}
classic_only = pytest.mark.parametrize("shared_frontend", ["classic"], indirect=True)


@pytest.fixture(scope="module", params=["classic", "vue"])
def shared_frontend(request, browser, template_server):
    with open_frontend(browser, template_server, vue=request.param == "vue") as frontend:
        yield frontend


@pytest.fixture
def frontend(shared_frontend):
    yield shared_frontend
    errors, shared_frontend.errors = shared_frontend.errors, []
    assert not errors


def open_graph(frontend, path, graph):
    path.write_text(json.dumps(graph))
    frontend.open_file(path)
    frontend.fit_view()


def read_texts(frontend, class_type):
    return [box.input_value() for box in frontend.get_widget_element(class_type).query_selector_all("textarea")]


def read_frame_times(frontend, class_type):
    return [label.inner_text() for label in frontend.get_widget_element(class_type).query_selector_all("figcaption")]


def read_status(frontend, class_type):
    return frontend.get_widget_element(class_type).query_selector("[role=status]").text_content()


def get_outputs(entry):
    """By node type. Of several nodes or loop iterations, the last one's output is returned."""
    prompt, metadata = entry["prompt"][2], entry["meta"]
    return {prompt[metadata[key]["display_node"]]["class_type"]: output for key, output in entry["outputs"].items()}


def get_video_path(frontend, entry):
    (file,) = get_outputs(entry)["SaveVideo"]["images"]
    return frontend.server.base / "output" / file["subfolder"] / file["filename"]


def read_saved_descriptions(video_path):
    with av.open(video_path) as video:
        nodes = json.loads(video.metadata["workflow"])["nodes"]
    return next(item["properties"]["viper_description"]["text"] for item in nodes if item["type"] == "DescribePhysics")


def run_and_check(frontend, fps=16):
    """Runs, checks that each node shows its result, and returns the job's history entry."""
    entry = frontend.run_job()
    for class_type, output in get_outputs(entry).items():
        if class_type == "SaveVideo":
            with av.open(get_video_path(frontend, entry)) as video:
                assert video.streams.video[0].average_rate == fps
                frames = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
            assert frames.shape == (LENGTH, SIDE, SIDE, 3) and frames.std() > 1
        elif class_type in EDITOR_NODES:
            panel = frontend.get_widget_element(class_type)
            panel.wait_for_selector(".viper-canvas polygon", state="attached")
            assert all(line in panel.inner_text() for line in output["text"][0].splitlines())
        elif class_type in {item.__name__ for item in NODES}:
            assert read_texts(frontend, class_type) == output.get("text", [])
            times = output["frames"][0][2] if "frames" in output else []
            assert [float(label[:-2]) for label in read_frame_times(frontend, class_type)] == pytest.approx(
                times, abs=0.006
            )
            assert "earlier" not in read_status(frontend, class_type)
            pictures = frontend.get_widget_element(class_type).query_selector_all("img[src]")
            assert len(pictures) == len(output.get("picture", output.get("thumbnail", [])))
            assert all(item.evaluate("image => image.decode().then(() => image.naturalWidth)") for item in pictures)
    return entry


def check_readable(frontend):
    page = frontend.page
    assert page.evaluate("app.canvas.ds.scale") > 0.6 and not page.evaluate("app.canvas.low_quality")
    note = page.locator(".comfy-markdown-content:visible, .comfy-markdown .tiptap:visible").first
    assert note.evaluate("note => note.scrollHeight - note.clientHeight") <= 1
    assert note.evaluate("note => parseFloat(getComputedStyle(note).fontSize) * app.canvas.ds.scale") > 9.5
    for a, b in itertools.combinations(frontend.get_node_boxes(), 2):
        assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1], (a, b)


@classic_only
def test_the_menu_lists_the_templates_in_order_with_thumbnails(frontend):
    cards = frontend.open_template_cards().all()
    assert [card.get_attribute("data-testid") for card in cards] == [
        f"template-workflow-{n}" for n in TEMPLATES.values()
    ]
    for card in cards:
        card.scroll_into_view_if_needed()
        assert card.locator("img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") == 512
    frontend.page.keyboard.press("Escape")


@classic_only
def test_the_samples_are_uploaded_on_demand_and_are_previewed_without_wan(frontend):
    inputs = frontend.server.base / "input"
    for path in inputs.glob("viper_*"):
        path.unlink()
    shutil.copy(inputs / "example.png", inputs / "viper_mug.jpg")
    frontend.open_template(TEMPLATES[6])
    assert (inputs / "viper_mug.jpg").read_bytes() == (inputs / "example.png").read_bytes()
    assert sorted(path.name for path in inputs.glob("viper_*")) == ["viper_ball.jpg", "viper_duck.jpg", "viper_mug.jpg"]
    # Replaced and not deleted, because the page may still be fetching its preview.
    Path(shutil.copy(SAMPLES / "viper_mug.jpg", inputs.parent)).replace(inputs / "viper_mug.jpg")

    frontend.open_template(TEMPLATES[1])
    editor = EditorDriver(frontend, "RetargetMotion", "scene")
    outputs = get_outputs(editor.wait_for_run(editor.get_button("Make the guide").click))
    assert set(outputs) == {"LoadVideo", "TrackMotion", "RetargetMotion"}
    restitution = float(re.search(r"Restitution: (\S+)", outputs["TrackMotion"]["text"][0])[1])
    assert restitution == pytest.approx(0.72, abs=0.03)
    temp_directory = frontend.server.base / "temp"
    with Image.open(temp_directory / outputs["RetargetMotion"]["picture"][0]) as player:
        frames = np.array([frame.convert("RGB") for frame in ImageSequence.Iterator(player)], np.int16)
    red, green, blue = np.moveaxis(frames, -1, 0)
    ball_rows, duck_rows = (
        np.array([np.nonzero(mask)[0].mean() for mask in masks])
        for masks in (red[..., :400] - green[..., :400] > 100, green[..., -400:] - blue[..., -400:] > 110)
    )
    assert duck_rows.min() < duck_rows[0] - 50 and duck_rows[-1] == pytest.approx(duck_rows[0], abs=5)
    assert np.corrcoef(ball_rows, duck_rows)[0, 1] > 0.95, "the duck bounces in step with the ball"

    editor.root.get_by_alt_text("The reference and the guide").click()
    enlarged = frontend.page.locator(".viper-enlarged img")
    assert enlarged.bounding_box()["height"] > 700
    frontend.page.keyboard.press("Escape")
    enlarged.wait_for(state="detached")


def open_load_video_menu(frontend):
    """Right-clicks the node's title, and returns the menu's item for a .MOV."""
    title_center = "app.canvas.ds.convertOffsetToCanvas([node.pos[0] + node.size[0] / 2, node.pos[1] - 15])"
    frontend.page.evaluate("app.canvas.draw(true, true)")
    ((x, y),) = frontend.evaluate_on_nodes("LoadVideo", f"[...{title_center}]")
    frontend.page.locator("#graph-canvas").click(position={"x": x, "y": y}, button="right")
    frontend.page.get_by_text("Bypass", exact=True).wait_for()
    return frontend.page.get_by_text("Upload a .MOV or other video")


@classic_only
def test_load_video_is_as_it_was_in_a_workflow_without_the_pack(frontend, tmp_path):
    loader = {"id": 1, "type": "LoadVideo", "pos": [0, 40], "size": [330, 320], "widgets_values": ["viper_bounce.mp4"]}
    open_graph(frontend, tmp_path / "stock.json", {"version": 0.4, "nodes": [loader], "links": []})
    assert not open_load_video_menu(frontend).count()
    frontend.page.mouse.click(700, 60)


@classic_only
def test_an_upright_mov_is_uploaded_from_the_menu_and_hides_no_other_node(frontend, tmp_path):
    frames = [np.full((160, 90, 3), 20 * index, np.uint8) for index in range(10)]
    clip = clips.write_clip(tmp_path / "upright.mov", frames, fps=10).rename(tmp_path / "IMG_0042.MOV")
    frontend.open_template(TEMPLATES[2])
    with frontend.page.expect_file_chooser() as chooser:
        open_load_video_menu(frontend).click()
    assert ".mov" in chooser.value.element.get_attribute("accept").split(",")
    with frontend.page.expect_response("**/upload/image"):
        chooser.value.set_files(clip)
    is_selected = "name => app.rootGraph.findNodesByType('LoadVideo')[0].widgets[0].value === name"
    frontend.page.wait_for_function(is_selected, arg=clip.name)
    assert get_outputs(frontend.run_job("Preview Clip"))["PreviewClip"]["frames"][0][2][-1] == pytest.approx(0.9)
    # Its player does this on a reload.
    frontend.evaluate_on_nodes("LoadVideo", "node.setSize([node.size[0], 2.2 * node.size[0]])")
    check_readable(frontend)


@pytest.mark.parametrize("number", EXPECTED_OUTPUT_NODES)
def test_a_template_opens_readable_and_runs(frontend, number):
    frontend.open_template(TEMPLATES[number])
    check_readable(frontend)
    assert frontend.page.evaluate("app.rootGraph.nodes.filter(node => node.has_errors).map(node => node.type)") == []
    frontend.configure_for_small_models(SIDE, LENGTH)
    frontend.set_widgets_on_all_nodes(four_steps=number == 4, fast=True)
    if number == 5:  # as its notes say: with the adapt LoRAs, and without the four-step ones
        toggle = """[...app.rootGraph.subgraphs.values()].flatMap(graph => graph.nodes)
            .filter(node => node.type === "LoraLoaderModelOnly").forEach(node => node.mode = 4 - node.mode)"""
        frontend.page.evaluate(toggle)
    logged, entry = len(frontend.server.log), run_and_check(frontend)
    assert set(get_outputs(entry)) == EXPECTED_OUTPUT_NODES[number]
    if not frontend.vue and number != 6:  # the second renderer's jobs come from the cache
        assert {1: "3/3", 4: "2/2", 10: "3/3"}.get(number, "10/10") in frontend.server.log[logged:]
    loras = [item["inputs"]["lora_name"] for item in entry["prompt"][2].values() if "lora_name" in item["inputs"]]
    assert [name.startswith("lora-") for name in loras] == [number == 5] * (0 if number == 6 else 2)
    check_readable(frontend)
    if not frontend.vue and number in (2, 3, 4, 5):
        frontend.toggle_bypass("Wan2.2 5B")
        run_and_check(frontend, fps=24)


@pytest.mark.parametrize("number", sorted(TEMPLATES.keys() - EXPECTED_OUTPUT_NODES.keys()))
def test_a_template_for_another_model_opens_readable(frontend, number):
    frontend.open_template(TEMPLATES[number], has_missing_models=number not in RUNNABLE_TEMPLATES)
    check_readable(frontend)


@classic_only
@pytest.mark.parametrize("number", SAVED_WORKFLOWS)
def test_a_workflow_saved_from_an_earlier_template_still_runs(frontend, number):
    shutil.copy(SAMPLES / "viper_duck.jpg", frontend.server.base / "input")
    frontend.refresh_node_definitions()
    frontend.open_file(SAVED_WORKFLOWS[number])
    if number == 6:  # the motion route needs an image with a subject, and example.png is noise
        frontend.set_widgets("LoadImage", image="viper_duck.jpg")
    frontend.set_widgets_on_all_nodes(**SMALL_VIDEO)
    frontend.evaluate_on_nodes(
        "PrimitiveInt", f"node.widgets[0].value = {json.dumps(SMALL_VIDEO)}[node.title.toLowerCase()]"
    )
    entry = frontend.run_job()
    assert ("SaveVideo" if number != 5 else "OV2Caption") in get_outputs(entry)
    for item in entry["prompt"][2].values():
        assert not any(item["inputs"].get(name) for name in ("instruction", "edits", "prefix", "suffix"))


@classic_only
def test_each_caption_is_its_pictures_own_and_is_saved_beside_it(frontend):
    shutil.rmtree(directory := frontend.server.base / "output/captions", ignore_errors=True)
    frontend.open_template(TEMPLATES[6])
    frontend.set_widgets("OV2Caption", prefix="ohwx,", max_tokens=12)
    captions = get_outputs(run_and_check(frontend))["OV2Caption"]["text"]
    assert len(set(captions)) == 3
    for name, caption, picture in zip(("duck", "ball", "mug"), captions, sorted(directory.glob("*.png")), strict=True):
        alone = {
            "1": create_node("LoadImage", image=f"viper_{name}.jpg"),
            "2": create_node("OV2Caption", image=("1", 0), model=CAPTIONER, max_tokens=12),
            "3": create_node("PreviewAny", source=("2", 0)),
        }
        assert caption == "ohwx, " + frontend.server.run(alone)["outputs"]["2"]["text"][0]
        assert picture.with_suffix(".txt").read_text("utf-8") == caption
        assert Image.open(picture).size == Image.open(SAMPLES / f"viper_{name}.jpg").size


def test_an_edit_reaches_wan_and_the_video_and_outlives_a_reload_but_not_its_clip(frontend, tmp_path):
    edit, page = f"A <b>duck</b> drops {frontend.vue}.", frontend.page

    def read_encoded_texts():
        return [json.loads(line) for line in (frontend.server.base / "output/encoded").read_text().splitlines()]

    def check_saved_descriptions(entry):
        with av.open(get_video_path(frontend, entry)) as video:
            assert ("duck</b>" in video.metadata["prompt"]) == ("duck</b>" in video.metadata["workflow"])
        return read_saved_descriptions(get_video_path(frontend, entry))

    frontend.open_template(TEMPLATES[2])
    frontend.set_widgets_on_all_nodes(
        **SMALL_VIDEO, four_steps=True, frames=2, max_tokens=8, instruction=f"Be brief {frontend.vue}."
    )
    first = frontend.run_job()
    (written,) = check_saved_descriptions(first)
    assert written in read_encoded_texts() and read_texts(frontend, "DescribePhysics") == [written]

    frontend.get_widget_element("DescribePhysics").query_selector("textarea").fill(edit)
    if not frontend.vue:
        frontend.wait_for_draft(edit)
        frontend.load_page()
    assert read_texts(frontend, "DescribePhysics") == [edit] and "your edit" in read_status(frontend, "DescribePhysics")
    edited = frontend.run_job()
    assert read_encoded_texts()[-1] == edit and check_saved_descriptions(edited) == [edit]

    frontend.set_widgets("Video Slice", start_time=0.5)
    (fresh,) = check_saved_descriptions(frontend.run_job())
    assert fresh != edit and read_texts(frontend, "DescribePhysics") == [fresh] and fresh in read_encoded_texts()
    assert "duck</b>" not in frontend.export_workflow(tmp_path / "fresh.json").read_text("utf-8")
    page.get_by_role("button", name="Restore").click()
    assert read_texts(frontend, "DescribePhysics") == [edit]
    page.get_by_role("button", name="Discard").click()
    assert read_texts(frontend, "DescribePhysics") == [fresh]
    frontend.get_widget_element("DescribePhysics").query_selector("textarea").fill("")
    assert "your edit" not in read_status(frontend, "DescribePhysics")

    # The first text comes from the cache now, while the page holds another.
    frontend.set_widgets("Video Slice", start_time=0)
    assert check_saved_descriptions(frontend.run_job()) == [written]
    frontend.open_file(get_video_path(frontend, edited))
    assert read_texts(frontend, "DescribePhysics") == [edit]


@classic_only
@pytest.mark.parametrize("cache_iterations", [False, True])
def test_a_description_in_a_loop_is_shown_edited_and_saved_per_iteration(frontend, tmp_path, cache_iterations):
    loop = {"mode": "simple", "mode.num_iterations": 2, "cache_iterations": cache_iterations}
    graph = {
        "1": create_node("LoadVIPEREncoder", mllm=MLLM, adapter="none"),
        "2": create_node("LoadVideo", file="your_reference_clip.mp4"),
        "3": create_node("Video Slice", video=("2", 0), start_time=0.0, duration=0.0, strict_duration=False),
        "4": create_node("StartLoop", **loop),
        "5": create_node("PreviewAny", source=("4", 0)),  # converts the iteration index to a prompt
        "6": create_node("DescribePhysics", encoder=("1", 0), video=("3", 0), prompt=("5", 0), frames=2, max_tokens=8),
        "7": create_node("EndLoop", output_value=("2", 0), next_iteration_value=("6", 0), accumulate=False),
        "8": create_node("SaveVideo", video=("7", 0), filename_prefix="loop", format="auto"),
    }
    open_graph(frontend, tmp_path / f"loop {cache_iterations}.json", graph)
    frontend.center_on_node("DescribePhysics")

    def run_and_get_texts():
        """Checks that the panel and the saved video have each iteration's text."""
        entry = frontend.run_job()
        execution_ids = sorted(key for key, meta in entry["meta"].items() if meta["display_node"] == "6")
        texts = [entry["outputs"][key]["text"][0] for key in execution_ids]
        (file,) = entry["outputs"]["8"]["images"]
        assert read_saved_descriptions(frontend.server.base / "output" / file["filename"]) == texts
        assert read_texts(frontend, "DescribePhysics") == texts and read_frame_times(frontend, "DescribePhysics")
        assert "earlier" not in read_status(frontend, "DescribePhysics")
        return texts

    first_text, _ = run_and_get_texts()
    frontend.get_widget_element("DescribePhysics").query_selector_all("textarea")[1].fill("A duck drops.")
    assert run_and_get_texts() == [first_text, "A duck drops."]
    frontend.set_widgets("StartLoop", **{"mode.num_iterations": 3})
    *first_texts, _ = run_and_get_texts()
    assert first_texts == [first_text, "A duck drops."] and "your edit" in read_status(frontend, "DescribePhysics")
    frontend.set_widgets("StartLoop", **{"mode.num_iterations": 1})
    assert run_and_get_texts() == [first_text] and "replaced your edit" in read_status(frontend, "DescribePhysics")

    frontend.set_widgets("Video Slice", start_time=50)
    frontend.run_job(status="error")
    assert "Widen or move the trim." in read_status(frontend, "DescribePhysics")


def test_a_panel_shows_its_own_tabs_frames_above_their_times_and_marks_old_ones(frontend, tmp_path):
    clips.write_numbered_clip(frontend.server.base / "input/numbered.mp4", 41, fps=10)
    frontend.refresh_node_definitions()
    graph = {
        "1": create_node("LoadVIPEREncoder", mllm=MLLM, adapter="none"),
        "2": create_node("LoadVideo", file="numbered.mp4"),
        "3": create_node("Video Slice", video=("2", 0), start_time=1.0, duration=0.0, strict_duration=False),
        "4": create_node("DescribePhysics", encoder=("1", 0), video=("3", 0), frames=4, max_tokens=8),
        "5": create_node("PreviewAny", source=("2", 0)),
    }
    open_graph(frontend, tmp_path / "other.json", graph)
    open_graph(frontend, tmp_path / "frames.json", graph)
    lock_file = frontend.server.base / f"lock_file {frontend.vue}"
    lock_file.touch()
    frontend.server.submit({"1": create_node("WaitWhileThere", path=str(lock_file))})
    try:
        job = frontend.queue_job()
        frontend.switch_to_tab("other")
    finally:
        lock_file.unlink()  # otherwise every later test would wait for the blocked queue
    entry = frontend.wait_for_job(job)
    assert "viper_result" not in entry["prompt"][2]["4"]["inputs"]
    assert not read_texts(frontend, "DescribePhysics") and not read_frame_times(frontend, "DescribePhysics")

    def check_panel(is_stale=False):
        assert read_texts(frontend, "DescribePhysics") == entry["outputs"]["4"]["text"]
        assert read_frame_times(frontend, "DescribePhysics") == ["1.00 s", "2.00 s", "3.00 s", "4.00 s"]
        assert read_status(frontend, "DescribePhysics").startswith("From an earlier run") == is_stale

    frontend.switch_to_tab("frames")
    check_panel()
    tile = frontend.get_widget_element("DescribePhysics").query_selector_all("[role=img]")[1]
    shown = (clips.decode_frame_numbers([Image.open(io.BytesIO(tile.screenshot())).convert("RGB")]) for _ in range(50))
    assert next((number for (number,) in shown if number), 0) == 20  # it reads as 0 until its background has loaded

    frontend.set_widgets("DescribePhysics", frames=2)
    frontend.page.evaluate("app.extensionManager.workflow.activeWorkflow.changeTracker.captureCanvasState()")
    frontend.run_command("Comfy.Undo")
    assert frontend.evaluate_on_nodes(
        "DescribePhysics", "node.widgets.find(widget => widget.name === 'frames').value"
    ) == [4]
    check_panel()

    frontend.toggle_bypass("Describe Physics")
    frontend.run_job()
    check_panel(is_stale=True)
    frontend.toggle_bypass("Describe Physics")
    frontend.run_job()
    check_panel()

    frontend.set_widgets("Video Slice", start_time=50)
    frontend.run_job(status="error")
    assert read_status(frontend, "DescribePhysics").endswith("Widen or move the trim.")
    assert not read_frame_times(frontend, "DescribePhysics")
    if not frontend.vue:
        frontend.page.get_by_role("button", name="View details").click()
        details = frontend.page.get_by_test_id("runtime-error-panel").filter(has_text="Exception Message")
        assert re.search(
            r"Type:\*\* ViperError\s+- \*\*Exception Message:\*\* ViperError: .*the trim", details.inner_text()
        )
        frontend.page.get_by_role("button", name="Toggle properties panel").click()


def test_text_stays_text_and_can_be_copied_and_a_saved_file_is_listed(frontend, tmp_path):
    prefix = f"<b>bold<i>&amp; 模型 {frontend.vue}"
    graph = {
        "1": create_node("LoadPhysics", file="your_first_reference.safetensors"),
        "2": create_node("SavePhysics", physics=("1", 0), filename_prefix=prefix),
    }
    open_graph(frontend, tmp_path / "markup.json", graph)
    frontend.run_job()
    panel, name = frontend.get_widget_element("SavePhysics"), f"{prefix}_00001_.safetensors"
    assert not panel.query_selector("b")
    panel.click()
    for keys in ("x", "ControlOrMeta+a", "ControlOrMeta+c"):
        frontend.page.keyboard.press(keys)
    assert frontend.page.evaluate("navigator.clipboard.readText()") == f"output/physics/{name}"

    frontend.refresh_node_definitions()
    assert f"{name} [output]" in frontend.evaluate_on_nodes("LoadPhysics", "node.widgets[0].options.values")[0]


@classic_only
def test_every_node_opens_wide_and_has_a_help_page_that_covers_its_inputs(frontend):
    page = frontend.page
    with frontend.expect_workflow_load():
        frontend.run_command("Comfy.NewBlankWorkflow")
    for schema in (node_class.GET_SCHEMA() for node_class in NODES):
        assert schema.description and schema.search_aliases and all(item.tooltip for item in schema.inputs)
        add = """type => {
            app.rootGraph.clear();
            const node = app.rootGraph.add(LiteGraph.createNode(type));
            app.canvas.ds.scale = 0.7;
            app.canvas.centerOnNode(node);
            app.canvas.selectItems([node]);
            return node.size[0];
        }"""
        assert page.evaluate(add, schema.node_id) >= 360
        page.get_by_role("button", name="Node Info").click()
        help_page = page.locator("h1", has_text=schema.display_name).locator("..")
        help_page.wait_for()
        rows = help_page.locator("table").first.locator("td:first-child").all_inner_texts()
        assert rows == [item.id for item in schema.inputs]
    page.get_by_role("button", name="Toggle properties panel").click()
