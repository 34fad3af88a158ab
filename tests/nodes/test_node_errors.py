"""Node errors name files relative to ComfyUI's directories."""

import folder_paths
import pytest
from comfy_api.latest import io

from comfyui_viper.models.errors import ViperError
from comfyui_viper.nodes.host.errors import redact_paths, wrap_node_errors


@pytest.fixture(autouse=True)
def _set_directories(monkeypatch):
    monkeypatch.setattr(folder_paths, "base_path", "/srv/my comfy")
    monkeypatch.setattr(folder_paths, "models_dir", "/srv/my comfy/models")
    monkeypatch.setattr(folder_paths, "input_directory", "/srv/my comfy/input")
    paths = {"LLM": (["/srv/my comfy/models/LLM", "/mnt/big disk/llms"], set())}
    monkeypatch.setattr(folder_paths, "folder_names_and_paths", paths)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("/srv/my comfy/input/takes/a b.mp4 is empty.", "input/takes/a b.mp4 is empty."),
        ("/srv/my comfy/models/LLM/tiny lacks config.json.", "models/LLM/tiny lacks config.json."),
        ("Put them in /mnt/big disk/llms/tiny.", "Put them in <LLM path>/tiny."),
        ("/srv/my comfy/input2/a.mp4 is empty.", "ComfyUI/input2/a.mp4 is empty."),
        ("Denied: '/var/private/a.mp4'", "Denied: 'a.mp4'"),
        (r"D:\clips\a.mp4 is empty ('D:\\clips\\a.mp4').", "a.mp4 is empty ('a.mp4')."),
        ("See https://huggingface.co/Qwen/Qwen3, models/viper/a and 3 / 4.", None),
    ],
)
def test_paths_are_redacted(message, expected):
    assert redact_paths(message) == (expected or message)


def execute_failing_node(error):
    class FailingNode(io.ComfyNode):
        @classmethod
        def execute(cls):
            raise error

    wrap_node_errors(FailingNode).execute()


def test_any_exception_with_a_path_is_redacted_and_others_pass_unchanged():
    original = PermissionError(13, "Permission denied", "/srv/my comfy/input/a.mp4")
    with pytest.raises(ViperError, match=r"^PermissionError: .*Permission denied: 'input/a\.mp4'$") as raised:
        execute_failing_node(original)
    assert raised.value.__cause__ is original
    with pytest.raises(KeyError):
        execute_failing_node(KeyError("width"))
