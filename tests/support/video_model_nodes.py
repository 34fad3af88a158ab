"""Custom nodes for a test server that runs `video_models`: a guide, and stand-ins for text encoders and audio VAEs."""

import sys
import zlib
from pathlib import Path
from types import SimpleNamespace

import comfy.ldm.minimax.vae
import comfy.sd
import torch

sys.path.append(str(Path(__file__).resolve().parents[1]))

from support.guides import render_moving_square
from support.video_models import TEXT_DIM, SmallH3VideoVAE


class SeededClip:
    def tokenize(self, text, **_options):
        return zlib.crc32(text.encode())

    def encode_from_tokens_scheduled(self, seed):
        return [[torch.randn(1, 8, TEXT_DIM, generator=torch.Generator().manual_seed(seed)), {}]]


class MovingSquare:
    RETURN_TYPES, FUNCTION, CATEGORY = ("IMAGE", "MASK"), "render_guide", "tests"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"length": ("INT", {}), "size": ("INT", {})}}

    def render_guide(self, length, size):
        return render_moving_square(length, size)


class SilentAudioVAE:
    """Has the latent shape of LTX-2's audio VAE, and decodes any latent to a second of silence."""

    RETURN_TYPES, FUNCTION, CATEGORY = ("VAE",), "create_vae", "tests"

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {}}

    def create_vae(self):
        model = SimpleNamespace(
            latent_frequency_bins=16, output_sample_rate=44100, num_of_latents_from_frames=lambda count, _: count
        )
        return (SimpleNamespace(latent_channels=8, first_stage_model=model, decode=lambda _: torch.zeros(1, 44100, 2)),)


NODE_CLASS_MAPPINGS = {"MovingSquare": MovingSquare, "SilentAudioVAE": SilentAudioVAE}
comfy.sd.load_clip = lambda *args, **options: SeededClip()
comfy.ldm.minimax.vae.MiniMaxH3VideoVAE = SmallH3VideoVAE
