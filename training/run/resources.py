"""Estimates a run's memory, disk space and FLOPs from its models' shapes.

`benchmarks/training_full_size.py` compares the estimates with the real code.
"""

import math
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch

from ...models.devices import resolve_precision
from ...models.mllm import MLLM
from ...models.wan.config import TEXT_LENGTH
from ...models.wan.diffusers.loader import WanLoader
from ..config import AdaptConfig, AlignConfig, Config
from ..data.dataset import Example
from ..data.loader import VALIDATION_NOISE_LEVELS, build_epoch, select_usable_examples
from ..data.windows import TrainingWindow

GIB = 2**30
RESERVED_VRAM_BYTES = 2 * GIB
"""For the CUDA context, kernel workspaces and allocator fragmentation."""
PROCESS_RAM_BYTES = 4e9
"""For Python, PyTorch and the GPU's libraries."""
BYTES_PER_TRAINED_PARAMETER = 16
"""A weight, its gradient and Adam's two moments."""
TYPICAL_PROMPT_TOKENS = 64
PATCHES_PER_TOKEN = 4


@dataclass
class ResourceEstimator:
    config: Config
    wan: WanLoader
    mllm: MLLM
    """It may be on the meta device."""
    windows: Mapping[Path, TrainingWindow]
    reference_tokens: Mapping[Path, int]
    training: list[Example]
    validation: list[Example]
    global_batch_size: int

    def __post_init__(self) -> None:
        self.dit, self.wan_config = self.wan.dits[0], self.wan.wan_config
        self.mllm_itemsize = resolve_precision(self.config.adapter.precision, self.wan.device, torch.bfloat16).itemsize
        sizes = {name: sum(map(torch.numel, module.parameters())) for name, module in self.mllm.layers.items()}
        self.mllm_parameter_count = sum(sizes.values()) - sizes["head"]
        self.mllm_text_parameter_count = sizes["text"]

    def count_dit_tokens(self, clip: Path) -> int:
        window = self.windows[clip]
        return self._count_tokens(len(window.frame_indices), window.size)

    def estimate_dit_flops(self, tokens: int, backward: bool = True) -> float:
        """For one sample of `tokens`. The weights are frozen, so a matmul's backward costs as much as its forward."""
        dim, context_length = self.dit.dim, TEXT_LENGTH + self.config.adapter.queries
        matrices = 2 * dim * (tokens * (6 * dim + 2 * self.dit.ffn_dim) + context_length * 2 * dim)
        attention = 4 * dim * tokens * (tokens + context_length)
        forwards = 1 + (backward and self.config.model.gradient_checkpointing)
        return self.dit.num_layers * ((forwards + backward) * matrices + (forwards + 2.5 * backward) * attention)

    def estimate_prefill_flops(self, tokens: int) -> float:
        """For the MLLM's prefill of a reference of `tokens`, on a cache miss."""
        vision_parameters = self.mllm_parameter_count - self.mllm_text_parameter_count
        parameters = self.mllm_text_parameter_count + PATCHES_PER_TOKEN * vision_parameters
        return 2 * (parameters + self._compute_attention_size(tokens)) * tokens

    def estimate_query_flops(self, tokens: int) -> float:
        """For the queries' forward and backward pass over a cached reference of `tokens` and over the anchor."""
        per_query = 4 * self.mllm_text_parameter_count + 14 * self._compute_attention_size(tokens)
        return 2 * self.config.adapter.queries * per_query

    def estimate_item_flops(self, example: Example) -> float:
        """For one training item of `example`, with its reference cached."""
        dit = self.config.train.draws * self.estimate_dit_flops(self.count_dit_tokens(example.video))
        return dit + self.estimate_query_flops(self.reference_tokens[example.video])

    def estimate_total_flops(self) -> float:
        """For the whole run, including prefills."""
        return self.estimate_cached_flops() + sum(map(self._estimate_stage_prefill_flops, self.config.stages))

    def estimate_cached_flops(self, first_stage: str = "", completed_steps: int = 0) -> float:
        """For the steps and evaluations after `completed_steps` of `first_stage` (default: all), without prefills."""
        train, stages, total = self.config.train, list(self.config.stages), 0.0
        for stage in stages[stages.index(first_stage or stages[0]) :]:
            steps = self.config.stages[stage].steps - completed_steps * (stage == first_stage)
            items = build_epoch(select_usable_examples(self.training, stage), self.config.data.repeats)
            total += steps * self.global_batch_size * fmean(map(self.estimate_item_flops, items))
            total += math.ceil(steps / train.evaluate_every) * self._estimate_evaluation_flops(stage)
        return total

    def estimate_activation_bytes(self, tokens: int) -> int:
        """For each block's input, and the tensors that one block with a LoRA saves for its backward pass."""
        dit, itemsize = self.dit, self.wan.dtype.itemsize
        block = itemsize * (12 * dit.dim + 4 * dit.ffn_dim) + 4 * 7 * dit.dim
        timesteps = (
            0 if self.wan_config.concatenates_image_latent else 38 * dit.dim
        )  # one timestep embedding for each token
        saved_blocks = 1 if self.config.model.gradient_checkpointing else dit.num_layers
        saved_bytes = itemsize * dit.dim * dit.num_layers + block * saved_blocks
        return tokens * (saved_bytes + timesteps) + itemsize * dit.dim * dit.ffn_dim

    def estimate_device_bytes(self) -> dict[str, float]:
        config, train, model = self.mllm.config, self.config.train, self.config.model
        experts, queries = len(self.config.experts), (train.batch_size + 1) * self.config.adapter.queries
        non_block_parameters = sum(
            math.prod(shape)
            for name, shape in self.dit.reader.shapes.items()
            if not (name.startswith("blocks.") and len(shape) == 2)
        )
        dit = sum(self._compute_block_bytes()[model.offload_blocks :]) + non_block_parameters * self.wan.dtype.itemsize
        per_query = config.num_hidden_layers * (4 * config.intermediate_size + 10 * config.hidden_size)
        mllm = self.mllm_itemsize * (self.mllm_parameter_count + queries * per_query)
        max_tokens = max(self.count_dit_tokens(example.video) for example in self.training)
        return {
            "DiT": experts * dit,
            "activations": self.estimate_activation_bytes(train.batch_size * train.draws * max_tokens),
            "MLLM": mllm + self._estimate_prefix_bytes(),
            "trained": BYTES_PER_TRAINED_PARAMETER * (self._count_adapter_parameters() + self._count_lora_parameters()),
        }

    def estimate_host_bytes(self) -> float:
        """RAM for each process. It includes the MLLM, which is offloaded while an untrained expert samples."""
        adapter, experts = self.config.adapter, len(self.config.experts)
        offloaded_mllm_parameters = self.mllm_parameter_count if len(self.wan.dits) > experts else 0
        prefixes = min(adapter.cache_gb * 1e9, len(self.reference_tokens) * self._estimate_prefix_bytes())
        mllm = self.mllm_itemsize * (self.mllm.embedding.numel() + offloaded_mllm_parameters)
        offloaded = experts * sum(self._compute_block_bytes()[: self.config.model.offload_blocks])
        batch_prefixes = (self.config.train.batch_size + 1) * self._estimate_prefix_bytes()
        return PROCESS_RAM_BYTES + offloaded + mllm + prefixes + batch_prefixes

    def estimate_disk_bytes(self) -> float:
        """For the cache, the results, the best results, and two checkpoints during an atomic replacement."""
        wan_config, examples = self.wan_config, self.training + self.validation
        values = 4 * wan_config.latent_channels * sum(self.count_dit_tokens(example.video) for example in examples)
        texts = len({example.prompt or example for example in examples}) * TYPICAL_PROMPT_TOKENS * self.dit.text_dim
        weights = (len(self.config.stages) + 7) * self._count_adapter_parameters() + 8 * self._count_lora_parameters()
        return 4 * (values * (1 + wan_config.concatenates_image_latent) + weights) + texts * self.wan.dtype.itemsize

    def format_summary(self) -> str:
        vram = self.estimate_device_bytes() | {"reserve": RESERVED_VRAM_BYTES}
        breakdown = ", ".join(f"{name} {size / GIB:.1f}" for name, size in vram.items())
        return (
            f"Estimated for {self.wan.device}:\n"
            f"  VRAM  {sum(vram.values()) / GIB:.1f} GiB ({breakdown})\n"
            f"  RAM   {self.estimate_host_bytes() / 1e9:.1f} GB for each process\n"
            f"  Disk  {self.estimate_disk_bytes() / 1e9:.1f} GB, besides the models\n"
            f"  Work  {format_flops(self.estimate_total_flops())}"
        )

    def find_shortages(self, started: bool) -> Iterator[str]:
        """Yields a warning if VRAM is short, and one if disk space is short for a run that has not `started`."""
        device, output = self.wan.device, self.config.output
        required_vram = sum(self.estimate_device_bytes().values()) + RESERVED_VRAM_BYTES
        if device.type == "cuda" and required_vram > (total_vram := torch.cuda.mem_get_info(device)[1]):
            yield (
                f"The GPU has {total_vram / GIB:.1f} GiB, so a step may not fit. Raise model.offload_blocks, or lower "
                "data.frames, data.max_pixels or adapt.rank."
            )
        if not started and self.estimate_disk_bytes() > (free_bytes := shutil.disk_usage(output).free):
            yield f"{output} has {free_bytes / 1e9:.1f} GB free. Free some space, or move output or data.cache."

    def _count_tokens(self, frame_count: int, size: tuple[int, int]) -> int:
        return self.wan_config.count_latent_frames(frame_count) * math.prod(size) // self.wan_config.pixels_per_token**2

    def _compute_attention_size(self, tokens: int) -> int:
        config = self.mllm.config
        return int(config.num_hidden_layers * config.num_attention_heads * config.head_dim * tokens)

    def _estimate_stage_prefill_flops(self, stage: str) -> float:
        """A reference that fits in `cache_gb` is prefilled once in `stage`, and any other at each use."""
        settings, examples = self.config.stages[stage], select_usable_examples(self.training, stage)
        reference_count = len(examples) * (settings.looks if isinstance(settings, AlignConfig) else 1)
        cached_count = min(reference_count, self.config.adapter.cache_gb * 1e9 // self._estimate_prefix_bytes())
        evaluation_count = math.ceil(settings.steps / self.config.train.evaluate_every)
        validation_count = len(select_usable_examples(self.validation, stage))
        use_count = settings.steps * self.global_batch_size + 2 * evaluation_count * validation_count
        prefill_count = min(use_count, cached_count + use_count * (1 - cached_count / reference_count))
        token_counts = (self.reference_tokens[example.video] for example in examples)
        return prefill_count * fmean(map(self.estimate_prefill_flops, token_counts))

    def _estimate_evaluation_flops(self, stage: str) -> float:
        wan_config, validation, total = self.wan_config, select_usable_examples(self.validation, stage), 0.0
        for example in validation:
            forward_flops = self.estimate_dit_flops(self.count_dit_tokens(example.video), backward=False)
            total += 2 * VALIDATION_NOISE_LEVELS * forward_flops
            total += 2 * self.estimate_query_flops(self.reference_tokens[example.video])
        for example in (validation or self.training)[: self.config.train.samples]:
            window = self.windows[example.video]
            size = wan_config.compute_video_size(*window.size, self.config.data.max_pixels)
            tokens = self._count_tokens(len(window.frame_indices), size)
            total += wan_config.steps * (1 + (wan_config.cfg != 1)) * self.estimate_dit_flops(tokens, backward=False)
        return total

    def _compute_block_bytes(self) -> list[int]:
        return self.dit.compute_block_bytes(self.wan.device, self.wan.dtype, self.wan.fp8)

    def _estimate_prefix_bytes(self) -> int:
        max_tokens = max(self.reference_tokens.values())
        return self.mllm.estimate_working_memory(0, max_tokens) - self.mllm.estimate_working_memory(0)

    def _count_adapter_parameters(self) -> int:
        adapter, dim = self.config.adapter, self.dit.dim
        hidden = adapter.hidden or dim
        return (adapter.queries + hidden) * self.mllm.hidden_size + hidden * (hidden + dim)

    def _count_lora_parameters(self) -> int:
        rank = self.config.adapt.rank if isinstance(self.config.adapt, AdaptConfig) else 0
        return len(self.config.experts) * rank * self.dit.num_layers * (18 * self.dit.dim + 2 * self.dit.ffn_dim)


def format_flops(count: float) -> str:
    power = min(6, max(3, int(math.log10(max(count, 1)) // 3)))
    return f"{count / 1000**power:.3g} {'GTPE'[power - 3]}FLOP"
