from unittest.mock import patch

import pytest
import torch

from comfyui_viper.demo import simulator
from comfyui_viper.demo.fitting_method import write_drop_clips
from comfyui_viper.demo.loader import MiniatureLoader
from comfyui_viper.models import video
from comfyui_viper.models.wan.config import MINIATURE
from comfyui_viper.training.fitting.clips import read_fit_clips
from comfyui_viper.training.fitting.data import encode_fit_data
from comfyui_viper.training.fitting.fit import fit_tokens
from comfyui_viper.training.fitting.settings import FitSettings
from support.compare import compute_relative_error

SCENES = simulator.BallScenes.sample_random(2, torch.Generator().manual_seed(5))


@pytest.fixture
def fit_inputs(tmp_path):
    """The miniature's loader, the encoded data of one clip, and the settings of a four-step fit."""
    wan, settings = MiniatureLoader(MINIATURE, torch.device("cpu")), FitSettings(steps=4).resolve_for_model(MINIATURE)
    clips = read_fit_clips([video.FileVideoReader(write_drop_clips(tmp_path, SCENES[:1])[0])], MINIATURE, settings)
    data = encode_fit_data(clips, [wan.load_text_encoder()(simulator.PROMPT)], wan.load_vae(), MINIATURE, 0)
    return wan, data, settings


def test_validation_shares_no_noise_or_augmentation_with_training(fit_inputs):
    _, data, _ = fit_inputs
    training_samples = [data.load_item(step)[1][0] for step in range(100)]
    validation_samples = [sample for pair in data.build_validation_samples() for sample in pair]
    for key in (lambda sample: sample.seed, lambda sample: id(sample.target)):
        assert not set(map(key, training_samples)) & set(map(key, validation_samples))
    assert all(MINIATURE.min_fit_sigma <= sample.sigma <= 1 for sample in training_samples + validation_samples)


def test_fit_is_invariant_to_the_scale_of_the_text_embeddings(fit_inputs):
    wan, data, settings = fit_inputs
    backend = wan.load_backend()
    with patch("comfyui_viper.training.fitting.fit.evaluate_tokens"):
        tokens = fit_tokens(backend, data, settings).physics.tokens
        for name, weight in backend.experts[0].named_parameters():  # the same model, with embeddings scaled by 64
            weight.data *= 64 if "text_embedding.linear_2" in name else 1
            weight.data /= 64 if name.endswith(("attn2.to_k.weight", "attn2.to_v.weight")) else 1
        assert compute_relative_error(fit_tokens(backend, data, settings).physics.tokens, 64 * tokens) < 1e-4
