"""Installs the pack as ComfyUI-Manager does, into a ComfyUI that has only its own requirements."""

import json
import os
import shutil
import subprocess
import sys
import threading
import urllib.request
import venv
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from comfyui_viper.nodes import NODES
from support import openvision2, server
from support.clips import write_bouncing_ball
from support.pack import COMFYUI, ROOT

TOOLS = os.environ.get("VIPER_INSTALL_TOOLS")
pytestmark = pytest.mark.skipif(
    not TOOLS,
    reason="install tests need a package index and the Manager: run `pip install --target DIR comfy-cli "
    "-r ComfyUI/manager_requirements.txt`, and set VIPER_INSTALL_TOOLS to DIR",
)


def run_process(*command, cwd, **env):
    options = {"cwd": cwd, "env": os.environ | env, "encoding": "utf-8", "stdin": subprocess.DEVNULL}
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def run_tool(python, code, *args, **options):
    """The tools are not put on PYTHONPATH, where the pip that they start would treat their packages as installed."""
    prelude = f"import sys; sys.path.insert(0, {str(Path(TOOLS).resolve())!r})\n"
    return run_process(python, "-c", prelude + code, *args, **options)


def resolve_requirements(lines, extras=("",), distributions=None):
    """Returns the installed distributions in the transitive closure of `lines`, by (name, extras)."""
    distributions = {} if distributions is None else distributions
    for requirement in map(Requirement, lines):
        key = canonicalize_name(requirement.name), frozenset(requirement.extras)
        marker = requirement.marker
        if key not in distributions and (not marker or any(marker.evaluate({"extra": extra}) for extra in extras)):
            distributions[key] = metadata.distribution(requirement.name)
            resolve_requirements(distributions[key].requires or [], ("", *requirement.extras), distributions)
    return distributions


class ComfyInstallation:
    """A copy of ComfyUI, and a virtual environment that links only ComfyUI's requirements from this one.

    They lie outside the new environment, so pip can shadow them but never remove them.
    """

    def __init__(self, directory):
        self.root, linked_packages = directory / "ComfyUI", directory / "linked"
        excluded_names = {".git", "custom_nodes", "input", "models", "output", "user"}
        shutil.copytree(COMFYUI, self.root, ignore=lambda parent, _: excluded_names if Path(parent) == COMFYUI else ())
        (self.root / "custom_nodes").mkdir()
        (self.root / "user/__manager").mkdir(parents=True)
        (self.root / "user/__manager/config.ini").write_text("[default]\nnetwork_mode = offline\nuse_uv = false\n")

        linked_packages.mkdir()
        lines = [line.partition("#")[0].strip() for line in (COMFYUI / "requirements.txt").read_text().splitlines()]
        for package in resolve_requirements(["pip", *filter(None, lines)]).values():
            for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
                if not (linked_packages / name).is_symlink():
                    (linked_packages / name).symlink_to(package.locate_file(name))
        venv.create(directory / "venv", symlinks=True)
        (next(directory.glob("venv/**/site-packages")) / "linked.pth").write_text(str(linked_packages))
        self.python = str(directory / "venv/bin/python")

    def get_package_versions(self):
        listing = run_process(
            self.python, "-m", "pip", "--disable-pip-version-check", "list", "--format=json", cwd=self.root
        )
        return {canonicalize_name(item["name"]): item["version"] for item in json.loads(listing.splitlines()[0])}

    def run_manager(self, code, *args):
        return run_tool(self.python, code, *args, cwd=self.root, COMFYUI_PATH=str(self.root))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of one commit."""
    directory = tmp_path_factory.mktemp("origin") / "ComfyUI-VIPER"
    for name in run_process("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    run_process("git", "init", cwd=directory)
    run_process("git", "add", ".", cwd=directory)
    run_process(
        "git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Snapshot", cwd=directory
    )
    return directory


@pytest.fixture(scope="module")
def registry_zip(repository):
    telemetry_env = {"DO_NOT_TRACK": "1", "COMFY_NO_TELEMETRY": "1", "COMFY_NO_UPDATE_CHECK": "1"}
    home_env = {"HOME": str(repository.parent), "XDG_CONFIG_HOME": str(repository.parent)}
    code = "from comfy_cli.__main__ import main; main()"
    run_tool(sys.executable, code, "--skip-prompt", "node", "pack", cwd=repository, **telemetry_env, **home_env)
    return repository / "node.zip"


def install_from_git(host, request):
    url = f"file://localhost{request.getfixturevalue('repository')}"
    arguments = ["install", url, "--mode", "cache", "--exit-on-fail"]
    return "ComfyUI-VIPER", host.run_manager("import cm_cli; cm_cli.main()", *arguments)


def install_from_registry(host, request):
    """The Manager's registry installer, with a directory served on loopback as the registry."""
    directory = host.root.parent / "registry"
    (directory / "nodes/comfyui-viper").mkdir(parents=True)
    shutil.copy(request.getfixturevalue("registry_zip"), directory)
    code = """import cm_cli.__main__ as cli
cli.cnr_utils.base_url = sys.argv[1]
result = cli.unified_manager.cnr_install("comfyui-viper", instant_execution=True)
assert result.result, result.msg"""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as registry:
        url = f"http://127.0.0.1:{registry.server_port}"
        release = {"id": "release", "version": "1.0.0", "downloadUrl": f"{url}/node.zip"}
        (directory / "nodes/comfyui-viper/install").write_text(json.dumps(release))
        threading.Thread(target=registry.serve_forever).start()
        try:
            return "comfyui-viper", host.run_manager(code, url)
        finally:
            registry.shutdown()


def test_zip_contains_product_and_no_tests(repository, registry_zip):
    with zipfile.ZipFile(registry_zip) as archive:
        packed = set(archive.namelist())
    product = ["nodes", "models", "commands", "training", "web", "example_workflows", "docs", "LICENSE", ":(glob)*.py"]
    assert packed >= set(run_process("git", "ls-files", *product, "requirements.txt", cwd=repository).splitlines())
    assert not [name for name in packed if name.startswith(("tests/", "benchmarks/", "."))]


@pytest.mark.parametrize("install", [install_from_git, install_from_registry])
def test_installed_nodes_load_and_torch_is_unchanged(install, request, tmp_path, monkeypatch):
    host = ComfyInstallation(tmp_path)
    before = host.get_package_versions()
    assert "torch" in before
    assert "open-clip-torch" not in before

    directory, log = install(host, request)
    after = host.get_package_versions()
    assert "open-clip-torch" in after, log
    assert {name: after[name] for name in before} == before

    monkeypatch.setattr(sys, "executable", host.python)
    monkeypatch.setattr(server, "COMFYUI", host.root)
    with server.start_server(host.root, packs=()) as comfy:
        schemas = comfy.request("/object_info")
        loaded = {name for name, schema in schemas.items() if schema["python_module"] == f"custom_nodes.{directory}"}
        assert loaded == {node.GET_SCHEMA().node_id for node in NODES}, comfy.log
        assert len(comfy.request("/workflow_templates")[directory]) == len(list(ROOT.glob("example_workflows/*.json")))
        assert f"/extensions/{directory}/results.js" in comfy.request("/extensions")
        with urllib.request.urlopen(f"{comfy.url}/extensions/{directory}/docs/OV2Caption/en.md") as page:
            assert page.read().startswith(b"# Caption Image")

    # Libraries are imported on first use, so only a run shows that requirements.txt is complete.
    image_path = tmp_path / "picture.png"
    Image.fromarray(openvision2.make_random_image(0).numpy()).save(image_path)
    clip = write_bouncing_ball(tmp_path / "clip.mp4", seconds=0.25)
    command = partial(run_process, host.python, "-m", directory, cwd=host.root / "custom_nodes")
    assert command("caption", image_path, "--model", openvision2.write_openvision2(tmp_path / "captioner")).strip()
    assert command("describe", clip, "--mllm", request.getfixturevalue("tiny_qwen")).strip()
