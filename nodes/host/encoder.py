"""The VIPER_ENCODER value: an MLLM under ComfyUI's model management, with an optional adapter."""

import weakref
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import comfy.model_management as mm
import torch
from comfy.cli_args import args
from torch import nn

from ...models.errors import ViperError
from ...models.files import compute_file_fingerprint
from ...models.mllm import MLLM, load_mllm
from ...models.mllm.single_file import ScaledLinear, SingleFileCheckpoint
from ...models.motion.motion import Motion
from ...models.motion.tracking.activity import sample_active_segment
from ...models.physics import prompts
from ...models.physics.adapter import Adapter
from ...models.physics.describe import Describer
from ...models.physics.encode import NO_ADAPTER_MESSAGE, encode_physics
from ...models.physics.tokens import PhysicsTokens
from ...models.progress import Progress
from ...models.sampled_frames import SampledFrames
from ...models.video.reader import TimeSpan
from .casting import convert_to_casting_layers, quantize_to_fp8, update_cast_flags
from .model_directories import list_adapters
from .offload import ManagedModel, select_device_dtype
from .progress import create_node_progress
from .video_input import create_video_reader

PLACEMENTS = ("auto", "gpu", "stream", "cpu")
WEIGHT_DTYPES = ("default", "fp8_e4m3fn")


@dataclass
class CachedPrefix:
    """The prefill of the most recently described clip, which a new target, prompt or seed reuses."""

    video: weakref.ref[Any]
    sampling_key: tuple[int, int, TimeSpan | None]
    """The frame count, the maximum pixels per frame and the measured motion's time span."""
    describer: Describer


class Encoder:
    def __init__(
        self,
        directory: Path,
        adapter: Path | None,
        placement: str = "auto",
        weight_dtype: str = "default",
        checkpoint: SingleFileCheckpoint | None = None,
    ):
        device = torch.device("cpu") if placement == "cpu" else mm.get_torch_device()
        use_fp8 = weight_dtype != "default"
        self.fp8_remedy = "Set the loader's weight_dtype to default" if use_fp8 else ""
        """The advice in error messages if any weights are fp8, and otherwise empty."""
        if checkpoint and checkpoint.is_fp8:
            self.fp8_remedy = f"In the loader, choose {checkpoint.model} for mllm, with the default weight_dtype"
        if self.fp8_remedy and mm.is_device_mps(device):
            raise ViperError(f"Apple's GPUs have no fp8. {self.fp8_remedy}.")
        self.adapter = adapter
        self.placement = placement
        variant = use_fp8, checkpoint and compute_file_fingerprint(checkpoint.path)
        self.managed = ManagedModel.get_or_create(
            "mllm", directory, partial(_load_castable_mllm, directory, device, use_fp8, checkpoint), device, variant
        )
        self.managed.output_count += 1
        weakref.finalize(self, self.managed.remove_output, "LoadVIPEREncoder").atexit = False

    def _comfy_cache_tensors(self) -> list[torch.Tensor]:
        """Lists the tensors that evicting this output frees. ComfyUI's RAM-pressure cache counts the CPU ones."""
        tensors, cached = self.managed.list_weights(), self.managed.prefix_cache
        if tensors:
            tensors.append(self.managed.model.embedding)
        if cached and cached.describer.prefix:
            tensors.append(cached.describer.prefix.cache)
        return tensors

    def encode(self, video: Any) -> tuple[PhysicsTokens, SampledFrames]:
        if self.adapter is None:
            message = "No adapter is chosen. Choose one in Load VIPER Encoder, with the MLLM that it was trained with."
            raise ViperError(message if list_adapters() else NO_ADAPTER_MESSAGE)
        if self.fp8_remedy:
            raise ViperError(
                f"fp8 shifts physics tokens too far to use them. {self.fp8_remedy}: encoding streams the weights, "
                "and needs little VRAM."
            )
        adapter, mllm, progress = Adapter.load(self.adapter), self.managed.model, create_node_progress()
        read_clip = partial(sample_active_segment, create_video_reader(video), progress=progress)
        reserve_memory = partial(self._load_to_device, reuses_weights=False)
        return encode_physics(
            mllm, adapter, self.adapter.name, read_clip, progress=progress, reserve_memory=reserve_memory
        )

    def describe(
        self,
        video: Any,
        target_image: torch.Tensor | None = None,
        prompt: str = "",
        *,
        frame_count: int = prompts.DEFAULT_FRAME_COUNT,
        max_pixels: int = prompts.DEFAULT_MAX_PIXELS,
        max_tokens: int = prompts.DEFAULT_DESCRIPTION_TOKENS,
        temperature: float = 0.0,
        seed: int = 0,
        motion: Motion | None = None,
        instruction: str = "",
    ) -> tuple[str, SampledFrames]:
        """Returns the description of `video`, and the frames that the MLLM read."""
        progress, span = create_node_progress(), (motion.start, motion.end) if motion else None
        describer = self._get_describer(video, frame_count, max_pixels, span, progress)
        text = describer.describe(
            target_image,
            prompt,
            max_tokens=max_tokens,
            temperature=temperature,
            seed=seed,
            progress=progress,
            reserve_memory=partial(self._load_to_device, reuses_weights=True),
            facts=motion.format_facts() if motion else "",
            instruction=instruction,
        )
        return text, describer.clip

    def _get_describer(
        self, video: Any, frame_count: int, max_pixels: int, span: TimeSpan | None, progress: Progress
    ) -> Describer:
        mllm, sampling_key = self.managed.model, (frame_count, max_pixels, span)
        cached: CachedPrefix | None = self.managed.prefix_cache
        if not cached or cached.video() is not video or cached.sampling_key != sampling_key:
            cached = self.managed.prefix_cache = None  # frees the old KV cache before the new one is allocated
            read_clip = partial(sample_active_segment, create_video_reader(video), progress=progress, known_span=span)
            describer = Describer(mllm, read_clip, frame_count, max_pixels)
            cached = self.managed.prefix_cache = CachedPrefix(weakref.ref(video), sampling_key, describer)
        return cached.describer

    def _load_to_device(self, working_memory: int, reuses_weights: bool) -> None:
        """A single pass transfers the weights once even when streamed, so only generation justifies an eviction."""
        if self.placement == "stream" or (
            self.placement == "auto" and not reuses_weights and not self.managed.fits_in_free_memory(working_memory)
        ):
            self.managed.prepare_streaming(working_memory)
        else:
            self.managed.load_to_device(working_memory)
        mllm = self.managed.model
        update_cast_flags(mllm.layers, mllm.device, mllm.dtype)


def _load_castable_mllm(
    directory: Path, device: torch.device, use_fp8: bool, checkpoint: SingleFileCheckpoint | None = None
) -> tuple[MLLM, nn.Module]:
    mllm = load_mllm(directory, weights=checkpoint)
    mllm.device, mllm.dtype = device, select_device_dtype(device, mllm.dtype)
    mllm.allow_cuda_graph = not args.disable_cuda_graphs
    quantize_to_fp8(mllm.layers.text, mllm.dtype, nn.Linear if use_fp8 else ScaledLinear)
    convert_to_casting_layers(mllm.layers)
    return mllm, mllm.layers
