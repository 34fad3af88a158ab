"""Qwen3-VL: its chat format, vision tower and three-axis positions."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from ..pixel_budget import fit_size_to_pixel_budget
from ..sampled_frames import SampledFrames
from .base import MLLM, PromptSegment
from .tokenizer import PromptTokenizer

VISION_ROPE_THETA = 10_000.0


class Qwen3VL(MLLM):
    num_rope_axes = 3

    def __init__(self, name: str, tokenizer: PromptTokenizer, model: Any) -> None:
        visual = model.model.visual
        self.vision_config = model.config.vision_config
        self.pixels_per_token: int = self.vision_config.patch_size * self.vision_config.spatial_merge_size
        side = math.isqrt(self.vision_config.num_position_embeddings)
        self.position_table = rearrange(visual.pos_embed.weight.detach().float(), "(h w) c -> 1 c h w", h=side)
        super().__init__(
            name,
            tokenizer,
            model.model.language_model,
            model.lm_head,
            patches=_convert_to_linear(visual.patch_embed.proj),
            blocks=visual.blocks,
            merger=visual.merger,
            deepstack=visual.deepstack_merger_list,
        )
        names = ("im_start", "im_end", "vision_start", "vision_end", "video_pad", "image_pad", "endoftext")
        self.special_token_ids = {name: tokenizer.get_special_token_id(f"<|{name}|>") for name in names}
        self.placeholder_ids = torch.tensor([self.special_token_ids["video_pad"], self.special_token_ids["image_pad"]])
        self.stop_ids = {self.special_token_ids["im_end"], self.special_token_ids["endoftext"]}

    def compute_frame_size(self, height: int, width: int, max_pixels: int) -> tuple[int, int]:
        return fit_size_to_pixel_budget(
            height, width, self.pixels_per_token, max_pixels - max_pixels % self.pixels_per_token**2, shrink_first=False
        )

    def build_video_prompt(self, system_prompt: str, clip: SampledFrames) -> PromptSegment:
        count, step = len(clip.frames), self.vision_config.temporal_patch_size
        steps = torch.arange(math.ceil(count / step) * step).clamp(max=count - 1).view(-1, step)
        start, end = self.special_token_ids["im_start"], self.special_token_ids["im_end"]
        pieces: list[str | int] = [start, "system\n", system_prompt, end, "\n", start, "user\n"]
        for indices in steps.tolist():
            timestamp = (clip.times[indices[0]] + clip.times[indices[-1]]) / 2
            pieces += [f"<{timestamp:.1f} seconds>", *self._build_placeholder_ids("video_pad", clip.frames[0])]
        return self._build_segment(pieces, clip.frames[steps])

    def build_question_prompt(self, question: str, image: Tensor | None = None) -> PromptSegment:
        pieces: list[str | int] = [
            question,
            self.special_token_ids["im_end"],
            "\n",
            self.special_token_ids["im_start"],
            "assistant\n",
        ]
        if image is None:
            return self._build_segment(pieces)
        steps = image.expand(1, self.vision_config.temporal_patch_size, -1, -1, -1)
        return self._build_segment(
            ["\nThe still picture: ", *self._build_placeholder_ids("image_pad", image), "\n", *pieces], steps
        )

    def encode_vision(self, pixels: Tensor) -> list[Tensor]:
        size, merge, count = self.vision_config.patch_size, self.vision_config.spatial_merge_size, len(pixels)
        rows, columns = pixels.shape[2] // size, pixels.shape[3] // size

        def flatten_in_patch_order(grid: Tensor) -> Tensor:
            return repeat(grid, "c (h a) (w b) -> (n h w a b) c", n=count, a=merge, b=merge).to(self.device)

        patches = rearrange(pixels, "n t (h a p) (w b q) c -> (n h w a b) (c t p q)", a=merge, b=merge, p=size, q=size)
        position_embedding = F.interpolate(self.position_table, (rows, columns), mode="bilinear", align_corners=True)
        hidden = self.layers.patches(patches) + flatten_in_patch_order(position_embedding[0].to(self.dtype))

        frequency_count = self.vision_config.hidden_size // self.vision_config.num_heads // 4
        frequencies = VISION_ROPE_THETA ** (-torch.arange(frequency_count) / frequency_count)
        coordinates = torch.stack(torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij"))
        angles = flatten_in_patch_order((coordinates[:, None] * frequencies[:, None, None]).flatten(0, 1)).repeat(1, 2)
        rope, cu_seqlens = (angles.cos(), angles.sin()), torch.arange(count + 1, dtype=torch.int32) * rows * columns

        mergers = dict(zip(self.vision_config.deepstack_visual_indexes, self.layers.deepstack, strict=True))
        deepstack_embeddings = []
        for index, block in enumerate(self.layers.blocks):
            hidden = block(hidden, cu_seqlens=cu_seqlens, position_embeddings=rope)
            if index in mergers:
                deepstack_embeddings.append(mergers[index](hidden))
        return [self.layers.merger(hidden), *deepstack_embeddings]

    def compute_position_ids(self, segment: PromptSegment) -> Tensor:
        """Returns M-RoPE positions, [3, tokens].

        Text tokens increment all three axes. Each temporal step of a visual has positions (0, row, column), offset by
        the position that follows the preceding text.
        """
        spans, token_count, next_position = [], 0, 0
        vision_start_indices = iter(
            (segment.token_ids == self.special_token_ids["vision_start"]).nonzero()[:, 0].tolist()
        )
        for step in (step for visual in segment.visuals for step in visual):
            text_length, rows, columns = (
                next(vision_start_indices) + 1 - token_count,
                step.shape[1] // self.pixels_per_token,
                step.shape[2] // self.pixels_per_token,
            )
            grid = torch.cartesian_prod(torch.arange(1), torch.arange(rows), torch.arange(columns)).T
            spans += [next_position + torch.arange(text_length).expand(3, -1), next_position + text_length + grid]
            token_count += text_length + rows * columns
            next_position += text_length + max(rows, columns)
        return torch.cat([*spans, next_position + torch.arange(len(segment) - token_count).expand(3, -1)], 1)

    def _build_placeholder_ids(self, placeholder: str, frame: Tensor) -> list[int]:
        count = frame.shape[0] * frame.shape[1] // self.pixels_per_token**2
        return [
            self.special_token_ids["vision_start"],
            *[self.special_token_ids[placeholder]] * count,
            self.special_token_ids["vision_end"],
        ]


def _convert_to_linear(convolution: nn.Conv3d) -> nn.Linear:
    """Returns the equivalent linear layer. The kernel covers each patch exactly once, and a matmul is much faster."""
    linear = nn.Linear(convolution.weight[0].numel(), convolution.out_channels, device="meta")
    linear.load_state_dict({"weight": convolution.weight.flatten(1), "bias": convolution.bias}, assign=True)
    return linear.requires_grad_(False)
