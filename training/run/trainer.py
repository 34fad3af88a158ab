"""Loads a run's models, and runs the training loop for each of its stages."""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from ...models import hub
from ...models.devices import resolve_precision
from ...models.mllm import CATALOG, MLLM, load_mllm
from ...models.physics.adapter import Adapter
from ...models.physics.encode import build_encoder_prompt
from ...models.progress import Progress, iterate_with_progress, no_op_progress
from ...models.video.frame_sampling import TIMESTAMP_TOLERANCE
from ...models.wan.compatibility import ModelCompatibility
from ...models.wan.diffusers.loader import WanLoader
from ...models.wan.diffusers.lora import add_lora, save_lora
from ..config import STAGES, AdaptConfig, Config
from ..data.dataset import RUN_MARKER_FILE
from ..data.loader import DataLoader
from ..data.references import PrefixCache, ReferenceClip
from ..lock import lock_directory
from ..loop import TrainingLoop, build_optimizer
from ..processes import ProcessGroup
from ..tokens import AdapterTokenSource
from .checkpoint import MEASURED_PREFIX, Checkpoint
from .context import RunContext, prepare_run
from .interrupts import defer_signals, handle_signals, translate_disk_full_errors
from .lr_scaling import ActivationRms, build_param_groups, initialize_adapter
from .reporter import StageReporter
from .samples import SampleWriter

log = logging.getLogger("viper")
CALIBRATION_CLIP_COUNT = 16
"""The clips that the initial feature statistics and the prompts' RMS are measured on."""


def train_adapter(
    config: Config,
    device: torch.device,
    processes: ProcessGroup,
    progress: Progress = no_op_progress,
    check_only: bool = False,
    loader_class: type[WanLoader] = WanLoader,
) -> None:
    """Runs the config's stages, from the checkpoint in its output if there is one.

    `check_only` stops after validation and the resource estimate. `loader_class` opens the model.
    """
    with (
        translate_disk_full_errors(config),
        handle_signals(signal.default_int_handler),
        _lock_output(config.output, processes),
    ):
        context = prepare_run(config, device, processes, progress, check_only=check_only, loader_class=loader_class)
        _log_plan(context)
        if check_only:
            log.info("No errors found.")
            return
        mllm_directory = hub.resolve(context.config.adapter.mllm, CATALOG, progress)
        if processes.is_main:
            context.split.save(config.output)
        context.cache.fill_missing(context.training + context.validation)
        Trainer(context, mllm_directory, progress).run_stages()


def _log_plan(context: RunContext) -> None:
    training, validation = context.training, context.validation
    paired_count = sum(len(example.group) > 1 for example in training)
    uncaptioned_count = sum(not example.prompt for example in training + validation)
    log.info(
        f"{len(training):,} clips to train on, {paired_count:,} of them with a reference, and {len(validation):,} "
        f"held out. Clips without a prompt, which will be captioned: {uncaptioned_count:,}."
    )
    log.info(context.estimator.format_summary())
    if context.processes.is_main:
        for shortage in context.estimator.find_shortages(context.cache.has_latents()):
            log.warning(shortage)


class Trainer:
    """Owns the loaded models, the adapter and the LoRAs, and saves and restores their state."""

    def __init__(self, context: RunContext, mllm_directory: Path, progress: Progress) -> None:
        self.context, self.config, self.processes, self.progress = context, context.config, context.processes, progress
        settings, checkpoint, device = self.config.adapter, context.checkpoint, context.wan.device
        progress("Loading the models", 0, 1)
        mllm = load_mllm(mllm_directory, with_lm_head=False)
        mllm.to(device, resolve_precision(settings.precision, device, mllm.dtype))
        self.prefixes = PrefixCache(mllm, context.adapter_settings, settings.cache_gb * 1e9)
        self.backend = context.wan.load_backend(len(self.config.experts))
        self.sample_writer = SampleWriter(context, self.backend, mllm, progress)
        self.loras: list[dict[str, nn.Parameter]] = []
        self.last_saved: tuple[str, int] | None = None

        seconds = self.config.data.frames / context.wan.wan_config.fps
        anchor = ReferenceClip(context.training[0].video, None, (0.0, seconds - TIMESTAMP_TOLERANCE))
        self.anchor_hash = context.cache.content_hashes[anchor.clip]
        text_embeddings = self._project_prompts()
        self.rms = self._get_activation_rms(mllm, anchor, text_embeddings)
        self.adapter = self._build_adapter(mllm, text_embeddings).to(device)
        prefix = self.prefixes.get_prefix(anchor) if settings.standardise else None
        self.source = AdapterTokenSource(self.adapter, mllm, prefix, self.processes, self.config.train.feature_noise)
        if checkpoint and checkpoint.anchor == self.anchor_hash:
            self.source.offset.copy_(checkpoint.offset)

    def run_stages(self) -> None:
        checkpoint = self.context.checkpoint
        stages = [
            name
            for name in self.config.stages
            if not checkpoint or STAGES.index(name) >= STAGES.index(checkpoint.stage)
        ]
        if not checkpoint and not self.context.initial_adapter and self.config.adapter.standardise:
            self._calibrate_statistics(self._build_data_loader(stages[0]))
        for stage in stages:
            self._run_stage(stage, checkpoint if checkpoint and checkpoint.stage == stage else None)
            if stage == "align":
                self.prefixes.clear()

    @torch.no_grad()
    def _project_prompts(self) -> Tensor:
        """Returns the first training prompts after the DiT's text projection, concatenated as [tokens, dim]."""
        cache = self.context.cache
        prompts = map(cache.get_prompt, self.context.training[:CALIBRATION_CLIP_COUNT])
        return torch.cat([self.backend.project_text(cache.load_text_embedding(prompt)) for prompt in prompts])

    def _get_activation_rms(self, mllm: MLLM, anchor: ReferenceClip, text_embeddings: Tensor) -> ActivationRms:
        """Returns the checkpoint's values if it has them, or else the main process's measurement."""
        checkpoint = self.context.checkpoint
        if checkpoint and checkpoint.measured_values:
            return ActivationRms(**checkpoint.measured_values)
        segment = build_encoder_prompt(mllm, self.context.adapter_settings, anchor.read_frames)[0]
        rms = ActivationRms.measure(mllm, segment, text_embeddings, self.config.adapter.query_std)
        return self.processes.gather([rms])[0]

    def _build_adapter(self, mllm: MLLM, text_embeddings: Tensor) -> Adapter:
        """Returns the adapter of the checkpoint or of `adapter.start_from`, or else a new one."""
        context, settings = self.context, self.config.adapter
        torch.manual_seed(self.config.train.seed)
        adapter = context.initial_adapter
        if not adapter:
            sizes = settings.queries, mllm.hidden_size, context.wan.dim, settings.hidden
            adapter = Adapter(context.adapter_settings, *sizes)
            initialize_adapter(adapter, self.rms, text_embeddings, next(iter(self.config.stages.values())))
        adapter.check_mllm(mllm.name, mllm.hidden_size)
        if context.checkpoint:
            adapter.load_state_dict(context.checkpoint.adapter)
        return adapter

    def _calibrate_statistics(self, data: DataLoader) -> None:
        shard = self.processes.shard(range(CALIBRATION_CLIP_COUNT))
        items = map(data.get_item, iterate_with_progress(shard, "Measuring the features", self.progress))
        prefixes = (self.prefixes.get_prefix(item.reference) for item in items)
        self.source.calibrate_statistics(prefixes, CALIBRATION_CLIP_COUNT)

    def _build_data_loader(self, stage: str) -> DataLoader:
        return DataLoader(self.config, stage, self.context.training, self.context.cache, self.prefixes)

    def _run_stage(self, stage: str, checkpoint: Checkpoint | None) -> None:
        train, steps = self.config.train, self.config.stages[stage].steps
        completed_steps = checkpoint.step if checkpoint else 0
        data, optimizer = self._build_data_loader(stage), self._build_optimizer(stage, checkpoint)
        self.source.set_step(completed_steps)
        if checkpoint:
            log.info(f"Resuming after step {completed_steps:,} of {steps:,} in {stage}.")
            self._export_adapter(stage)  # the run may have stopped between writing the checkpoint and these files
        save_checkpoint = partial(self._save_checkpoint, stage, optimizer)
        reporter = StageReporter(
            context=self.context,
            data=data,
            backend=self.backend,
            source=self.source,
            sample_writer=self.sample_writer,
            save_checkpoint=save_checkpoint,
            export_adapter=partial(self._export_adapter, stage),
            progress=self.progress,
            completed_steps=completed_steps,
        )
        loop = TrainingLoop(
            backend=self.backend,
            source=self.source,
            data=data,
            reporter=reporter,
            optimizer=optimizer,
            batch_size=train.batch_size,
            accumulation=train.accumulation,
            processes=self.processes,
            defer_signals=defer_signals,
        )
        try:
            loop.run_steps(steps, train.warmup, completed_steps)
        except (Exception, KeyboardInterrupt):
            if loop.last_completed_step:
                if self.last_saved != (stage, loop.last_completed_step):
                    save_checkpoint(loop.last_completed_step)
                log.info(f"Step {loop.last_completed_step:,} of {stage} is saved. The same command resumes from it.")
            raise
        log.info(f"{stage} is finished: {', '.join(map(str, list_result_files(self.config, stage)))}")

    def _build_optimizer(self, stage: str, checkpoint: Checkpoint | None) -> torch.optim.Optimizer:
        settings, adapter, loras = self.config.stages[stage], self.adapter, []
        if isinstance(settings, AdaptConfig):
            self.loras = [add_lora(expert, settings.rank, self.config.train.seed) for expert in self.backend.experts]
            loras = [(lora.values(), settings.lora_lr) for lora in self.loras]
        groups = build_param_groups(adapter, self.rms, settings, self.context.global_batch_size)
        log.info(f"{stage}: query_lr {groups[0][1]:.2g}, connector_lr {groups[1][1]:.2g}")
        optimizer = build_optimizer(*groups, *loras)
        if checkpoint:
            for lora, saved in zip(self.loras, checkpoint.loras, strict=True):
                for name, parameter in lora.items():
                    parameter.data.copy_(saved[name])
            optimizer.load_state_dict(checkpoint.optimiser)
        return optimizer

    def _save_checkpoint(self, stage: str, optimizer: torch.optim.Optimizer, step: int) -> None:
        if self.processes.is_main:
            measured_values = {MEASURED_PREFIX + name: value for name, value in vars(self.rms).items()}
            Checkpoint(
                stage=stage,
                step=step,
                recipe=self.context.get_resume_config(stage) | measured_values,
                anchor=self.anchor_hash,
                offset=self.source.offset,
                adapter=self.source.finalize_adapter().state_dict(),
                loras=[{name: parameter.detach() for name, parameter in lora.items()} for lora in self.loras],
                optimiser=optimizer.state_dict(),
            ).save(self.config.output)
        self._export_adapter(stage)
        self.last_saved = stage, step

    def _export_adapter(self, stage: str, directory: Path | None = None) -> None:
        """Writes the result files of `stage` into the output, or into `directory` as adapter.safetensors and LoRAs."""
        if not self.processes.is_main:
            return
        adapter_path, *lora_paths = list_result_files(self.config, stage)
        if directory:
            adapter_path, lora_paths = directory / "adapter.safetensors", [directory / path.name for path in lora_paths]
            self.source.finalize_adapter()  # the output's copy follows a checkpoint, which has done this
        wan_config, required_loras = self.backend.wan_config, []
        for expert, (lora, path) in enumerate(zip(self.loras, lora_paths, strict=True)):
            made_for = ModelCompatibility(wan_config.name, wan_config.get_noise_range(expert, expert))
            required_loras.append(save_lora(lora, path, made_for))
        self.adapter.made_for = ModelCompatibility(wan_config.name, self.config.noise_range, tuple(required_loras))
        self.adapter.save(adapter_path)


def list_result_files(config: Config, stage: str) -> list[Path]:
    """Returns the path of the adapter of `stage`, followed by that of its LoRA for each trained expert."""
    experts = config.experts if stage == "adapt" else ()
    names = [f"adapter-{stage}", *("lora" if expert == "dit" else f"lora-{expert}" for expert in experts)]
    return [config.output / f"{name}.safetensors" for name in names]


@contextmanager
def _lock_output(output: Path, processes: ProcessGroup) -> Iterator[None]:
    """In the main process, creates and locks `output`, and marks it as a run's directory."""
    if not processes.is_main:
        yield
        return
    output.mkdir(parents=True, exist_ok=True)
    with lock_directory(output, f"Another run is writing to {output}. Wait for it, or choose another output."):
        (output / RUN_MARKER_FILE).touch()
        yield
