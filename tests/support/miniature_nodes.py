"""A custom node for the test server: the miniature's replacements for umT5 and the VAE."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import torch
from comfy.latent_formats import Wan21

ENCODERS = SimpleNamespace(**runpy.run_path(str(Path(__file__).resolve().parents[2] / "demo/encoders.py")))


class ClipVae:
    latent_channels, latent_dim = 16, 3

    def encode(self, pixels):
        """An image followed by gray frames is an image condition, as in WanImageToVideo."""
        vae, frames = ENCODERS.BlockDctVae(), (pixels * 255).round()
        is_image_condition = (pixels[1:] == 0.5).all()
        return Wan21().process_out(
            (vae.encode_image_condition(frames[0], len(frames)) if is_image_condition else vae.encode(frames))[None]
        )


class MiniatureParts:
    """Its first VAE is for WanImageToVideo, and its second for FitPhysics."""

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"prompt": ("STRING", {}), "image": ("IMAGE",)}}

    RETURN_TYPES = ("CONDITIONING", "VAE", "VAE")
    FUNCTION = "create_outputs"
    CATEGORY = "tests"

    def create_outputs(self, prompt, image):
        word_embeddings = ENCODERS.embed_words(prompt)
        text = torch.nn.functional.pad(word_embeddings, (0, 0, 0, 512 - len(word_embeddings)))[None]

        def encode(frames):
            return Wan21().process_out(
                ENCODERS.BlockDctVae().encode_image_condition((image * 255).round(), (len(frames) + 3) // 4)
            )

        return [[text, {}]], SimpleNamespace(encode=encode), ClipVae()


NODE_CLASS_MAPPINGS = {"MiniatureParts": MiniatureParts}
