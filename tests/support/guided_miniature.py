"""The miniature in ComfyUI's stock samplers, guided by exact renderings of random scenes."""

import comfy.sample
import comfy.sd
import torch
import torch.nn.functional as F
from comfy_extras.nodes_model_advanced import ModelSamplingSD3

from comfyui_viper.demo import GUIDANCE_SETTINGS, WEIGHTS_DIRECTORY, simulator
from comfyui_viper.demo.encoders import BlockDctVae, embed_words
from comfyui_viper.models.motion.frame_grid import FrameGrid
from comfyui_viper.models.motion.guidance import TimeToMoveGuidance
from comfyui_viper.nodes.host.guidance import apply_guidance

MAX_RESTITUTION_ERROR, MAX_GRAVITY_ERROR = 0.05, 0.1
"""The mean absolute and relative errors up to which a sampler counts as following the guide."""
TEXT_LENGTH, BALL_BRIGHTNESS = 512, 140


class CachedTextEmbedding(torch.nn.Module):
    """Projects the one prompt once, which otherwise takes a third of each model call."""

    def __init__(self, projection):
        super().__init__()
        self.projection, self.output = projection, None

    def forward(self, text):
        if self.output is None:
            self.output = self.projection(text[:1])
        return self.output.expand(len(text), -1, -1)


class GuidedMiniature:
    def __init__(self, scene_count):
        self.model = comfy.sd.load_diffusion_model(str(WEIGHTS_DIRECTORY / "dit.safetensors"))
        dit = self.model.model.diffusion_model
        dit.text_embedding = CachedTextEmbedding(dit.text_embedding)
        self.scenes = simulator.BallScenes.sample_random(scene_count, torch.Generator().manual_seed(0))
        self.vae, frames, words = BlockDctVae(), self.scenes.render_drops(), embed_words(simulator.PROMPT)
        masks = (frames.amax(-1) > BALL_BRIGHTNESS).float()
        self.guidance = TimeToMoveGuidance.from_masks(
            self.vae.encode(frames), masks, FrameGrid("miniature", 1), GUIDANCE_SETTINGS
        )
        image_latents = self.vae.encode_image_condition(frames[:, 0], simulator.FRAME_COUNT)
        is_generated = torch.ones_like(image_latents[:1, :1]).index_fill(2, torch.tensor(0), 0)
        options = {"concat_latent_image": self.model.model.process_latent_out(image_latents)}
        self.text = [[F.pad(words, (0, 0, 0, TEXT_LENGTH - len(words)))[None], options | {"concat_mask": is_generated}]]

    def measure_errors(self, sampler, scheduler, steps, shift=5.0, is_guided=True):
        """The mean absolute error in restitution, and the mean relative error in gravity."""
        (model,) = ModelSamplingSD3().patch(self.model, shift)
        model = apply_guidance(model, self.guidance, has_next_model=False) if is_guided else model
        empty = torch.zeros_like(self.guidance.latents)
        noise, text = comfy.sample.prepare_noise(empty, 0), self.text
        output = comfy.sample.sample(
            model, noise, steps, 1.0, sampler, scheduler, text, text, empty, disable_pbar=True, seed=0
        )
        videos = self.vae.decode(self.model.model.process_latent_in(output))
        restitution, gravity = torch.tensor([simulator.estimate_physics(video) for video in videos]).T
        errors = restitution - self.scenes.restitution, gravity / self.scenes.gravity - 1
        return tuple(float(error.abs().mean()) for error in errors)
