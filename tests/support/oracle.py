"""An exact oracle: raw embeddings appended to a prompt must equal the injection of their `text_embedding` output."""

import comfy.model_management
import comfy.sample
import torch

from comfyui_viper.models.physics.tokens import PhysicsTokens
from comfyui_viper.nodes.conditioning import PhysicsConditioning
from support.compare import compute_relative_error
from support.mllms import make_seeded_noise


def make_conditioning(name, length=40, **options):
    return [[make_seeded_noise(name, 1, length, 4096), options]]


def make_raw_embeddings(name="rows", count=8):
    return 3 * make_seeded_noise(name, 1, count, 4096)


def append_embeddings(conditioning, *embeddings):
    return [[torch.cat([text, *embeddings], 1), options] for text, options in conditioning]


@torch.inference_mode()
def project_to_physics(model, embeddings):
    """Returns `embeddings` as physics tokens, projected by the `text_embedding` of `model` with its LoRAs."""
    comfy.model_management.load_models_gpu([model])
    embeddings = embeddings.to(model.load_device, model.model.get_dtype_inference())
    return PhysicsTokens(
        model.model.diffusion_model.text_embedding(embeddings).float().cpu(), "oracle.safetensors", "none"
    )


def apply_physics(conditioning, physics, strength=1.0, start=0.0, end=1.0):
    return PhysicsConditioning.execute(conditioning, physics, strength, start, end).result[0]


@torch.inference_mode()
def run_sampler(model, positive, negative=None, cfg=3.5, steps=3, shape=(1, 2, 4, 4), **options):
    """Runs the stock sampler on a latent whose `shape` is (batch, frames, height, width)."""
    latent = torch.zeros(shape[0], model.model.latent_format.latent_channels, *shape[1:])
    negative = negative or make_conditioning("negative", positive[0][0].shape[1])
    noise = comfy.sample.prepare_noise(latent, 0)
    return comfy.sample.sample(
        model, noise, steps, cfg, "euler", "simple", positive, negative, latent, disable_pbar=True, **options
    )


def assert_same_latents(actual, expected, stock_result=None):
    assert compute_relative_error(actual, expected) < 1e-5
    if stock_result is not None:
        assert compute_relative_error(stock_result, expected) > 1e-3, "the embeddings must change the result"
