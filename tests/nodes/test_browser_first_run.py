"""What a new user meets in the real frontend: the templates' options, errors, a reload and App mode."""

import json

import av
import pytest
import torch

from comfyui_viper.models.physics.tokens import PhysicsTokens
from support.browser import TEMPLATES, open_frontend
from support.browser_models import ADAPTER, MLLM
from support.server import create_node

SIZE, LENGTH = 64, 5


@pytest.fixture(scope="module")
def shared_frontend(browser, template_server):
    with open_frontend(browser, template_server) as frontend:
        yield frontend


@pytest.fixture
def frontend(shared_frontend):
    yield shared_frontend
    errors, shared_frontend.errors = shared_frontend.errors, []
    assert not errors


def open_small_template(frontend, number):
    frontend.open_template(TEMPLATES[number])
    frontend.configure_for_small_models(SIZE, LENGTH)
    frontend.set_widgets_on_all_nodes(fast=True, four_steps=True)


def list_node_types(entry):
    return {node["class_type"] for node in entry["prompt"][2].values()}


def get_error_locator(frontend, text):
    return frontend.page.locator(".viper-error:visible", has_text=text)


def test_template_1_needs_no_mllm_and_has_the_seeds_control_on_the_wan_node(frontend):
    open_small_template(frontend, 1)
    wan_widget = "app.rootGraph.getNodeById(41).widgets.find(widget => widget.name === name)"
    frontend.page.evaluate(f"name => {wan_widget}.callback('increment')", "control_after_generate")
    entry = frontend.run_job()
    assert frontend.page.evaluate(f"name => {wan_widget}.value", "seed") == 1
    assert "DescribePhysics" not in list_node_types(entry)
    assert "realistic physics" in (frontend.server.base / "output/encoded").read_text()

    frontend.toggle_bypass("Describe Physics")
    frontend.set_widgets("DescribePhysics", frames=2, max_tokens=8)
    (description,) = frontend.run_job()["outputs"]["9"]["text"]
    assert json.dumps(description) in (frontend.server.base / "output/encoded").read_text()


def test_the_loop_saves_each_video_with_its_own_seed_and_then_the_best(frontend):
    open_small_template(frontend, 10)
    entry = frontend.run_job()
    filenames = [output["images"][0]["filename"] for output in entry["outputs"].values() if "images" in output]
    first_frames = {}
    for filename in (name for name in filenames if name.startswith("VIPER_")):
        with av.open(frontend.server.base / "output/video" / filename) as video:
            first_frames[filename] = next(video.decode(video=0)).to_ndarray().tobytes()
    first_take, second_take, best = first_frames.values()
    assert [name.split("_")[1] for name in first_frames] == ["take", "take", "best"]
    assert first_take != second_take and best in (first_take, second_take)


def test_a_samplers_error_is_shown_on_the_node_that_caused_it(frontend):
    open_small_template(frontend, 1)
    wan_nodes = "app.rootGraph.getNodeById(41).subgraph.nodes"
    frontend.page.evaluate(f"{wan_nodes}.find(node => node.title === 'Steps, fast').widgets[0].value = 1")
    assert frontend.run_job(status="error")["events"]["execution_error"]["node_type"] == "KSamplerAdvanced"
    get_error_locator(frontend, "Motion Guidance: ").wait_for()

    other_tokens = PhysicsTokens(torch.ones(1, 8, 64), ADAPTER, MLLM)
    (frontend.server.base / "input/physics/narrow.safetensors").write_bytes(other_tokens.to_bytes())
    open_small_template(frontend, 5)
    frontend.set_widgets("LoadPhysics", file="narrow.safetensors")
    error = frontend.run_job(status="error")["events"]["execution_error"]
    assert error["node_type"] == "KSamplerAdvanced"
    assert frontend.get_widget_element("PhysicsConditioning").text_content() == error["exception_message"].strip()
    frontend.configure_for_small_models(SIZE, LENGTH)
    frontend.run_job()
    assert not get_error_locator(frontend, "").count()


def test_results_survive_a_reload_whether_their_job_ends_during_it_or_after_it(frontend):
    server = frontend.server
    lock_files = [server.base / f"reload {index}.lock" for index in range(2)]
    job_ids = []
    try:
        for lock_file, number in zip(lock_files, (6, 3), strict=True):
            open_small_template(frontend, number)
            frontend.set_widgets("OV2Caption", max_tokens=4)
            lock_file.touch()
            server.submit({"1": create_node("WaitWhileThere", path=str(lock_file))})
            job_ids.append(frontend.queue_job())
        frontend.wait_for_draft("FitPhysics")
        frontend.page.goto(f"{server.url}/api/prompt")
        lock_files[0].unlink()
        captions = server.wait_for_result(job_ids[0])["outputs"]["9"]["text"]
        frontend.load_page()
    finally:
        for lock_file in lock_files:  # otherwise every later test would wait for the blocked queue
            lock_file.unlink(missing_ok=True)
    (verdict,) = frontend.wait_for_job(job_ids[1])["outputs"]["16"]["text"]
    assert frontend.get_widget_element("FitPhysics").wait_for_selector("textarea").input_value() == verdict
    frontend.switch_to_tab("VIPER 6")
    assert frontend.get_widget_element("OV2Caption").wait_for_selector("textarea").input_value() == captions[0]


@pytest.mark.parametrize("number", [1, 2])
def test_a_template_is_ready_for_app_mode(frontend, number):
    page = frontend.page
    open_small_template(frontend, number)
    frontend.set_widgets("DescribePhysics", frames=2, max_tokens=8)
    frontend.run_command("Comfy.ToggleLinear")
    try:
        page.get_by_test_id("app-mode-widget-item").nth(3).wait_for()
        with page.expect_response("**/api/prompt") as reply:
            page.get_by_test_id("linear-run-button").get_by_role("button", name="Run").last.click()
        outputs = frontend.wait_for_job(reply.value.json()["prompt_id"])["outputs"]
        page.locator("video[src*='VIPER_']:visible").first.wait_for()
        if number == 1:
            page.locator(f"img[src*='{outputs['7']['picture'][0]}']:visible").first.wait_for()
    finally:
        frontend.run_command("Comfy.ToggleLinear")
