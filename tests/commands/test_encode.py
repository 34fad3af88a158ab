from pathlib import Path

import pytest

from comfyui_viper.cli import main


def test_existing_output_is_not_overwritten(encode_args, capsys):
    Path(encode_args[-1]).parent.mkdir()
    Path(encode_args[-1]).write_text("mine")
    assert main(encode_args) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert Path(encode_args[-1]).read_text() == "mine"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["--adapter", "none"], "viper train"),
        (["--adapter", "missing.safetensors"], "no adapter file at missing.safetensors"),
        (["--mllm", "Qwen/Qwen3-VL-8B-Instruct"], "trained with the MLLM tiny"),
        (["--out", "no-extension"], "must end in .safetensors"),
        (["--device", "gpu"], "cannot use the device 'gpu'"),
        (["--start", "60"], "ball é.mp4"),
    ],
)
def test_errors_are_one_line(encode_args, capsys, change, message):
    assert main(encode_args + change) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not Path(encode_args[-1]).exists()


def test_adapter_is_never_overwritten(encode_args, capsys):
    adapter = Path(encode_args[encode_args.index("--adapter") + 1])
    content = adapter.read_bytes()
    assert main([*encode_args, "--out", str(adapter), "--overwrite"]) == 1
    assert "the adapter itself" in capsys.readouterr().err
    assert adapter.read_bytes() == content
