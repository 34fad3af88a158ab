"""Encodes a clip as physics tokens."""

import torch

from ..errors import ViperError
from ..mllm import MLLM, PromptSegment
from ..progress import Progress, no_op_progress
from ..sampled_frames import SampledFrames
from .adapter import Adapter, AdapterSettings
from .reference import ReadClipFn, ReserveMemoryFn, read_reference_frames
from .tokens import PhysicsTokens

NO_ADAPTER_MESSAGE = (
    "Physics tokens need a trained adapter, and none is chosen. Make one with `viper train` (see docs/training.md), "
    "or use FitPhysics (`viper fit`) or DescribePhysics (`viper describe`), which need no adapter."
)


def build_encoder_prompt(
    mllm: MLLM, settings: AdapterSettings, read_clip: ReadClipFn
) -> tuple[PromptSegment, SampledFrames]:
    """Returns the prompt that precedes the adapter's queries in training and inference, and its sampled frames."""
    clip = read_reference_frames(mllm, read_clip, settings.frames, settings.max_pixels)
    return mllm.build_video_prompt(settings.system_prompt, clip) + mllm.build_question_prompt(settings.question), clip


@torch.no_grad()
def encode_physics(
    mllm: MLLM,
    adapter: Adapter,
    adapter_name: str,
    read_clip: ReadClipFn,
    *,
    progress: Progress = no_op_progress,
    reserve_memory: ReserveMemoryFn | None = None,
) -> tuple[PhysicsTokens, SampledFrames]:
    """Returns the physics tokens and the sampled frames. `adapter_name` is recorded in the tokens."""
    adapter.check_mllm(mllm.name, mllm.hidden_size)
    segment, clip = build_encoder_prompt(mllm, adapter.settings, read_clip)
    if reserve_memory:
        reserve_memory(mllm.estimate_working_memory(len(segment) + len(adapter.query_tokens)))
    tokens = adapter(mllm.compute_query_states(segment, adapter.query_tokens, progress)).cpu()
    if not tokens.isfinite().all():
        raise ViperError(
            f"{mllm.name} and {adapter_name} gave tokens that are not finite. Download or copy both again."
        )
    return PhysicsTokens(tokens, adapter_name, mllm.name, adapter.made_for), clip
