"""Detects a chain of samplers in which one that still has to follow the guide runs without it.

No code of the pack runs in such a sampler. It is detected from the graph, or by the next guided sampler.
"""

import hashlib
from collections import deque
from dataclasses import dataclass, field

import torch
from comfy_execution.graph_utils import is_link
from comfy_execution.progress import get_progress_state
from comfy_execution.utils import get_executing_context
from torch import Tensor

from ...models.motion.config.guidance import GUIDANCE

MAX_RECORDS = 4096
GUIDANCE_NODE_TYPE = "MotionGuidance"


def _get_executing_node_id() -> str | None:
    context = get_executing_context()
    return context.node_id if context else None


@dataclass(frozen=True)
class SamplerRecord:
    """The result of one guided sampler."""

    guide_digest: str
    latent_digest: str
    final_sigma: float
    is_released: bool
    """Whether it reached the subject's level, after which samplers need no guidance."""
    node_id: str | None = field(default_factory=_get_executing_node_id)
    """None for a sampler that is called outside a prompt."""


_records: deque[SamplerRecord] = deque(maxlen=MAX_RECORDS)
"""Module state, because ComfyUI may keep a sampler's output cached and recreate the guided MODEL."""


def compute_digest(latents: Tensor) -> str:
    """Of the values in float16, which ComfyUI may round a sampler's output to."""
    return hashlib.sha256(latents.to("cpu", torch.float16).numpy().tobytes()).hexdigest()


def record_sampler(record: SamplerRecord) -> None:
    _records.append(record)


def is_guided_latent(guide_digest: str, latents: Tensor, sigma: float) -> bool:
    """Whether `latents`, from which a sampler continues at `sigma`, followed the guide for as long as they had to.

    That holds for a guided sampler's output, and for an unguided sampler's that ran after the subject's release.
    """
    records, digest = [record for record in _records if record.guide_digest == guide_digest], compute_digest(latents)
    if any(record.latent_digest == digest for record in records):
        return True
    upstream = _find_upstream_record([record for record in records if record.final_sigma >= GUIDANCE.max_final_sigma])
    return upstream is not None and upstream.is_released and upstream.final_sigma > sigma + GUIDANCE.sigma_tolerance


def _find_upstream_record(records: list[SamplerRecord]) -> SamplerRecord | None:
    """Returns the latest record of a node that feeds the executing one and is still guided.

    That node may have run in an earlier prompt. Outside a prompt, it is the latest record that has no node.
    """
    node_id = _get_executing_node_id()
    upstream_ids: set[str | None] = {None}
    if node_id is not None:
        sampler_ids = _find_ancestors(node_id).keys() & {record.node_id for record in records}
        upstream_ids = {each for each in sampler_ids if GUIDANCE_NODE_TYPE in _find_ancestors(each).values()}
    return next((record for record in reversed(records) if record.node_id in upstream_ids), None)


def _find_ancestors(node_id: str) -> dict[str, str]:
    """Returns, by id, the class type of each node that `node_id` depends on in the running prompt."""
    prompt, pending_ids = get_progress_state().dynprompt, [node_id]
    class_types: dict[str, str] = {}
    while pending_ids:
        for source_id, _ in filter(is_link, prompt.get_node(pending_ids.pop())["inputs"].values()):
            if source_id not in class_types and prompt.has_node(source_id):
                class_types[source_id] = prompt.get_node(source_id)["class_type"]
                pending_ids.append(source_id)
    return class_types


def is_output_connected(node_id: str | None, output_index: int) -> bool | None:
    """Whether the running prompt uses that output. None if the prompt has no such node, as inside a loop.

    The prompt comes from the progress registry, because `fingerprint_inputs` receives an empty hidden prompt.
    """
    prompt = get_progress_state().dynprompt.get_original_prompt()
    if node_id not in prompt:
        return None
    return any([node_id, output_index] in node.get("inputs", {}).values() for node in prompt.values())
