"""Parameter-free substitutes for Wan's VAE and for umT5."""

import zlib

import torch
from einops import rearrange
from torch import Tensor

BLOCK_SIZE = 4
TEXT_DIM = 4096


class BlockDctVae:
    """Encodes each 4x4 block of a frame as 16 DCT coefficients: 10 of luma and 6 of chroma."""

    def __init__(self) -> None:
        spatial_basis, color_basis = _build_dct_basis(BLOCK_SIZE), _build_dct_basis(3)
        terms = [
            (c, v, total - v) for total in range(4) for c in range(3 if total < 2 else 1) for v in range(total + 1)
        ]
        self.basis = torch.stack(
            [torch.einsum("p,q,c->pqc", spatial_basis[v], spatial_basis[u], color_basis[c]) for c, v, u in terms]
        )

    def encode(self, frames: Tensor) -> Tensor:
        blocks = rearrange(frames / 127.5 - 1, "... t (h p) (w q) c -> ... t h w p q c", p=BLOCK_SIZE, q=BLOCK_SIZE)
        return torch.einsum("...thwpqc,kpqc->...kthw", blocks, self.basis) / 2

    def encode_image_condition(self, image: Tensor, frame_count: int) -> Tensor:
        """Repeats the image's latent, with coordinates in its last 4 channels, which a small DiT learns slowly."""
        latents = self.encode(image.unsqueeze(-4)).repeat_interleave(frame_count, -3)
        t, y, x = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in latents.shape[-3:]), indexing="ij")
        latents[..., -4:, :, :, :] = 2 * torch.stack([t, (torch.pi * t).cos(), y, x])
        return latents

    def decode(self, latents: Tensor) -> Tensor:
        blocks = torch.einsum("...kthw,kpqc->...thpwqc", latents.cpu() * 2, self.basis)
        return ((blocks.flatten(-5, -4).flatten(-3, -2) + 1) * 127.5).round().clamp(0, 255).byte()


def embed_words(prompt: str) -> Tensor:
    """Returns a fixed pseudorandom vector for each word of `prompt`, [words, 4096]."""
    seeds = torch.tensor([zlib.crc32(word.encode()) % 100_003 for word in prompt.lower().split()[:512]])
    channels = torch.arange(1, TEXT_DIM + 1)
    return (seeds.long()[:, None] * channels**2 % 100_003 / 50_001.5 - 1).float()


def _build_dct_basis(size: int) -> Tensor:
    basis = (torch.pi * torch.arange(size)[:, None] * (torch.arange(size) + 0.5) / size).cos()
    return basis / basis.norm(dim=1, keepdim=True)
