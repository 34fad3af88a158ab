"""ComfyUI's real frontend in headless Chromium."""

import json
import os
import re
import shutil
import time
from contextlib import contextmanager
from urllib.parse import unquote

import pytest

from support.pack import ROOT

UI_TIMEOUT_SECONDS = int(os.environ.get("VIPER_UI_TIMEOUT", "180"))
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PACK = "ComfyUI-VIPER"
TEMPLATES = dict(sorted((int(path.name.split()[1]), path.stem) for path in (ROOT / "example_workflows").glob("*.json")))
RUNNABLE_TEMPLATES = [number for number in TEMPLATES if number not in (8, 9)]
"""`browser_models` has no stand-ins for LTX-2 and MiniMax H3."""
SETTINGS = {
    "Comfy.TutorialCompleted": True,
    "Comfy.OnboardingCoachmarks.Seen": ["appMode"],
    "Comfy.PromptFilename": False,
    "Comfy.RightSidePanel.IsOpen": False,
}
# With no GPU, drawing a running job 60 times a second takes more time than the job.
THROTTLE_ANIMATION_FRAMES = """{
    const [request, waiting] = [requestAnimationFrame, new Map()];
    let count = 0;
    window.requestAnimationFrame = callback => (waiting.set(++count, callback), count);
    window.cancelAnimationFrame = id => waiting.delete(id);
    setInterval(() => {
        for (const [id, callback] of waiting) request(time => waiting.delete(id) && callback(time));
    }, 200);
}"""
# What the frontend logs for a new user with no pack installed. z_image_turbo is in its default workflow,
# and --offline blocks its requests for registry data, feature flags, Sentry and the sizes of missing models.
STOCK_ERRORS = re.compile(
    r"404 .*/(user\.css|api/userdata)|ComfyApp graph accessed before initialization|z_image_turbo"
    r"|https://((api|cloud)\.comfy\.org|[\w.]+\.sentry\.io)/.*Content Security Policy"
    r"|https://huggingface\.co/\S+\.safetensors.*Content Security Policy"
)


def find_browser():
    """Returns Chromium's path. Skips the test if Chromium or Playwright is missing."""
    pytest.importorskip("playwright.sync_api", reason="browser tests need the playwright package")
    names = [os.environ.get("VIPER_BROWSER", "chromium"), "chromium-browser", "google-chrome"]
    program = next(filter(None, map(shutil.which, names)), None)
    return program or pytest.skip("browser tests need Chromium on PATH, or its path in VIPER_BROWSER")


@contextmanager
def launch_browser():
    program = find_browser()
    from playwright import sync_api as playwright

    playwright.expect.set_options(timeout=UI_TIMEOUT_SECONDS * 1000)
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=program, args=FLAGS) as browser:
        yield browser


class Frontend:
    """One page. `errors` gathers the console's errors and uncaught exceptions."""

    def __init__(self, page, server, vue):
        self.page, self.server, self.vue, self.errors = page, server, vue, []
        page.set_default_timeout(UI_TIMEOUT_SECONDS * 1000)
        page.on("console", self._record_console_message)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        # Playwright starts to intercept with the first listener and does not wait for that, so a click could outrun it.
        page.on("filechooser", lambda _: None)
        server.request("/settings", SETTINGS | {"Comfy.VueNodes.Enabled": vue})
        # The stock templates' animated thumbnails take seconds to decode.
        page.route("**/templates/*.webp", lambda route: route.fulfill(body=b""))
        page.add_init_script(THROTTLE_ANIMATION_FRAMES)
        self.load_page()

    def load_page(self):
        self.page.goto(self.server.url)
        ready = "window.app?.extensionManager?.workflow.activeWorkflow && app.rootGraph.nodes.length"
        self.page.wait_for_function(ready)
        self.page.evaluate("""() => {
            window.loadCount = 0;
            const loadGraphData = app.loadGraphData.bind(app);
            app.loadGraphData = (...args) => loadGraphData(...args).finally(() => loadCount++);
            const loadApiJson = app.loadApiJson.bind(app);
            app.loadApiJson = (...args) => loadApiJson(...args).finally(() => loadCount++);
            window.ended = new Set();
            for (const name of ["execution_success", "execution_error"])
                app.api.addEventListener(name, ({ detail }) => ended.add(detail.prompt_id));
        }""")

    def _record_console_message(self, message):
        text = f"{message.text} {unquote(message.location['url'])}"
        if message.type == "error" and not STOCK_ERRORS.search(text):
            self.errors.append(text)

    def open_template_cards(self):
        self.page.locator(".templates-tab-button").click()
        self.page.get_by_role("dialog").get_by_role("button", name=PACK).click()
        cards = self.page.locator("[data-testid^='template-workflow-VIPER']")
        cards.first.wait_for()
        return cards

    def open_template(self, name, has_missing_models=False):
        with self.expect_workflow_load():
            self.open_template_cards().filter(has_text=name).click()
            if has_missing_models:
                self.page.get_by_role("button", name="Just open").click()
        self.page.mouse.move(0, 0)

    def open_file(self, path):
        with self.expect_workflow_load():
            self.page.locator("#comfy-file-input").set_input_files(path)

    def export_workflow(self, path):
        with self.page.expect_download() as download:
            self.run_command("Comfy.ExportWorkflow")
        download.value.save_as(path)
        return path

    def run_command(self, name):
        self.page.evaluate("name => app.extensionManager.command.execute(name)", name)

    def refresh_node_definitions(self):
        """What the R key does."""
        self.run_command("Comfy.RefreshNodeDefinitions")

    def get_node_boxes(self):
        """(left, top, right, bottom) of each node as it is drawn."""
        if self.vue:
            boxes = "[...document.querySelectorAll('.lg-node')].map(node => node.getBoundingClientRect())"
            return self.page.evaluate(f"{boxes}.map(box => [box.left, box.top, box.right, box.bottom])")
        boxes = self.page.evaluate("app.rootGraph.nodes.map(node => [...node.getBounding()])")
        return [(x, y, x + width, y + height) for x, y, width, height in boxes]

    def fit_view(self):
        self.page.evaluate("""() => {
            app.canvas.draw(true, true);
            const boxes = app.rootGraph.nodes.map(node => node.getBounding());
            const [right, bottom] = [0, 1].map(axis => Math.max(...boxes.map(box => box[axis] + box[axis + 2])));
            app.canvas.ds.fitToBounds([0, 0, right, bottom]);
            app.canvas.setDirty(true, true);
        }""")

    def center_on_node(self, class_type):
        """Zooms far enough for the node's DOM widgets to be drawn."""
        self.page.evaluate("app.canvas.ds.scale = 0.7")
        self.evaluate_on_nodes(class_type, "app.canvas.centerOnNode(node)")

    def wait_for_draft(self, text):
        """Waits until the draft that survives a reload contains `text`."""
        deadline = time.monotonic() + UI_TIMEOUT_SECONDS
        while text not in json.dumps(self.page.context.storage_state(indexed_db=True)):
            assert time.monotonic() < deadline, f"no stored draft contains {text!r}"
            self.page.wait_for_timeout(500)

    @contextmanager
    def expect_workflow_load(self):
        """Waits until a workflow has loaded. The tab stays the same if the workflow has the active tab's name."""
        load_count = self.page.evaluate("loadCount")
        yield
        self.page.wait_for_function("count => loadCount > count", arg=load_count)

    def evaluate_on_nodes(self, class_type, expression="node.id"):
        """A JavaScript expression's value for each node of a class."""
        script = f"type => app.rootGraph.findNodesByType(type).map(node => {expression})"
        return self.page.evaluate(script, class_type)

    def set_widgets(self, class_type, **values):
        script = """([type, values]) => {
            for (const node of app.rootGraph.findNodesByType(type))
                for (const widget of node.widgets ?? []) if (widget.name in values) widget.value = values[widget.name];
        }"""
        self.page.evaluate(script, [class_type, values])

    def set_widgets_on_all_nodes(self, **values):
        """On each node of the main graph that has such a widget."""
        for class_type in set(self.page.evaluate("app.rootGraph.nodes.map(node => node.type)")):
            self.set_widgets(class_type, **values)

    def configure_for_small_models(self, size, length):
        """Sets a template's video to `size` x `size` x `length`, and selects the inputs of `browser_models`."""
        self.set_widgets_on_all_nodes(width=size, height=size, length=length)
        self.set_widgets("StartLoop", **{"mode.num_iterations": 2})
        self.set_widgets("FitPhysics", steps=2, frames=length, max_pixels=size**2)
        self.set_widgets("PhysicsConditioning", allow_failed_fit=True)  # a random DiT has no physics to fit
        file_name = "`your_${node.title.split(' ')[1].toLowerCase()}_reference.safetensors`"
        self.evaluate_on_nodes("LoadPhysics", f"node.widgets[0].value = {file_name}")

    def select_node(self, title):
        """The first node whose title ends so."""
        script = "title => app.canvas.selectItems([app.rootGraph.nodes.find(node => node.title.endsWith(title))])"
        self.page.evaluate(script, title)

    def toggle_bypass(self, title):
        self.select_node(title)
        self.run_command("Comfy.Canvas.ToggleSelectedNodes.Bypass")
        self.page.evaluate("app.canvas.deselectAll()")

    def switch_to_tab(self, tab):
        self.page.locator(".workflow-tab", has_text=tab).click()
        self.page.wait_for_function(
            "tab => app.extensionManager.workflow.activeWorkflow.filename.includes(tab)", arg=tab
        )
        self.page.mouse.move(0, 0)  # off the tab, whose preview covers the Run button

    def get_widget_element(self, class_type, name="viper_result"):
        """The element of the first such node's DOM widget, once it is on the page."""
        script = "([type, name]) => app.rootGraph.findNodesByType(type)[0].widgets.find(w => w.name === name).element"
        element = self.page.evaluate_handle(script, [class_type, name]).as_element()
        self.page.wait_for_function("element => element.checkVisibility()", arg=element)
        return element

    def queue_job(self, only=None):
        """Presses Run, or the play button above the node with that title, and returns the job's id."""
        if only:
            self.select_node(only)
        button = self.page.get_by_role("button", name="Execute") if only else self.page.get_by_test_id("queue-button")
        with self.page.expect_response("**/api/prompt") as reply:
            button.click()
        self.page.evaluate("app.canvas.deselectAll()")
        job = reply.value.json()
        assert "prompt_id" in job and not job["node_errors"], job
        return job["prompt_id"]

    def wait_for_job(self, job, status="success"):
        """The job's history entry, once the page has heard that it ended."""
        entry = self.server.wait_for_result(job)
        assert entry["status"]["status_str"] == status, (
            entry["events"].get("execution_error", {}).get("exception_message")
        )
        self.page.wait_for_function("job => ended.has(job)", arg=job)
        self.page.evaluate(f"import('/extensions/{PACK}/jobs.js').then(jobs => jobs.waitForJobEvents())")
        return entry

    def run_job(self, only=None, status="success"):
        return self.wait_for_job(self.queue_job(only), status)


@contextmanager
def open_frontend(browser, server, vue=False, **options):
    options = {"viewport": {"width": 1440, "height": 900}, "reduced_motion": "reduce"} | options
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options) as context:
        yield Frontend(context.new_page(), server, vue)
