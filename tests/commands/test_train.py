import torch

from comfyui_viper.models import video
from comfyui_viper.models.wan.config import DEFAULT_NEGATIVE_PROMPT
from comfyui_viper.training.config import load_config
from comfyui_viper.training.run import samples
from comfyui_viper.training.wan_loading import open_wan
from support.commands import run_command
from support.training import run_training


def test_training_samples_use_the_sampling_defaults_of_generate(tmp_path, write_test_config, monkeypatch):
    calls, sample_latents = [], samples.sample_latents

    def record_call(*args, **kwargs):
        calls.append((args[2], kwargs["negative_text"]))
        return sample_latents(*args, **kwargs)

    monkeypatch.setattr(samples, "sample_latents", record_call)
    tables = {"align": None, "adapt": None, "train": {"samples": 1}, "data": {"max_pixels": 64 * 128}}
    run_directory = run_training(config := write_test_config(tmp_path, "ti2v-5b", **tables))
    (sampling, negative), _ = calls
    assert sorted(video.probe(next(run_directory.glob("samples/*.mp4")))[:2]) == [64, 128]
    assert (sampling.steps, sampling.shift, sampling.sampler) == (20, 8, "uni_pc")
    assert torch.equal(
        negative, open_wan(load_config(config).model, torch.device("cpu")).load_text_encoder()(DEFAULT_NEGATIVE_PROMPT)
    )


def test_unedited_template_reports_every_missing_path(tmp_path, capsys):
    assert run_command("train", "--template", "ti2v-5b") == 0
    (tmp_path / "a.toml").write_text(capsys.readouterr().out)
    assert run_command("train", tmp_path / "a.toml", "--check") == 1
    error = capsys.readouterr().err
    for expected in ("4 errors", "dit: ", "vae: ", "text_encoder: ", "data.path"):
        assert expected in error
