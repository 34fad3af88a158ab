from unittest.mock import patch

import pytest
import torch
from PIL import Image

from comfyui_viper.demo import simulator
from comfyui_viper.demo.fitting_method import write_drop_clips
from comfyui_viper.models import video
from comfyui_viper.models.physics.tokens import PhysicsTokens
from comfyui_viper.models.wan.compatibility import ModelCompatibility
from support.clips import write_bouncing_ball
from support.commands import run_command

SCENES = simulator.BallScenes.sample_random(2, torch.Generator().manual_seed(5))


@pytest.mark.slow
def test_fitted_tokens_transfer_physics_to_another_image(tmp_path, capsys):
    (clip,), physics = write_drop_clips(tmp_path, SCENES[:1]), tmp_path / "fitted.safetensors"
    Image.fromarray(SCENES.render_drops()[1, 0].numpy()).save(tmp_path / "start.png")
    model = "--type", "miniature", "--prompt", simulator.PROMPT
    assert run_command("fit", clip, *model, "--out", physics) == 0
    assert "Passed" in capsys.readouterr().out

    def generate_frames(*options):
        with patch.object(video, "write_video") as write:
            paths = "--image", tmp_path / "start.png", "--out", tmp_path / "out.mp4"
            assert run_command("generate", *model, *paths, *options) == 0
        return write.call_args.args[1]

    restitution, gravity = simulator.estimate_physics(conditioned := generate_frames("--physics", physics))
    assert abs(restitution - SCENES.restitution[0]) < 0.1
    assert abs(gravity / SCENES.gravity[0] - 1) < 0.15
    assert torch.equal(generate_frames("--physics", physics, "--strength", 0), generate_frames())
    assert not any(
        torch.equal(generate_frames("--physics", physics, "--strength", 0.5), end)
        for end in (conditioned, generate_frames())
    )


@pytest.mark.slow
def test_14b_fit_needs_only_the_high_noise_expert_and_5b_rejects_its_file(tmp_path, wan_directories, capsys):
    components = {"--high-noise": "transformer", "--vae": "vae", "--text-encoder": "text_encoder"}
    model = [
        argument for option, name in components.items() for argument in (option, wan_directories["i2v-a14b"] / name)
    ]
    size_options, physics = ("--steps", 2, "--frames", 5, "--max-pixels", 1024), tmp_path / "fitted.safetensors"
    clips = [write_bouncing_ball(tmp_path / f"{side}.mp4", size=(96, side)) for side in (48, 192)]
    assert (
        run_command("fit", *clips, "--prompt", "A ball", "--type", "i2v-a14b", *model, *size_options, "--out", physics)
        == 0
    )
    assert PhysicsTokens.load(physics).made_for == ModelCompatibility("i2v-a14b", (0.9, 1.0))
    Image.new("RGB", (32, 32)).save(tmp_path / "start.png")
    other_model = ["--type", "ti2v-5b", "--folder", wan_directories["ti2v-5b"]]
    other_model += ["--image", tmp_path / "start.png", "--prompt", ""]
    assert run_command("generate", *other_model, "--physics", physics, "--out", tmp_path / "out.mp4") == 1
    assert "made for i2v-a14b, and this model is ti2v-5b" in capsys.readouterr().err


@pytest.mark.slow
def test_failed_fit_is_saved_and_generate_requires_the_override(tmp_path, capsys):
    (clip,) = write_drop_clips(tmp_path, SCENES[:1])
    physics, output = tmp_path / "fitted.safetensors", tmp_path / "out.mp4"
    Image.fromarray(SCENES.render_drops()[1, 0].numpy()).save(tmp_path / "start.png")
    model = "--type", "miniature", "--prompt", simulator.PROMPT
    assert run_command("fit", clip, *model, "--steps", 1, "--learning-rate", 0.001, "--out", physics) == 0
    assert "Failed" in capsys.readouterr().out
    assert PhysicsTokens.load(physics).verdict == "failed"
    command = "generate", *model, "--image", tmp_path / "start.png", "--physics", physics, "--steps", 2, "--out", output
    assert run_command(*command) == 1
    assert not output.exists()
    message = capsys.readouterr().err
    assert "fitted.safetensors failed its verdict" in message
    assert "--allow-failed-fit" in message
    assert run_command(*command, "--allow-failed-fit") == 0
    assert output.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "missing.mp4"),
        (["--out", "existing.safetensors"], "pass --overwrite"),
        (["--out", "existing.safetensors", "--overwrite", "--dit", "existing.safetensors"], "the model or the adapter"),
        (["--out", "fitted.pt"], "must end in .safetensors"),
        (["--steps", 0], "steps is 0"),
        (["--learning-rate", "nan"], "learning_rate is nan"),
        (["--prompt", "another"], "2 prompts for 1 clip"),
    ],
)
def test_invalid_options_are_reported_and_no_file_is_overwritten(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "existing.safetensors").write_text("mine")
    assert (
        run_command("fit", "missing.mp4", "--type", "miniature", "--prompt", "", "--out", "a.safetensors", *options)
        == 1
    )
    assert message in capsys.readouterr().err
    assert (tmp_path / "existing.safetensors").read_text() == "mine"
