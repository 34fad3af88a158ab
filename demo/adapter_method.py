"""The encoded-tokens method on the miniature: an adapter's tokens for each clip."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ..models import hub
from ..models.mllm import CATALOG, load_mllm
from ..models.motion.tracking.activity import sample_active_segment
from ..models.physics.adapter import Adapter
from ..models.physics.encode import encode_physics
from ..models.progress import Progress, iterate_with_progress, no_op_progress
from ..models.video import FileVideoReader


def encode_references(
    adapter: Adapter, name: str, clips: Sequence[Path], device: torch.device, progress: Progress = no_op_progress
) -> Tensor:
    """Returns tokens [clips, queries, dim]. Each clip's active segment is read, as in EncodePhysics."""
    mllm = load_mllm(hub.resolve(hub.get_model_name(adapter.settings.mllm), CATALOG, progress), device)
    tokens = []
    for clip in iterate_with_progress(clips, "Encoding the references", progress):
        physics, _ = encode_physics(mllm, adapter, name, partial(sample_active_segment, FileVideoReader(clip)))
        tokens.append(physics.tokens)
    return torch.cat(tokens)
