"""The two editors in template 1 at its default settings, with real mouse and keyboard events on both canvases."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image, ImageSequence

from support import browser_models, clips, nonrigid
from support.browser import TEMPLATES, find_browser, open_frontend
from support.browser_editors import EditorDriver
from support.server import start_server

FPS, FRAME_COUNT, CLIP_WIDTH, CLIP_HEIGHT = 12, 18, 256, 128
DURATION = FRAME_COUNT / FPS
IMAGE_SIZE, RED_CENTER, BLUE_CENTER = 160, (0.75, 0.4), (0.3, 0.65)
GUIDE_PREVIEW_SIZE = 400


def compute_puck_position(time):
    """The blue puck slows down in the clip's right half, while a ball bounces in the left half."""
    return 0.6 + 0.38 * time - 0.12 * time**2, 0.4


def write_inputs(directory):
    frames = []
    for time in np.arange(FRAME_COUNT) / FPS:
        left = clips.render_ball_frame(time, (CLIP_HEIGHT, CLIP_WIDTH // 2))
        frame = np.concatenate([left, np.repeat(left[:, :1], CLIP_WIDTH // 2, 1)], 1)
        center = np.multiply(compute_puck_position(time), (CLIP_WIDTH, CLIP_HEIGHT))
        frames.append(cv2.circle(frame, (center * 16).astype(int).tolist(), 9 * 16, (20, 40, 160), -1, cv2.LINE_AA, 4))
    clips.write_clip(directory / "two.mp4", frames, fps=FPS)
    clips.write_clip(directory / "flame.mp4", nonrigid.render_flame()[0], fps=nonrigid.FPS)
    image = np.full((IMAGE_SIZE, IMAGE_SIZE, 3), (200, 210, 190), np.uint8)
    for center, radius, color in ((RED_CENTER, 18, (200, 0, 0)), (BLUE_CENTER, 11, (0, 0, 160))):
        cv2.circle(image, [round(IMAGE_SIZE * value) for value in center], radius, color, -1, cv2.LINE_AA)
    Image.fromarray(image).save(directory / "discs.png")


@pytest.fixture(scope="module")
def server(tmp_path_factory, sam_directory, dino_directory):
    find_browser()
    base = tmp_path_factory.mktemp("editors")
    browser_models.write_models(base)
    browser_models.write_inputs(base)
    write_inputs(base / "input")
    with start_server(base, "--cache-lru", "8") as started:  # a guide of the default size takes 0.5 GB
        yield started


@pytest.fixture(scope="module", params=["classic", "vue"])
def shared_frontend(request, browser, server):
    with open_frontend(browser, server, vue=request.param == "vue") as frontend:
        frontend.open_template(TEMPLATES[1])
        frontend.set_widgets("LoadVideo", file="two.mp4")
        frontend.set_widgets("LoadImage", image="discs.png")
        editor = EditorDriver(frontend, "RetargetMotion", "scene")
        editor.wait_for_run(editor.get_button("Make the guide").click)
        yield frontend


@pytest.fixture
def frontend(shared_frontend):
    yield shared_frontend
    errors, shared_frontend.errors = shared_frontend.errors, []
    assert not errors


def get_output(entry, class_type):
    return next(
        output for key, output in entry["outputs"].items() if entry["prompt"][2][key]["class_type"] == class_type
    )


def read_guide_frames(server, entry):
    """Returns the guide's part of the animation that the editor plays."""
    with Image.open(server.base / "temp" / get_output(entry, "RetargetMotion")["picture"][0]) as player:
        frames = ImageSequence.Iterator(player)
        return [np.array(frame.convert("RGB"), np.int16)[:, -GUIDE_PREVIEW_SIZE:] for frame in frames]


def read_disc_paths(server, entry):
    """Returns the red and the blue disc's centers [frames, 2], as fractions of the guide."""
    frames = read_guide_frames(server, entry)
    return [
        np.array([np.argwhere(2 * frame[..., channel] - frame.sum(2) > 90).mean(0)[::-1] for frame in frames])
        / GUIDE_PREVIEW_SIZE
        for channel in (0, 2)
    ]


def seek_to(editor, time):
    """Returns the time of the frame that is then shown."""
    slider = editor.root.get_by_role("slider", name="Time")
    editor.page.mouse.click(*editor.map_to_page(time / DURATION, 0.5, slider))
    return round(float(slider.input_value()) * FPS) / FPS


def test_a_click_chooses_the_object_and_a_refusal_can_be_corrected(frontend, server):
    editor = EditorDriver(frontend, "TrackMotion", "points")
    assert "Motion: ballistic" in editor.root.inner_text()
    outline = editor.canvas.locator("polygon").first
    first_outline = outline.get_attribute("points")
    time = seek_to(editor, 0.75)
    assert outline.get_attribute("points") not in ("", first_outline)

    span_bar = editor.root.locator(".viper-span")
    editor.wait_for_run(lambda: editor.drag_handle("End", 0.05, 0.5, span_bar, grip=(0.1, 0.5)), "error")
    assert "Choose a longer one" in editor.get_status() and editor.canvas.locator("img").is_visible()

    def widen_span_and_click():
        editor.drag_handle("End", 0.85, 0.5, span_bar, grip=(0.1, 0.5))
        editor.click_at(*compute_puck_position(seek_to(editor, time)))

    entry = editor.wait_for_run(widen_span_and_click)
    assert editor.read_edits()["span"] == pytest.approx([0, 0.85 * DURATION], abs=0.1) and editor.get_status() == ""
    kind, _, _, end, _ = get_output(entry, "TrackMotion")["text"][0].split("Motion: ")[1].split("\n")[0].split()
    assert kind == "surface," and float(end) <= editor.read_edits()["span"][1]
    red_path, _ = read_disc_paths(server, entry)
    assert np.ptp(red_path[:, 0]) > 0.1 and np.ptp(red_path[:, 1]) < 0.02, "it slides, and does not bounce"

    entry = editor.wait_for_run(editor.get_button("Reset").click)
    assert editor.read_edits() == {} and np.ptp(read_disc_paths(server, entry)[0][:, 1]) > 0.1
    if not frontend.vue:
        entry = editor.wait_for_run(editor.get_button("Remove object 1").click)
        assert "Motion: surface" in get_output(entry, "TrackMotion")["text"][0]
        entry = editor.wait_for_run(editor.get_button("Undo").click)
        assert "Motion: ballistic" in get_output(entry, "TrackMotion")["text"][0]


def test_each_scene_edit_changes_the_guide_without_tracking_again(frontend, server):
    editor, page = EditorDriver(frontend, "RetargetMotion", "scene"), frontend.page

    def run_edit(action):
        entry = editor.wait_for_run(action)
        assert str(frontend.evaluate_on_nodes("TrackMotion")[0]) in entry["events"]["execution_cached"]["nodes"]
        return read_disc_paths(server, entry)

    red_path, blue_path = run_edit(lambda: editor.click_at(*BLUE_CENTER))
    assert np.ptp(blue_path[:, 1]) > 0.1 and abs(red_path[:5] - RED_CENTER).max() < 0.02

    editor.wait_for_run(lambda: editor.drag_handle("Support", 0.5, 0.1), "error")
    assert "Move the support" in editor.get_status()
    _, path = run_edit(lambda: editor.drag_handle("Support", 0.5, 0.95))
    assert path[:, 1].max() + 11 / IMAGE_SIZE == pytest.approx(0.95, abs=0.02)

    editor.root.get_by_label("horizontal speed").click()
    _, path = run_edit(lambda: page.keyboard.type("1\n"))
    assert path[-1, 0] > BLUE_CENTER[0] + 0.05
    _, path = run_edit(lambda: editor.drag_handle("Direction", 0.05, 0.4))
    assert path[-1, 0] < BLUE_CENTER[0] - 0.05 and np.diff(path[:, 1]).min() < -0.005

    editor.get_button("Enlarge").click()
    assert editor.canvas.bounding_box()["height"] > 600
    editor.root.get_by_label("restitution").click()
    _, path = run_edit(lambda: page.keyboard.type("0\n"))
    assert np.diff(path[:, 1]).min() > -0.003, "with a restitution of 0 it never rises"
    page.keyboard.press("Escape")

    run_edit(lambda: editor.drag_handle("Pivot", 0.3, 0.1))
    assert editor.canvas.locator(".viper-tether").count() == 1 and "support" not in editor.read_edits()
    _, path = run_edit(editor.get_button("Reset values").click)
    assert path[:, 1].max() < BLUE_CENTER[1] + 0.02 and np.ptp(path[:, 1]) > 0.05, "it bounces on its tether"

    red_path, blue_path = run_edit(editor.get_button("Reset").click)
    assert np.ptp(red_path[:, 1]) > 0.1 and editor.read_edits() == {}


def test_keyboard_edits_can_be_undone_survive_a_reload_and_skip_another_image(frontend, server):
    editor, page = EditorDriver(frontend, "RetargetMotion", "scene"), frontend.page
    editor.get_button("Support").focus()
    entry = editor.wait_for_run(lambda: [page.keyboard.press("Shift+ArrowDown") for _ in range(3)])
    edits = editor.read_edits()
    assert read_disc_paths(server, entry)[0][:, 1].max() + 18 / IMAGE_SIZE == pytest.approx(edits["support"], abs=0.02)
    with frontend.expect_workflow_load():
        page.keyboard.press("ControlOrMeta+z")
    editor.root.get_by_text("Press Update").wait_for()
    assert editor.read_edits()["support"] == pytest.approx(edits["support"] - 0.05)
    if frontend.vue:
        return

    editor.get_button("Reset").press("Enter")
    editor.canvas.focus()
    keys = ["Shift+ArrowLeft"] * 4 + ["Shift+ArrowDown"] * 3 + ["Enter"]
    entry = editor.wait_for_run(lambda: [page.keyboard.press(key) for key in keys])
    assert (
        editor.read_edits()["subjects"] == [list(BLUE_CENTER)] and np.ptp(read_disc_paths(server, entry)[1][:, 1]) > 0.1
    )

    edits = editor.read_edits()
    frontend.wait_for_draft(edits["image"])
    frontend.load_page()
    editor.get_button("Delete click 1").wait_for()
    assert editor.read_edits() == edits

    frontend.set_widgets("RetargetMotion", scene=json.dumps(edits | {"image": "0" * 16}))
    entry = editor.wait_for_run(editor.get_button("Update").click)
    editor.root.get_by_text("made on another image").wait_for()
    assert np.ptp(read_disc_paths(server, entry)[0][:, 1]) > 0.1 and not editor.get_button("Delete click 1").count()


def test_a_fluid_starts_at_the_dragged_origin_in_the_chosen_color(frontend, server):
    editor = EditorDriver(frontend, "RetargetMotion", "scene")
    frontend.set_widgets("LoadVideo", file="flame.mp4")
    frontend.set_widgets("RetargetMotion", scene="")
    editor.wait_for_run(editor.get_button("Update").click)

    def edit_fluid():
        editor.root.get_by_label("fluid color").fill("#00ff00")
        editor.drag_handle("Origin", 0.45, 0.9)

    entry = editor.wait_for_run(edit_fluid)
    origin = editor.read_edits()["fluid_origin"]
    is_green = np.any([2 * frame[..., 1] - frame.sum(2) > 60 for frame in read_guide_frames(server, entry)], 0)
    rows, columns = np.divide(np.nonzero(is_green), GUIDE_PREVIEW_SIZE)
    assert origin == pytest.approx([0.45, 0.9], abs=0.06)
    assert [columns.mean(), rows.max()] == pytest.approx(origin, abs=0.05)
