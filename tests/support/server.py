"""A real ComfyUI on loopback, with the pack installed in a base directory of its own."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

from support.pack import COMFYUI, ROOT

JOB_TIMEOUT_SECONDS = 900
PACKS = (ROOT, Path(__file__).with_name("stub_nodes.py"))


class Server:
    def __init__(self, base, process, port):
        self.base, self.process, self.url = base, process, f"http://127.0.0.1:{port}"

    @property
    def log(self):
        return (self.base / "server.log").read_text(errors="replace")

    def request(self, path, body=None):
        """GET, or POST with a body, to `path` under /api. Returns the JSON reply, also for an HTTP error."""
        data = None if body is None else json.dumps(body).encode()
        try:
            reply = urllib.request.urlopen(f"{self.url}/api{path}", data, timeout=JOB_TIMEOUT_SECONDS)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return json.loads(reply.read() or "null")

    def wait_for(self, condition):
        deadline = time.monotonic() + JOB_TIMEOUT_SECONDS
        while not (result := condition()):
            assert self.process.poll() is None, self.log[-4000:]
            assert time.monotonic() < deadline, self.log[-4000:]
            time.sleep(0.05)
        return result

    def submit(self, graph):
        reply = self.request("/prompt", {"prompt": graph, "client_id": "tests"})
        assert "prompt_id" in reply, reply
        assert not reply["node_errors"], reply
        return reply["prompt_id"]

    def wait_for_result(self, prompt_id):
        """Returns the history entry, with its status messages by name under "events"."""
        entry = self.wait_for(lambda: self.request(f"/history/{prompt_id}"))[prompt_id]
        return entry | {"events": dict(entry["status"]["messages"])}

    def run(self, graph):
        entry = self.wait_for_result(self.submit(graph))
        assert entry["status"]["status_str"] == "success", entry["events"].get("execution_error")
        return entry

    def get_error_message(self, graph):
        """Runs `graph`, which must fail, and returns the error message."""
        return self.wait_for_result(self.submit(graph))["events"]["execution_error"]["exception_message"]


def create_node(class_type, **inputs):
    """A node of an API graph. A tuple (node id, output index) is a link."""
    return {"class_type": class_type, "inputs": inputs}


@contextmanager
def start_server(base, *options, packs=PACKS, env=None):
    """The server can never download: the hub is a closed port on loopback."""
    for directory in ("custom_nodes", "input", "output"):
        (base / directory).mkdir(parents=True, exist_ok=True)
    for pack in packs:
        (base / "custom_nodes" / ("ComfyUI-VIPER" if pack == ROOT else pack.name)).symlink_to(pack)
    with socket.socket() as port_socket:
        port_socket.bind(("127.0.0.1", 0))
        port = port_socket.getsockname()[1]
    command = [sys.executable, "main.py", "--listen", "127.0.0.1", "--port", str(port), "--base-directory", str(base)]
    command += ["--offline", "--database-url", "sqlite:///:memory:", *options]
    command += [] if os.environ.get("VIPER_GPU") else ["--cpu"]
    environment = os.environ | {"HF_ENDPOINT": "http://127.0.0.1:9", "PYTHONUNBUFFERED": "1"} | (env or {})
    with (base / "server.log").open("w") as log:
        process = subprocess.Popen(command, cwd=COMFYUI, env=environment, stdout=log, stderr=subprocess.STDOUT)
    server = Server(base, process, port)

    def get_system_stats():
        with suppress(OSError):
            return server.request("/system_stats")

    try:
        server.wait_for(get_system_stats)
        yield server
    finally:
        process.kill()
        process.wait()
