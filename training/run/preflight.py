"""Checks of a run's model names, clips, initial adapter and checkpoint that need no model weights."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from ...models import hub, mllm, openvision2
from ...models.errors import ErrorCollector, ViperError
from ...models.motion import sam
from ...models.motion.config import SAM
from ...models.physics.adapter import Adapter, AdapterSettings
from ..config import AdapterConfig, Config
from ..data import checks
from ..data.cache import EncodingCache
from ..data.clip_metadata import ClipMetadata
from ..data.dataset import Example
from ..processes import ProcessGroup
from .checkpoint import Checkpoint

log = logging.getLogger("viper")


def check_model_names(config: Config, examples: list[Example], errors: ErrorCollector) -> None:
    """Validates the MLLM, SAM and, if a prompt is missing, the captioner. It downloads none of them."""
    models = [(config.adapter.mllm, mllm.CATALOG), (config.train.sam or SAM, sam.CATALOG)]
    if config.data.captioner and not all(example.prompt for example in examples):
        models.append((config.data.captioner, openvision2.CATALOG))
    for model, catalog in models:
        is_hub_name = model in catalog.known_repos or model.count("/") == 1
        with errors.collect():
            if Path(model).expanduser().is_dir() or not is_hub_name:
                hub.resolve(model, catalog)


def check_clips(
    clip_metadata: Mapping[Path, ClipMetadata],
    cache: EncodingCache,
    examples: list[Example],
    used_hashes: Collection[str],
    errors: ErrorCollector,
) -> None:
    """Adds static and duplicate clips to `errors`. One in `used_hashes` is only logged, so that its run can resume."""
    static = checks.find_static_clips(clip_metadata, cache.windows)
    for clip, message in (*static, *checks.find_duplicate_clips(examples, cache.content_hashes)):
        if cache.content_hashes[clip] in used_hashes:
            log.warning(message)
        else:
            errors.append(message)


def check_initial_adapter(adapter: Adapter, config: AdapterConfig, settings: AdapterSettings, dit_dim: int) -> None:
    """Raises unless `adapter`, that of `adapter.start_from`, has the config's sizes and `settings`."""
    token_dim, hidden_dim = adapter.connector.net[-1].state_dict()["weight"].shape
    if token_dim != dit_dim:
        raise ViperError(f"adapter.start_from is for a DiT of width {token_dim}, and this has {dit_dim}. Use another.")
    actual = {**vars(adapter.settings), "queries": len(adapter.query_tokens), "hidden": hidden_dim}
    expected = {**vars(settings), "queries": config.queries, "hidden": config.hidden or token_dim}
    if mismatches := [f"adapter.{key} = {value!r:.80}" for key, value in actual.items() if value != expected[key]]:
        raise ViperError(f"adapter.start_from was trained with {', '.join(mismatches)}. Set the same, or use another.")


def check_shared_checkpoint(config: Config, checkpoint: Checkpoint | None, processes: ProcessGroup) -> None:
    if len(set(processes.gather([checkpoint and (checkpoint.stage, checkpoint.step)]))) > 1:
        raise ViperError(f"The machines see different checkpoints. Put {config.output} on storage that they share.")
