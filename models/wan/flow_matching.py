"""The flow-matching loss, its noise and the sigma shift."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .backend import Backend
from .config import TEXT_LENGTH


@dataclass(frozen=True, eq=False)
class EncodedTarget:
    """A clip's latents and first-frame condition [channels, time, height, width], and its text [length, 4096]."""

    latents: Tensor
    image_latent: Tensor
    text: Tensor
    loss_weights: Tensor | None = None
    """The loss weight of each latent position, [height, width] with a mean of 1."""


@dataclass(frozen=True, eq=False)
class NoisedSample:
    """A target, with the sigma and the seed of the noise to add to it."""

    target: EncodedTarget
    sigma: float
    seed: int


def compute_losses(backend: Backend, samples: Sequence[NoisedSample], tokens: Tensor) -> Tensor:
    """Returns the mean squared velocity error of each of `samples`, given `tokens` [samples, queries, dim].

    Samples with the same latent shape, expert and padded text length share a forward pass.
    """
    batches = defaultdict(list)
    for index, sample in enumerate(samples):
        text_length = max(len(sample.target.text), TEXT_LENGTH)
        batches[sample.target.latents.shape, backend.wan_config.select_expert(sample.sigma), text_length].append(index)
    losses = tokens.new_zeros(len(samples))
    for indices in batches.values():
        batch = [samples[index] for index in indices]
        clean = torch.stack([sample.target.latents for sample in batch]).to(backend.device)
        image_latent = torch.stack([sample.target.image_latent for sample in batch]).to(backend.device)
        text = pad_sequence([sample.target.text for sample in batch], batch_first=True).to(backend.device)
        noise = torch.stack([generate_noise(clean.shape[1:], sample.seed) for sample in batch]).to(backend.device)
        sigma = torch.tensor([sample.sigma for sample in batch], dtype=torch.float64)
        noisy = torch.lerp(clean, noise, sigma.float().to(backend.device).view(-1, 1, 1, 1, 1))
        error = backend.predict_velocity(noisy, sigma, image_latent, text, tokens[indices]) - (noise - clean)
        first_noised_frame = 0 if backend.wan_config.concatenates_image_latent else 1
        squared_errors = error[:, :, first_noised_frame:].square()
        for index, sample, squared_error in zip(indices, batch, squared_errors, strict=True):
            if sample.target.loss_weights is not None:
                # Copied, because autograd cannot save a tensor that a node created in inference mode.
                squared_error = squared_error * sample.target.loss_weights.to(squared_error, copy=True)
            losses[index] = squared_error.mean()
    return losses


def shift_sigma[Level: (float, Tensor)](level: Level, shift: float) -> Level:
    """Maps a uniform `level` from 0 to 1 to a sigma. A `shift` above 1 favours high noise."""
    return shift * level / (1 + (shift - 1) * level)


def shift_sigma_above(min_sigma: float, level: float, shift: float) -> float:
    """Maps a uniform `level` from 0 to 1 to the part of `shift_sigma`'s distribution from `min_sigma` up."""
    min_level = shift_sigma(min_sigma, 1 / shift)
    return shift_sigma(min_level + (1 - min_level) * level, shift)


def generate_noise(shape: Sequence[int], seed: int) -> Tensor:
    """Returns Gaussian noise, generated on the CPU as in ComfyUI, so that `seed` gives the same on every device."""
    return torch.randn(tuple(shape), generator=torch.Generator().manual_seed(seed))
