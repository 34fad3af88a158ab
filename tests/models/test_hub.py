"""Model resolution and download, against a loopback hub."""

import shutil

import pytest

from comfyui_viper.models import hub, openvision2
from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.mllm import CATALOG, load_mllm
from comfyui_viper.models.openvision2.loading import VOCABULARY_FILE
from support.hub import CHUNK_BYTES, CHUNK_COUNT, serve_local_hub
from support.openvision2 import write_openvision2

pytestmark = pytest.mark.slow  # each download starts a process
REPO = "Qwen/Qwen3-VL-2B-Instruct"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def hub_server(tiny_qwen, tmp_path, monkeypatch):
    """A hub with one model, whose repository also has a Python file that must never be downloaded."""
    with serve_local_hub(
        {REPO: read_files(tiny_qwen) | {"modeling.py": b"raise SystemExit"}}, tmp_path, monkeypatch
    ) as server:
        yield server


@pytest.fixture
def requested_paths(hub_server):
    return hub_server.asked


def test_known_model_is_downloaded_once(requested_paths):
    directory = hub.resolve("Qwen3-VL-2B-Instruct", CATALOG)
    assert load_mllm(directory).name == "Qwen3-VL-2B-Instruct"
    assert not any("modeling.py" in path for path in requested_paths)
    requested_paths.clear()
    assert (
        hub.resolve(REPO, CATALOG)
        == hub.fetch_model(REPO, CATALOG, target_directory=directory.with_name("unused"))
        == directory
    )
    assert requested_paths == []


@pytest.mark.parametrize("variable", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
def test_download_succeeds_with_a_timeout_that_overflows_the_http_client(hub_server, monkeypatch, variable):
    monkeypatch.setenv(variable, "1500000000")
    assert (hub.resolve(REPO, CATALOG) / "config.json").read_bytes() == hub_server.repos[REPO]["config.json"]


def test_local_model_makes_no_request(requested_paths, tiny_qwen):
    assert load_mllm(hub.resolve(tiny_qwen, CATALOG)).name == "tiny"
    assert requested_paths == []


def test_incomplete_cache_entry_is_completed(requested_paths):
    shard = hub.resolve(REPO, CATALOG) / "model-00002-of-00002.safetensors"
    shard.unlink()
    hub.resolve(REPO, CATALOG)
    assert shard.is_file()


@pytest.mark.parametrize("has_empty_directory", [False, True])
def test_cancelled_download_leaves_no_partial_model(requested_paths, tmp_path, has_empty_directory):
    def cancel(*_):
        raise KeyboardInterrupt

    target_directory = tmp_path / "LLM" / "Qwen3-VL-2B-Instruct"
    if has_empty_directory:
        target_directory.mkdir(parents=True)
    with pytest.raises(KeyboardInterrupt):
        hub.fetch_model(REPO, CATALOG, cancel, target_directory)
    assert not list(target_directory.glob("*"))
    assert load_mllm(hub.fetch_model(REPO, CATALOG, target_directory=target_directory)).name == target_directory.name
    assert list(target_directory.parent.iterdir()) == [target_directory]


@pytest.mark.parametrize("relative_target", [None, "LLM/model"])
def test_cancel_stops_a_xet_transfer(hub_server, tmp_path, capfd, relative_target):
    def cancel(*_):
        if hub_server.sent > 10:
            raise KeyboardInterrupt

    hub_server.repos[REPO]["model-00001-of-00002.safetensors"] = bytes(CHUNK_BYTES * CHUNK_COUNT)
    hub_server.in_xet.add("model-00001-of-00002.safetensors")
    with pytest.raises(KeyboardInterrupt):
        hub.fetch_model(REPO, CATALOG, cancel, relative_target and tmp_path / relative_target)
    assert hub_server.transfer_ended.wait(5)
    assert hub_server.sent < CHUNK_COUNT / 2
    assert "Traceback" not in capfd.readouterr().err
    assert not list(tmp_path.rglob("*.????????.incomplete"))


@pytest.mark.parametrize("relative_target", [None, "openvision2/model"])
def test_missing_vocabulary_is_downloaded_from_the_fallback_repo(hub_server, tmp_path, relative_target):
    first, other, *_ = openvision2.CATALOG.known_repos.values()
    files = hub_server.repos[first] = read_files(write_openvision2(tmp_path / "made"))
    hub_server.repos[other] = {name: data for name, data in files.items() if name != VOCABULARY_FILE}
    directory = hub.fetch_model(
        other, openvision2.CATALOG, target_directory=relative_target and tmp_path / relative_target
    )
    assert (directory / VOCABULARY_FILE).read_bytes() == files[VOCABULARY_FILE]
    assert all(VOCABULARY_FILE in path for path in hub_server.asked if f"{first}/resolve" in path)


def test_download_error_names_the_remedy(requested_paths):
    with pytest.raises(ViperError, match=r"Could not download Qwen/Qwen3-VL-8B-Instruct.*put them in"):
        hub.resolve("Qwen3-VL-8B-Instruct", CATALOG)


@pytest.mark.parametrize("name", ["Qwen3-VL-4b", "LLM/missing", "./missing/model", "/missing"])
def test_mistyped_directory_makes_no_request(requested_paths, tmp_path, monkeypatch, name):
    (tmp_path / "LLM").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ViperError, match="is not a directory, a hub id or one of"):
        hub.resolve(name, CATALOG)
    assert requested_paths == []


def test_incomplete_local_model_raises_without_a_download(requested_paths, tiny_qwen, tmp_path):
    directory = shutil.copytree(tiny_qwen, tmp_path / "Qwen3-VL-2B-Instruct")
    (directory / "tokenizer.json").unlink()
    with pytest.raises(ViperError, match=r"lacks tokenizer\.json"):
        hub.resolve(directory, CATALOG)
    assert requested_paths == []
