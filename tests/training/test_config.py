"""Parsing and validation of the training config."""

import pytest

from comfyui_viper.models.errors import ViperError
from comfyui_viper.training import TEMPLATE_DIRECTORY
from comfyui_viper.training.config import load_config

MINIMAL_CONFIG = 'output = "run"\n[model]\ntype = "ti2v-5b"\n[data]\npath = "clips"\n[align]\nsteps = 5\n'


def load_config_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "a.toml").write_bytes(text.encode(encoding))
    return load_config(tmp_path / "a.toml")


@pytest.mark.parametrize("path", sorted(TEMPLATE_DIRECTORY.glob("*.toml")), ids=lambda path: path.stem)
def test_templates_load(path):
    assert load_config(path).model.type == path.stem


def test_defaults_depend_on_model_and_paths_are_relative_to_file(tmp_path):
    config = load_config_text(tmp_path, MINIMAL_CONFIG.replace("\n", "\r\n"), "utf-8-sig")
    assert (config.data.frames, config.train.shift, list(config.stages)) == (121, 30.0, ["align"])
    assert (config.data.path, config.data.cache) == (tmp_path / "clips", tmp_path / "run" / "cache")


def test_a14b_defaults_to_mostly_small_targets_unless_size_is_set(tmp_path):
    minimal = MINIMAL_CONFIG.replace("ti2v-5b", "i2v-a14b")
    default, explicit = (
        load_config_text(tmp_path, text) for text in (minimal, minimal.replace('"clips"', '"clips"\nframes = 81'))
    )
    sizes = [
        (config.data.frames, config.data.max_pixels, config.data.large_share)
        for config in (default, explicit, default.with_legacy_defaults())
    ]
    assert sizes == [(49, 640 * 384, 0.1), (81, 832 * 480, 1), (81, 832 * 480, 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL_CONFIG + "batch_size = 2", r"align.batch_size is misplaced. Move it under \[train\]"),
        (MINIMAL_CONFIG + "step = 2", "align.step is not a setting. Did you mean steps"),
        (MINIMAL_CONFIG + 'query_lr = "1e-4"', "align.query_lr is '1e-4', but must be a number"),
        (MINIMAL_CONFIG + "query_lr = nan", "align.query_lr is nan"),
        (MINIMAL_CONFIG + "looks = true", "align.looks is True, but must be a whole number"),
        (MINIMAL_CONFIG.replace("5\n", "0\n"), "align.steps is 0"),
        (MINIMAL_CONFIG.replace("ti2v-5b", "t2v"), "model.type is 't2v', but must be one of: i2v-a14b"),
        (MINIMAL_CONFIG.replace('"clips"', '"clips"\nframes = 80'), "data.frames is 80.*Use 77"),
        (MINIMAL_CONFIG.replace('"clips"', r'"D:\new\takes"'), "data.path is .*single quotes"),
        (MINIMAL_CONFIG.replace('"clips"', r'"C:\Users"'), "not valid TOML.*line 5"),
        (MINIMAL_CONFIG.replace("[align]", "[[align]]"), "align must be one table"),
        (MINIMAL_CONFIG.split("[align]")[0], "has no stage"),
        ("", r"(?s)3 errors.*lacks output.*lacks \[model\].*lacks \[data\]"),
    ],
)
def test_invalid_config_error_names_key_and_remedy(tmp_path, text, message):
    with pytest.raises(ViperError, match=message):
        load_config_text(tmp_path, text)
