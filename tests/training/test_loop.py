"""The training loop, with a stub backend, data source and reporter."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.mllm import load_mllm
from comfyui_viper.models.wan.config import A14B
from comfyui_viper.models.wan.flow_matching import EncodedTarget, NoisedSample
from comfyui_viper.training.loop import TrainingLoop, build_optimizer
from comfyui_viper.training.tokens import AdapterTokenSource
from support.mllms import make_noise_clip, make_random_adapter
from support.pack import ROOT

TARGET = EncodedTarget(torch.full((16, 2, 2, 2), 0.5), torch.zeros(16, 2, 2, 2), torch.zeros(1, 8))


def predict_velocity(noisy, sigma, image_latent, text, tokens):
    """Returns the velocity towards latents whose every value is the mean of `tokens`."""
    return (noisy - tokens.mean((1, 2)).view(-1, 1, 1, 1, 1)) / sigma.float().view(-1, 1, 1, 1, 1)


def run_loop(source, parameters, condition, steps, learning_rate=0.05):
    """Returns the reported metrics, by step."""
    metrics = {}
    backend = SimpleNamespace(wan_config=A14B, device=torch.device("cpu"), predict_velocity=predict_velocity)
    data = SimpleNamespace(load_item=lambda position: (condition, [NoisedSample(TARGET, 0.5, position)]))
    reporter, optimizer = SimpleNamespace(report_step=metrics.setdefault), build_optimizer((parameters, learning_rate))
    TrainingLoop(backend, source, data, reporter, optimizer, batch_size=2).run_steps(steps)
    return metrics


def make_token_source(tokens):
    return SimpleNamespace(
        compute_tokens=lambda conditions: tokens.expand(len(conditions), -1, -1), end_step=lambda item_count: None
    )


def test_loop_fits_any_token_source_to_any_backend():
    tokens = torch.nn.Parameter(torch.zeros(1, 2, 4))
    metrics = run_loop(make_token_source(tokens), [tokens], None, 100)
    assert list(metrics) == list(range(1, 101))
    assert metrics[1]["loss"] == pytest.approx(1)
    assert (tokens - 0.5).abs().max() < 0.01


def test_non_finite_loss_leaves_parameters_unchanged():
    tokens = torch.nn.Parameter(torch.full((1, 2, 4), 1e30))
    with pytest.raises(ViperError, match="not finite at step 1"):
        run_loop(make_token_source(tokens), [tokens], None, 3)
    assert (tokens == 1e30).all()


def test_training_leaves_mllm_unchanged(tiny_qwen):
    mllm, adapter = load_mllm(tiny_qwen), make_random_adapter("tiny")
    prefix = mllm.prefill(mllm.build_video_prompt("", make_noise_clip()))
    queries = adapter.query_tokens.detach().clone()
    weights = {name: weight.clone() for name, weight in mllm.layers.state_dict().items()}
    reply = mllm.generate(prefix, mllm.build_question_prompt(""), 6)
    run_loop(AdapterTokenSource(adapter, mllm, None), adapter.parameters(), prefix, 2)
    torch.testing.assert_close(dict(mllm.layers.state_dict()), weights, atol=0, rtol=0)
    assert mllm.generate(prefix, mllm.build_question_prompt(""), 6) == reply
    assert not torch.equal(adapter.query_tokens, queries)


def test_loop_imports_neither_train_extra_nor_demo():
    script = (
        "import sys; from support import pack; pack.load_pack();"
        "import comfyui_viper.training.loop, comfyui_viper.training.tokens;"
        "print([name for name in sys.modules if name.endswith(('diffusers', 'accelerate', 'peft', 'viper.demo'))])"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=ROOT / "tests", capture_output=True, text=True)
    assert result.stdout.strip() == "[]", result.stderr
