import json
import re
from functools import partial

from comfyui_viper.demo import WEIGHTS_DIRECTORY
from comfyui_viper.demo.pretrain import pretrain_dit
from comfyui_viper.training import TEMPLATE_DIRECTORY
from support.commands import run_command


def test_remake_writes_every_weight_file(tmp_path, monkeypatch, smol_directory):
    from comfyui_viper.demo import retrain

    monkeypatch.setattr(retrain, "TOSS_PAIRS", 2)
    monkeypatch.setattr(retrain, "RANDOMIZED_PAIRS", 1)
    monkeypatch.setattr(retrain, "pretrain_dit", partial(pretrain_dit, 2))
    (tmp_path / "remake").mkdir()
    config_text = re.sub(
        r"(?m)^(steps|batch_size|frames) = \d+", r"\1 = 2", (TEMPLATE_DIRECTORY / "miniature.toml").read_text()
    )
    (tmp_path / "remake" / "miniature.toml").write_text(config_text)
    assert run_command("demo", "--out", tmp_path, "--references", 1, "--remake") == 0
    assert {file.name for file in WEIGHTS_DIRECTORY.iterdir()} <= {
        file.name for file in (tmp_path / "remake/weights").iterdir()
    }
    assert json.loads((tmp_path / "result.json").read_text())["gravity"]["correlation"] is None
