import pytest

from support.browser import find_browser, launch_browser
from support.pack import ROOT
from support.server import start_server


@pytest.fixture(scope="session")
def comfy(tmp_path_factory):
    """One server for the whole run. Tests put their files under `comfy.base`, and under `extra` beside it."""
    base = tmp_path_factory.mktemp("comfy")
    paths = base / "extra_model_paths.yaml"
    paths.write_text("extra:\n  base_path: extra\n  LLM: LLM\n  viper: viper\n  openvision2: openvision2\n")
    with start_server(base, "--extra-model-paths-config", str(paths)) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, because Playwright occupies the main thread's event loop."""
    with launch_browser() as browser:
        yield browser


@pytest.fixture(scope="session")
def template_server(tmp_path_factory, request):
    """A server with small random models under the file names that the templates use."""
    from support import browser_models

    find_browser()
    request.getfixturevalue("sam_directory")
    request.getfixturevalue("dino_directory")
    base = tmp_path_factory.mktemp("frontend")
    browser_models.write_models(base)
    browser_models.write_inputs(base)
    packs = ROOT, ROOT / "tests/support/browser_standins.py"
    with start_server(base, "--cache-lru", "2000", packs=packs) as server:  # so that the sample is tracked once
        yield server
