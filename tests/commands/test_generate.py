import pytest
import torch
from PIL import Image

from comfyui_viper.models import video
from comfyui_viper.models.wan.config import DEFAULT_NEGATIVE_PROMPT
from support.clips import render_ball_frame
from support.commands import run_command
from support.mllms import make_random_adapter
from support.training import run_training


@pytest.mark.parametrize("model_name", ["i2v-a14b", "ti2v-5b"])
def test_output_depends_on_the_reference_and_the_lora(
    tmp_path, write_test_config, wan_directories, tiny_qwen, grouped_clips, model_name, capsys
):
    rates = {"connector_lr": 0.05, "lora_lr": 0.05}
    run_directory = run_training(
        write_test_config(
            tmp_path, model_name, align=None, transfer=None, adapt=rates, train={"draws": 8, "experts": "both"}
        )
    )
    Image.fromarray(render_ball_frame(0, (70, 130))).save(tmp_path / "start.png")
    common = ["generate", "--type", model_name, "--folder", wan_directories[model_name]]
    common += ["--image", tmp_path / "start.png", "--prompt", "A ball"]
    common += ["--frames", 5, "--steps", 2, "--max-pixels", 2400, "--out", tmp_path / "out.mp4", "--overwrite"]
    encoder = ["--adapter", run_directory / "adapter-adapt.safetensors", "--mllm", tiny_qwen]
    clip = grouped_clips / "group0" / "0.mp4"
    assert run_command("encode", clip, *encoder, "--out", tmp_path / "physics.safetensors") == 0

    def generate_frames(*options):
        assert run_command(*common, *options) == 0
        return video.sample_clip(tmp_path / "out.mp4", 99, lambda *size: size).frames

    loras = ["--lora", *sorted(run_directory.glob("lora*"))]
    conditioned = generate_frames("--reference", clip, *encoder, *loras)
    assert conditioned.shape == (5, 32, 64, 3)
    assert torch.equal(conditioned, generate_frames("--physics", tmp_path / "physics.safetensors", *loras))
    assert not torch.equal(conditioned, generate_frames(*loras))
    assert not torch.equal(generate_frames(*loras), generate_frames())
    assert run_command(*common, "--physics", tmp_path / "physics.safetensors", *loras[: -1 if loras[2:] else 0]) == 1
    assert f"trained with it, {loras[-1].name}, and" in capsys.readouterr().err
    if loras[2:]:
        assert run_command(*common, "--lora", *loras[:0:-1]) == 1
        assert "high-noise one first" in capsys.readouterr().err


def test_small_image_is_upscaled_and_sampling_defaults_match_the_template(tmp_path, wan_directories):
    Image.fromarray(render_ball_frame(0, (20, 40))).save(tmp_path / "start.png")
    common = ["generate", "--type", "ti2v-5b", "--folder", wan_directories["ti2v-5b"]]
    common += ["--image", tmp_path / "start.png"]
    common += ["--prompt", "A ball", "--frames", 5, "--steps", 3, "--max-pixels", 64 * 128, "--overwrite"]

    def generate_frames(*options):
        assert run_command(*common, "--out", tmp_path / "out.mp4", *options) == 0
        return video.sample_clip(tmp_path / "out.mp4", 99, lambda *size: size).frames

    default = generate_frames()
    assert default.shape == (5, 64, 128, 3)
    assert torch.equal(
        default, generate_frames("--negative", DEFAULT_NEGATIVE_PROMPT, "--sampler", "uni_pc", "--shift", 8)
    )
    for change in (("--negative", ""), ("--sampler", "euler"), ("--shift", 5)):
        assert not torch.equal(default, generate_frames(*change))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "existing.mp4"], "pass --overwrite"),
        (["--out", "out.gif"], "Name an .mp4"),
        (["--frames", "80"], "Use 77"),
        (["--steps", "0"], "--steps is 0"),
        (["--reference", "existing.mp4"], "need a trained adapter"),
        (["--adapter", "wide.safetensors"], "Add --reference"),
        (["--reference", "existing.mp4", "--adapter", "wide.safetensors"], "width 256, and this one has 128"),
        (["--points", "{}"], "--points has no clip to apply to"),
        (["--scene", "{}"], "--scene has no clip to apply to"),
        (["--strength", "0.5"], "no tokens to weigh"),
        (["--lora", *["wide.safetensors"] * 3], "one LoRA for each of: high_noise, low_noise"),
        (["--lora", "wide.safetensors", "wide.safetensors"], "was not made by `viper train` for this model"),
    ],
)
def test_invalid_options_are_reported_and_no_file_is_overwritten(
    tmp_path, monkeypatch, capsys, wan_directories, options, message
):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (32, 32)).save("start.png")
    (tmp_path / "existing.mp4").write_text("mine")
    make_random_adapter("tiny", token_dim=256).save(tmp_path / "wide.safetensors")
    model = ["--type", "i2v-a14b", "--folder", wan_directories["i2v-a14b"]]
    assert run_command("generate", *model, "--image", "start.png", "--prompt", "", "--out", "out.mp4", *options) == 1
    assert message in capsys.readouterr().err
    assert (tmp_path / "existing.mp4").read_text() == "mine"
