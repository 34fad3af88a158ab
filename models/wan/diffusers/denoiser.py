"""One Wan DiT, with physics tokens appended to its projected text as PhysicsConditioning appends them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import TEXT_LENGTH


class Denoiser(nn.Module):
    """Wraps a diffusers WanTransformer3DModel, and moves its text projection out so that tokens can follow it."""

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.text_embedding = transformer.condition_embedder.text_embedder
        transformer.condition_embedder.text_embedder = nn.Identity()
        self.transformer = transformer
        self.appended_token_count = 0
        """The number of physics tokens at the end of the context, in the current forward pass."""

    def project_text(self, text: Tensor) -> Tensor:
        embeddings: Tensor = self.text_embedding(text.to(self.transformer.patch_embedding.weight.dtype))
        return embeddings

    def set_token_strength(self, strength: float) -> None:
        """Hooks each cross-attention to interpolate its output from no tokens (`strength` 0) to all (1)."""

        def blend_attention(attention: nn.Module, args: tuple[Any, ...], output: Tensor) -> Tensor:
            latents, context, *rest = args
            if not self.appended_token_count:
                return output
            return torch.lerp(
                attention.forward(latents, context[:, : -self.appended_token_count], *rest), output, strength
            )

        for block in self.transformer.blocks:
            block.attn2.register_forward_hook(blend_attention)

    def forward(
        self,
        latents: Tensor,
        timestep: Tensor,
        text: Tensor,
        tokens: Tensor | None = None,
        text_length: int = TEXT_LENGTH,
    ) -> Tensor:
        """Predicts the velocity in float32. `text` [batch, length, 4096] acts as if zero-padded to `text_length`."""
        dtype = self.transformer.patch_embedding.weight.dtype
        self.appended_token_count = 0 if tokens is None else tokens.shape[1]
        context = self.project_text(F.pad(text, (0, 0, 0, int(text.shape[1] < text_length))))
        padding = context[:, -1:].expand(-1, max(0, text_length - context.shape[1]), -1)  # all equal, so projected once
        context = torch.cat([context, padding, *(() if tokens is None else [tokens.to(context)])], 1)
        velocity: Tensor = self.transformer(latents.to(dtype), timestep, context, return_dict=False)[0]
        return velocity.float()
