"""Pretrains the miniature's DiT on simulated clips, as Wan was on captioned video. No reference clip is used."""

import json
from pathlib import Path

import torch
import torch.nn.functional as F
from diffusers import WanTransformer3DModel
from safetensors.torch import save
from torch import Tensor

from ..models.files import write_bytes_atomically
from ..models.progress import Progress, no_op_progress
from ..models.wan.backend import concatenate_image_latent
from ..models.wan.config import TEXT_LENGTH
from ..models.wan.diffusers.denoiser import Denoiser
from ..models.wan.diffusers.dit import convert_to_wan_key
from ..models.wan.flow_matching import shift_sigma
from . import simulator
from .encoders import BlockDctVae, embed_words

STEPS, BATCH_SIZE = 3000, 16
NUM_HEADS = 4


def embed_physics(scenes: simulator.BallScenes) -> Tensor:
    """Returns a text embedding that states the physics, [scenes, 1, 4096]. Only pretraining uses it."""
    base, *directions = embed_words("physics restitution gravity")
    values = ((scenes.restitution, simulator.RESTITUTION_RANGE), (scenes.gravity, simulator.GRAVITY_RANGE))
    scaled = torch.stack([2 * (value - low) / (high - low) - 1 for value, (low, high) in values], 1)
    return (base + scaled @ torch.stack(directions))[:, None]


def pretrain_dit(steps: int = STEPS, progress: Progress = no_op_progress) -> Denoiser:
    torch.manual_seed(0)
    transformer = WanTransformer3DModel(
        num_attention_heads=NUM_HEADS, attention_head_dim=128 // NUM_HEADS, in_channels=36, ffn_dim=384, num_layers=3
    )
    torch.nn.init.zeros_(transformer.proj_out.weight)
    matrices = [weight for weight in transformer.blocks.parameters() if weight.ndim == 2]
    other_parameters = [
        weight for weight in transformer.parameters() if all(weight is not matrix for matrix in matrices)
    ]
    denoiser = Denoiser(transformer)
    optimizers = [
        torch.optim.Muon(matrices, 3e-3, weight_decay=0.01, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(other_parameters, 2e-3, (0.9, 0.98), weight_decay=0.0, fused=True),
    ]
    schedulers = [
        torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 50, 1, 1.5 * (1 - step / steps)))
        for optimizer in optimizers
    ]
    vae, prompt, generator = BlockDctVae(), embed_words(simulator.PROMPT), torch.Generator().manual_seed(0)
    for step in range(steps):
        progress("Pretraining the DiT", step, steps)
        scenes = simulator.BallScenes.sample_random(BATCH_SIZE, generator)
        frames = scenes.render_drops()
        clean, image_latent = vae.encode(frames), vae.encode_image_condition(frames[:, 0], simulator.FRAME_COUNT)
        noise, level = torch.randn(clean.shape, generator=generator), torch.rand(BATCH_SIZE, generator=generator)
        sigma = shift_sigma(level, 5)
        noisy = torch.lerp(clean, noise, sigma.view(-1, 1, 1, 1, 1))
        # Most prompts state the physics, repeated up to four times. A zero embedding is padding.
        is_stated = torch.rand(BATCH_SIZE, 1, 1, generator=generator) < 0.85
        is_stated = is_stated & (torch.arange(4)[:, None] <= torch.randint(4, (BATCH_SIZE, 1, 1), generator=generator))
        text = torch.cat([prompt.expand(BATCH_SIZE, -1, -1), embed_physics(scenes) * is_stated], 1)
        # Padding dilutes attention to the words early in training, so its length is increased gradually.
        text_length = round(16 * (TEXT_LENGTH / 16) ** min(1, 3 * step / steps))
        loss = F.mse_loss(
            denoiser(concatenate_image_latent(noisy, image_latent), 1000 * sigma, text, text_length=text_length),
            noise - clean,
        )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(denoiser.parameters(), 1.0)
        for optimizer, scheduler in zip(optimizers, schedulers, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
    return denoiser


def save_dit(denoiser: Denoiser, path: Path) -> None:
    """Saves in the stock UNETLoader's format. Without the metadata, that loader would infer a single head."""
    tensors = denoiser.transformer.state_dict()
    tensors |= denoiser.text_embedding.state_dict(prefix="condition_embedder.text_embedder.")
    metadata = {"config": json.dumps({"transformer": {"num_heads": NUM_HEADS}})}
    write_bytes_atomically(
        path, save({convert_to_wan_key(name): tensor.half() for name, tensor in tensors.items()}, metadata)
    )
