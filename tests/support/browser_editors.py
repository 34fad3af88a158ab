"""Drives a node's editor with real mouse and keyboard events."""

import json


class EditorDriver:
    """Positions are (x, y) fractions of the editor's image."""

    def __init__(self, frontend, class_type, input_name):
        self.frontend, self.page, self.class_type, self.input_name = frontend, frontend.page, class_type, input_name
        self.root = self.page.locator(f".viper-{input_name}-editor")
        self.canvas = self.root.locator(".viper-canvas")

    def get_button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def get_status(self):
        return self.root.locator("[role=status]").text_content()

    def read_edits(self):
        expression = f"node.widgets.find(widget => widget.name === '{self.input_name}').value"
        return json.loads(self.frontend.evaluate_on_nodes(self.class_type, expression)[0] or "{}")

    def map_to_page(self, x, y, locator=None):
        box = (locator or self.canvas).bounding_box()
        return box["x"] + x * box["width"], box["y"] + y * box["height"]

    def click_at(self, x, y):
        self.page.mouse.click(*self.map_to_page(x, y))

    def drag_handle(self, name, x, y, area=None, grip=(0.5, 0.5)):
        """Drags the point `grip` of a handle to the position (x, y) in `area`, which is the image by default."""
        self.page.mouse.move(*self.map_to_page(*grip, self.get_button(name)))
        self.page.mouse.down()
        self.page.mouse.move(*self.map_to_page(x, y, area), steps=3)
        self.page.mouse.up()

    def wait_for_run(self, action, status="success"):
        """Calls `action`, and returns the history entry of the last job that the editor queues for it."""
        with self.page.expect_response("**/api/prompt"):
            action()
        self.root.and_(self.page.locator("[aria-busy=false]")).wait_for()
        server = self.frontend.server
        server.wait_for(lambda: not server.request("/prompt")["exec_info"]["queue_remaining"])
        (job_id,) = server.request("/history?max_items=1")
        return self.frontend.wait_for_job(job_id, status)
