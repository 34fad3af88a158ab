import json

import torch
from PIL import Image

from comfyui_viper.demo import WEIGHTS_DIRECTORY
from support.commands import run_command


def test_demo_transfers_physics(tmp_path, smol_directory):
    assert run_command("demo", "--out", tmp_path, "--references", 8) == 0
    result = json.loads((tmp_path / "result.json").read_text())
    for values in (scores[name] for scores in (result, result["fitted"]) for name in ("restitution", "gravity")):
        assert len(values["true"]) == 8
        assert torch.corrcoef(torch.tensor([values["true"], values["generated"]]))[0, 1] > 0.8
        # Unrelated values correlate with a standard deviation of 0.38 over 8 references.
        assert abs(torch.corrcoef(torch.tensor([values["true"], values["shuffled"]]))[0, 1]) < 0.5
    assert Image.open(tmp_path / "demo.gif").n_frames > 5
    assert sum(file.stat().st_size for file in WEIGHTS_DIRECTORY.iterdir()) <= 5e6
