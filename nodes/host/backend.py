"""ComfyUI's MODEL as the training loop's backend."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import comfy.model_management as mm
import torch
import torch.nn.functional as F
from comfy.ldm.modules.attention import attention_pytorch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ...models.devices import select_compute_dtype
from ...models.wan.backend import prepare_dit_inputs
from ...models.wan.config import TEXT_LENGTH, WanConfig
from .gradients import CloneInferenceWeightsMode, add_weight_cloning, enable_input_gradients
from .injection import ATTENTION_OVERRIDE_KEY

HIDDEN_ACTIVATION_COUNT, FFN_ACTIVATION_COUNT = 30, 4
"""A block's peak activations per video token during the backward pass, in multiples of `dim` and of `ffn_dim`."""


@dataclass
class ComfyBackend:
    dit: Any
    wan_config: WanConfig
    device: torch.device
    dtype: torch.dtype
    checkpointed_block_count: int
    """The number of leading blocks that save only their input and are recomputed in the backward pass."""

    def predict_velocity(
        self, noisy: Tensor, sigma: Tensor, image_latent: Tensor, text: Tensor, tokens: Tensor | None
    ) -> Tensor:
        latents, timestep = prepare_dit_inputs(self.wan_config, noisy, sigma, image_latent)
        text = F.pad(text.to(self.dtype), (0, 0, 0, max(0, TEXT_LENGTH - text.shape[1])))
        block_patches = {
            ("double_block", index): partial(self._run_block, index, tokens) for index in range(len(self.dit.blocks))
        }
        options = {"patches_replace": {"dit": block_patches}, ATTENTION_OVERRIDE_KEY: _run_pytorch_attention}
        with CloneInferenceWeightsMode():
            velocity: Tensor = self.dit(latents.to(self.dtype), timestep, text, transformer_options=options)
        return velocity.float()

    def project_text(self, text: Tensor) -> Tensor:
        projected: Tensor = self.dit.text_embedding(text.to(self.device, self.dtype))
        return projected.float()

    def _run_block(self, index: int, tokens: Tensor | None, inputs: dict[str, Any], _: object) -> dict[str, Any]:
        """Runs block `index` with `tokens` appended to its context.

        ComfyUI's `original_block` closes over the loop variable, so recomputing through it would run the last block.
        """

        def run_forward(x: Tensor, tokens: Tensor | None) -> Any:
            context = inputs["txt"] if tokens is None else torch.cat([inputs["txt"], tokens.to(self.dtype)], 1)
            with CloneInferenceWeightsMode():
                return self.dit.blocks[index](
                    x,
                    context=context,
                    e=inputs["vec"],
                    freqs=inputs["pe"],
                    transformer_options=inputs["transformer_options"],
                )

        x = inputs["img"]
        if index < self.checkpointed_block_count and torch.is_grad_enabled():
            return {"img": checkpoint(run_forward, x, tokens, use_reentrant=False, preserve_rng_state=False)}
        return {"img": run_forward(x, tokens)}


@contextmanager
def load_comfy_backend(model: Any, wan_config: WanConfig, video_token_count: int) -> Iterator[ComfyBackend]:
    """Loads `model` with its LoRAs, and reserves memory for the gradients of `video_token_count` video tokens.

    Other packs' patches are dropped, because caches and fast attention kernels have no gradients, or wrong ones.
    """
    patcher = model.clone()
    patcher.object_patches = {
        name: value for name, value in patcher.object_patches.items() if not name.startswith("diffusion_model")
    }
    add_weight_cloning(patcher)
    device = patcher.load_device
    dtype = select_compute_dtype(device, _get_sampling_dtype(patcher))  # never float16: the gradients would underflow
    block_bytes, step_bytes = estimate_working_memory(patcher.model.diffusion_model, video_token_count, dtype)
    try:
        mm.load_models_gpu([patcher], memory_required=step_bytes)
        dit, offloaded_bytes = patcher.model.diffusion_model, patcher.model_size() - patcher.loaded_size()
        spare_bytes = mm.get_free_memory(device) - offloaded_bytes - step_bytes
        checkpointed_block_count = len(dit.blocks) - max(0, int(spare_bytes / 2 / block_bytes))
        with mm.cuda_device_context(device), enable_input_gradients(dit):
            yield ComfyBackend(dit, wan_config, device, dtype, checkpointed_block_count)
    finally:
        # Under dynamic VRAM, LoRAs stay merged into the weights in the most recent compute dtype.
        mm.unload_model_and_clones(patcher)


def estimate_working_memory(dit: Any, video_token_count: int, dtype: torch.dtype) -> tuple[int, int]:
    """Returns the bytes that one block saves for its backward pass, and those of a fully checkpointed step."""
    weight_count = 8 * dit.dim**2 + 2 * dit.dim * dit.ffn_dim
    activations_per_token = HIDDEN_ACTIVATION_COUNT * dit.dim + FFN_ACTIVATION_COUNT * dit.ffn_dim
    block_bytes = dtype.itemsize * (weight_count + video_token_count * activations_per_token)
    return block_bytes, block_bytes + dtype.itemsize * len(dit.blocks) * video_token_count * dit.dim


def _get_sampling_dtype(patcher: Any) -> torch.dtype:
    dtype: torch.dtype = patcher.get_model_object("manual_cast_dtype") or patcher.model.get_dtype()
    return dtype


def _run_pytorch_attention(_: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Any:
    """Replaces whichever attention backend ComfyUI was started with, which may not be differentiable."""
    return attention_pytorch(*args, **kwargs)
