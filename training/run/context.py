"""Validates a run's config, data and model files, and builds its context, before any large model is loaded."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ...models import hub
from ...models.errors import ErrorCollector, ViperError
from ...models.mllm import MLLM
from ...models.mllm.loading import load_meta_mllm
from ...models.physics.adapter import Adapter, AdapterSettings
from ...models.progress import Progress
from ...models.wan.diffusers.comfy_installation import ComfyInstallation
from ...models.wan.diffusers.loader import WanLoader
from ..config import Config
from ..data import checks
from ..data.cache import EncodingCache, load_action_shots, load_clip_metadata
from ..data.clip_metadata import ClipMetadata
from ..data.dataset import Example, get_distinct_groups, list_examples
from ..data.split import Split
from ..data.windows import plan_windows
from ..processes import ProcessGroup
from ..wan_loading import open_wan
from . import preflight
from .checkpoint import Checkpoint, build_resume_config
from .partition import load_previous_split, partition_run_data
from .resources import ResourceEstimator


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """A validated run. Its models are opened, but their weights are not loaded."""

    config: Config
    processes: ProcessGroup
    wan: WanLoader
    cache: EncodingCache
    initial_adapter: Adapter | None
    """The adapter of `adapter.start_from`. It is None if the run resumes from `checkpoint`."""
    checkpoint: Checkpoint | None
    split: Split
    training: list[Example]
    validation: list[Example]
    estimator: ResourceEstimator

    @property
    def adapter_settings(self) -> AdapterSettings:
        return _build_adapter_settings(self.config)

    @property
    def global_batch_size(self) -> int:
        return self.config.train.compute_global_batch_size(self.processes.world_size)

    def get_resume_config(self, stage: str) -> dict[str, Any]:
        return build_resume_config(self.config, stage, self.global_batch_size, self.wan)


def prepare_run(
    config: Config,
    device: torch.device,
    processes: ProcessGroup,
    progress: Progress,
    *,
    check_only: bool = False,
    loader_class: type[WanLoader] = WanLoader,
) -> RunContext:
    """Returns the run's context, or raises one ViperError that lists every error found.

    `check_only` also rejects the static and duplicate clips that a resumed run has already used.
    """
    errors = ErrorCollector()
    checkpoint = _call_collecting(errors, Checkpoint.load_if_exists, config.output)
    if checkpoint and checkpoint.uses_legacy_defaults:
        config = config.with_legacy_defaults()
    start_from = None if checkpoint else config.adapter.start_from
    initial_adapter = _call_collecting(errors, Adapter.load, start_from) if start_from else None
    experts = () if config.train.samples else config.experts  # a sample video needs every expert
    wan = _call_collecting(errors, open_wan, config.model, device, experts, loader_class)
    config = _call_collecting(errors, _resolve_comfyui_mllm, config) or config
    examples = _call_collecting(errors, list_examples, config.data.path, errors) or []
    preflight.check_model_names(config, examples, errors)
    cache, clip_metadata = _inspect_clips(config, wan, examples, processes, errors, progress)

    wan, batch_size = cache.wan, config.train.compute_global_batch_size(processes.world_size)
    references = partition = None
    if clip_metadata:
        references = _call_collecting(errors, _count_reference_tokens, config, clip_metadata, progress)
        with errors.collect():
            split = load_previous_split(config, checkpoint, cache, examples)
            used_hashes = split.by_content if checkpoint and not check_only else ()
            preflight.check_clips(clip_metadata, cache, examples, used_hashes, errors)
            partition = partition_run_data(config, checkpoint, cache, examples, split)
    with errors.collect():
        if initial_adapter:
            preflight.check_initial_adapter(initial_adapter, config.adapter, _build_adapter_settings(config), wan.dim)
        if checkpoint:
            checkpoint.check_resumable(config, build_resume_config(config, checkpoint.stage, batch_size, wan))
        preflight.check_shared_checkpoint(config, checkpoint, processes)
    if errors or not references or not partition:
        raise ViperError(*errors)

    (mllm, reference_tokens), (split, training, validation) = references, partition
    return RunContext(
        config=config,
        processes=processes,
        wan=wan,
        cache=cache,
        initial_adapter=initial_adapter,
        checkpoint=checkpoint,
        split=split,
        training=training,
        validation=validation,
        estimator=ResourceEstimator(
            config, wan, mllm, cache.windows, reference_tokens, training, validation, batch_size
        ),
    )


def _call_collecting[**P, T](
    errors: ErrorCollector, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
) -> T | None:
    """Returns the result of `function`, or None after adding its error to `errors`."""
    with errors.collect():
        return function(*args, **kwargs)
    return None


def _build_adapter_settings(config: Config) -> AdapterSettings:
    adapter = config.adapter
    mllm_name = hub.get_model_name(adapter.mllm)
    return AdapterSettings(mllm_name, adapter.system_prompt, adapter.question, adapter.frames, adapter.max_pixels)


def _resolve_comfyui_mllm(config: Config) -> Config:
    """Points `adapter.mllm` at the nodes' download of it, if `model.comfyui` has one."""
    root = config.model.comfyui
    directory = ComfyInstallation(root).find_model(("LLM",), config.adapter.mllm) if root else None
    return replace(config, adapter=replace(config.adapter, mllm=str(directory))) if directory else config


def _inspect_clips(
    config: Config,
    wan: WanLoader | None,
    examples: list[Example],
    processes: ProcessGroup,
    errors: ErrorCollector,
    progress: Progress,
) -> tuple[EncodingCache, dict[Path, ClipMetadata]]:
    """Decodes the new clips and plans their training windows. Returns the cache and each readable clip's metadata.

    Raises `errors` so far if `wan` did not open or a clip could not be hashed, since the later checks need both.
    """
    clips = sorted({clip for group in get_distinct_groups(examples).values() for clip in group})
    content_hashes, clip_metadata = load_clip_metadata(clips, config.data, processes, errors, progress)
    filmed = {example.video for example in examples if not example.event} & clip_metadata.keys()
    filmed_metadata = {clip: clip_metadata[clip] for clip in filmed}
    shots = load_action_shots(filmed_metadata, content_hashes, config, processes, progress)
    checks.check_clip_lengths(clip_metadata, shots, config, errors)
    if wan is None or len(content_hashes) < len(clips):
        raise ViperError(*errors)
    windows = plan_windows({example.video for example in examples}, clip_metadata, shots, content_hashes, config)
    return EncodingCache(config.data, wan, processes, content_hashes, windows, progress), clip_metadata


def _count_reference_tokens(
    config: Config, clip_metadata: dict[Path, ClipMetadata], progress: Progress
) -> tuple[MLLM, dict[Path, int]]:
    """Returns the MLLM on the meta device, and the length of each clip's prompt as a reference."""
    # The align stage's reference is only the target's window. The other stages may read a whole clip.
    seconds = config.data.frames / config.model.wan_config.fps if set(config.stages) == {"align"} else math.inf
    mllm = load_meta_mllm(config.adapter.mllm, progress)
    return mllm, checks.count_reference_tokens(mllm, _build_adapter_settings(config), clip_metadata, seconds)
