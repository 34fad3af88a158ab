"""SmolVLM2: its chat format and vision tower."""

import math
from datetime import timedelta
from typing import Any

import torch
from num2words import num2words
from torch import Tensor

from ..sampled_frames import SampledFrames
from .base import MLLM, PromptSegment
from .tokenizer import PromptTokenizer


class SmolVLM(MLLM):
    def __init__(self, name: str, tokenizer: PromptTokenizer, model: Any) -> None:
        tower = model.model.vision_model
        self.vision_config = model.config.vision_config
        self.pixels_per_token: int = self.vision_config.patch_size * model.config.scale_factor
        side = self.vision_config.image_size // self.vision_config.patch_size
        self.position_table = tower.embeddings.position_embedding.weight.detach().unflatten(0, (side, side))
        super().__init__(
            name,
            tokenizer,
            model.model.text_model,
            model.lm_head,
            patches=tower.embeddings.patch_embedding,
            encoder=tower.encoder,
            vision_norm=tower.post_layernorm,
            connector=model.model.connector,
        )
        names = ("|im_start|", "end_of_utterance", "fake_token_around_image", "global-img", "image")
        self.special_token_ids = {name: tokenizer.get_special_token_id(f"<{name}>") for name in names}
        self.placeholder_ids = torch.tensor([self.special_token_ids["image"]])
        self.stop_ids = {self.special_token_ids["end_of_utterance"]}

    def compute_frame_size(self, height: int, width: int, max_pixels: int) -> tuple[int, int]:
        """Returns a square for any aspect ratio, as in SmolVLM2's training."""
        side = (
            max(1, min(math.isqrt(max_pixels), self.vision_config.image_size) // self.pixels_per_token)
            * self.pixels_per_token
        )
        return side, side

    def build_video_prompt(self, system_prompt: str, clip: SampledFrames) -> PromptSegment:
        count, duration = num2words(len(clip.frames)), timedelta(seconds=int(clip.times[-1]))
        pieces: list[str | int] = [
            self.special_token_ids["|im_start|"],
            "System: ",
            system_prompt,
            self.special_token_ids["end_of_utterance"],
        ]
        pieces.append(
            f"\nUser: You are provided the following series of {count} frames from a {duration} [H:MM:SS] video.\n"
        )
        for time in clip.times:
            pieces += [
                f"\nFrame from {int(time // 60):02}:{int(time % 60):02}:",
                *self._build_placeholder_ids(clip.frames[0]),
            ]
        return self._build_segment(pieces, clip.frames[:, None])

    def build_question_prompt(self, question: str, image: Tensor | None = None) -> PromptSegment:
        pieces: list[str | int] = ["\n\n", question, self.special_token_ids["end_of_utterance"], "\nAssistant:"]
        if image is None:
            return self._build_segment(pieces)
        return self._build_segment(
            ["\n\nThe still picture:", *self._build_placeholder_ids(image), *pieces], image[None, None]
        )

    def encode_vision(self, pixels: Tensor) -> list[Tensor]:
        hidden = self.layers.patches(pixels[:, 0].permute(0, 3, 1, 2))
        # Integer arithmetic, because transformers 4.57 rounds these indices one lower than in the model's training.
        position_indices = torch.arange(hidden.shape[2]) * len(self.position_table) // hidden.shape[2]
        hidden = (
            hidden.permute(0, 2, 3, 1) + self.position_table[position_indices][:, position_indices].to(hidden)
        ).flatten(1, 2)
        hidden = self.layers.vision_norm(self.layers.encoder(inputs_embeds=hidden).last_hidden_state)
        return [self.layers.connector(hidden).flatten(0, 1)]

    def _build_placeholder_ids(self, frame: Tensor) -> list[int]:
        boundary_id, count = (
            self.special_token_ids["fake_token_around_image"],
            (len(frame) // self.pixels_per_token) ** 2,
        )
        return [
            boundary_id,
            self.special_token_ids["global-img"],
            *[self.special_token_ids["image"]] * count,
            boundary_id,
        ]
