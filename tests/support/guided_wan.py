"""MotionGuidance on small random Wan models, in the stock samplers."""

from types import SimpleNamespace

import comfy.samplers
import torch
from comfy.patcher_extension import WrappersMP
from comfy_extras.nodes_model_advanced import ModelSamplingSD3

import nodes as stock
from comfyui_viper.nodes.guidance import MotionGuidance
from support.mllms import make_seeded_noise
from support.oracle import make_conditioning
from support.wan import load_dit

TEXT, NEGATIVE, CFG = make_conditioning("text"), make_conditioning("negative"), 3.5
CELL_SIZE = 8


def load_experts(shift=5.0, kind="i2v"):
    return [ModelSamplingSD3().patch(load_dit(kind=kind, seed=name), shift)[0] for name in ("high", "low")]


def compute_sigmas(model, steps):
    return comfy.samplers.calculate_sigmas(model.get_model_object("model_sampling"), "simple", steps).tolist()


def make_guide(cell_count=20, side=6, channels=16, seed="guide"):
    """Latents as a VAE gives them, and 5 masks of `cell_count` cells that move in every frame, off the cell grid."""
    cells = (torch.arange(side * side) < cell_count).float()
    masks = torch.stack([cells.roll(3 * index).view(side, side) for index in range(5)])
    masks = masks.repeat_interleave(CELL_SIZE, 1).repeat_interleave(CELL_SIZE, 2).roll((1, 1), (1, 2))
    return make_seeded_noise(seed, 1, channels, 2, side, side), masks


def run_guidance_node(models, latents, masks, strength=1.0, **levels):
    """The node's two outputs, for one model or two experts. The VAE returns `latents`."""
    vae, guide = SimpleNamespace(encode=lambda _: latents), torch.zeros(*masks.shape, 3)
    return MotionGuidance.execute(models[0], vae, guide, masks, strength, *models[1:], **levels).result


def run_samplers(models, like, steps, *splits, text=TEXT, sampler="euler", latent=None, last_step=10000):
    """One KSamplerAdvanced for each range of steps between `splits`. Returns the latents in the model's space."""
    latent = latent or {"samples": torch.zeros_like(like)}
    for model, first, last in zip(models, (0, *splits), (*splits, last_step), strict=False):
        settings = 0, steps, CFG, sampler, "simple", text, NEGATIVE, latent, first, last, "enable"
        (latent,) = stock.KSamplerAdvanced().sample(model, "disable" if first else "enable", *settings)
    return models[0].model.process_latent_in(latent["samples"])


def record_model_calls(model, calls):
    """A clone of `model` that appends the sigma and the latents of each call of its DiT to `calls`."""

    def record_call(executor, latents, sigma, *args, **kwargs):
        calls.append((float(sigma[0]), latents[:1].clone()))
        return executor(latents, sigma, *args, **kwargs)

    model = model.clone()
    model.add_wrapper(WrappersMP.APPLY_MODEL, record_call)
    return model
