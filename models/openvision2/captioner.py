"""Batched caption generation for any number of images."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from operator import length_hint
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import check_range
from ..progress import Progress, no_op_progress
from . import onednn
from .decoder import Decoder
from .detokenize import detokenize
from .vision import normalize_pixels, resize_and_crop_square

MAX_TOKENS = 128
"""The length of the training captions."""
MAX_BATCH_SIZE = 32
MAX_KV_CACHE_BYTES = 1 << 30
GPU_PATCHES_PER_PASS = 8192
"""The patches in one forward pass of the tower on a GPU. One image saturates a CPU."""


class Captioner(nn.Module):
    def __init__(self, tower: Any, decoder: Decoder, vocabulary: Sequence[str]) -> None:
        super().__init__()
        self.tower = tower
        self.decoder = decoder
        self.vocabulary = vocabulary
        self.image_size: int = tower.image_size[0]
        self.num_patches = len(tower.positional_embedding) - 1

    @property
    def dtype(self) -> torch.dtype:
        return self.decoder.ln_final.weight.dtype

    def prepare_for_device(self, device: torch.device, dtype: torch.dtype) -> "Captioner":
        """Casts the weights to `dtype`, and packs them if `device` is the CPU. The caller moves them to `device`."""
        self.to(dtype)
        if device == torch.device("cpu"):
            onednn.pack_weights(self)
        return self

    def compute_batch_size(self, max_tokens: int = MAX_TOKENS) -> int:
        return max(1, min(MAX_BATCH_SIZE, MAX_KV_CACHE_BYTES // self._compute_cache_bytes_per_image(max_tokens)))

    def estimate_working_memory(self, count: int, max_tokens: int = MAX_TOKENS) -> int:
        """Returns an upper bound on the GPU bytes, excluding weights, to caption `count` images."""
        batch_size = min(count, self.compute_batch_size(max_tokens))
        activations = min(batch_size * self.num_patches, GPU_PATCHES_PER_PASS) * 24 * self.decoder.config.vision_width
        return batch_size * self._compute_cache_bytes_per_image(max_tokens) + activations * self.dtype.itemsize

    def caption(
        self,
        images: Iterable[Tensor],
        max_tokens: int = MAX_TOKENS,
        progress: Progress = no_op_progress,
        count: int = 0,
    ) -> Iterator[str]:
        """Yields a caption for each uint8 [height, width, 3] image, in order.

        `count` is the total for `progress`, if `images` has no length.
        """
        for tokens in self.generate_token_ids(images, max_tokens, progress, count):
            yield detokenize(self.vocabulary[token] for token in tokens)

    def generate_token_ids(
        self,
        images: Iterable[Tensor],
        max_tokens: int = MAX_TOKENS,
        progress: Progress = no_op_progress,
        count: int = 0,
    ) -> Iterator[list[int]]:
        """Like `caption`, but yields each caption's token ids."""
        check_range("max_tokens", max_tokens, 1, MAX_TOKENS)
        count, done = count or length_hint(images), 0
        image_iterator = iter(images)
        # One buffer for every batch: separate crops would outlive the decoded images and fragment the heap.
        with torch.inference_mode(False):  # the caller may change mode between captions
            crops = torch.empty(
                self.compute_batch_size(max_tokens), self.image_size, self.image_size, 3, dtype=torch.uint8
            )

        def fill_batch() -> int:
            filled = 0
            for filled, image in enumerate(islice(image_iterator, len(crops)), 1):
                crops[filled - 1] = resize_and_crop_square(image, self.image_size)
            return filled

        def report_progress(batch_done: float) -> None:
            progress("Captioning", int(100 * (done + batch_done)), 100 * count)

        while filled := fill_batch():
            count = max(count, done + filled)
            sequences = self._generate(crops[:filled], max_tokens, report_progress)
            report_progress(filled)
            done += filled
            yield from sequences

    @torch.inference_mode()
    def prefill(self, crops: Tensor, max_tokens: int, on_layer: Callable[[int], None]) -> Tensor:
        """Returns a KV cache that is filled for `crops`, with `max_tokens` free positions.

        `on_layer` is called before each layer with the number of completed images.
        """
        cache = self.decoder.allocate_kv_cache(len(crops), self.num_patches + max_tokens)
        images_per_pass = 1 if cache.is_cpu else max(1, GPU_PATCHES_PER_PASS // self.num_patches)
        start_index = 0
        with ExitStack() as hooks:
            for block in (*self.tower.transformer.resblocks, *self.decoder.blocks):
                hooks.enter_context(block.register_forward_pre_hook(lambda *_: on_layer(start_index)))
            for start_index in range(0, len(crops), images_per_pass):
                pixels = normalize_pixels(crops[start_index : start_index + images_per_pass].to(cache.device))
                _, patches = self.tower(pixels.to(self.dtype))
                self.decoder.prefill(patches, cache[:, :, start_index : start_index + images_per_pass])
        return cache

    @torch.inference_mode()
    def _generate(self, crops: Tensor, max_tokens: int, report_progress: Callable[[float], None]) -> list[list[int]]:
        cache = self.prefill(crops, max_tokens, lambda prefilled: report_progress(prefilled / 2))
        return self.decoder.generate(
            cache, self.num_patches, lambda step: report_progress(len(crops) * (1 + step / max_tokens) / 2)
        )

    def _compute_cache_bytes_per_image(self, max_tokens: int) -> int:
        config = self.decoder.config
        return 2 * config.depth * (self.num_patches + max_tokens) * config.width * self.dtype.itemsize
