"""Reads the reference clip that a command names."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tqdm import tqdm

from ..models import hub
from ..models.devices import select_compute_dtype, select_device
from ..models.errors import ViperError
from ..models.mllm import CATALOG, MLLM, load_mllm
from ..models.mllm.offloading import dispatch_weights
from ..models.motion.tracking.activity import sample_active_segment
from ..models.physics.adapter import Adapter
from ..models.physics.encode import NO_ADAPTER_MESSAGE, encode_physics
from ..models.physics.reference import ReadClipFn, ReserveMemoryFn
from ..models.physics.tokens import PhysicsTokens
from ..models.progress import Progress
from ..models.sampled_frames import FrameSizeFn, SampledFrames
from ..models.video import FileVideoReader, VideoReader
from ..models.wan.compatibility import ModelCompatibility


def open_reference(
    args: argparse.Namespace, model: str, progress: Progress, *, with_lm_head: bool
) -> tuple[MLLM, ReadClipFn, ReserveMemoryFn]:
    """Returns the loaded MLLM, a reader of the clip's action, and a function that reserves device memory."""
    device = select_device(args.device)
    reader = FileVideoReader(args.clip, args.start, args.duration).validate()
    mllm = load_mllm(hub.resolve(model, CATALOG, progress), with_lm_head=with_lm_head)
    mllm.device, mllm.dtype = device, select_compute_dtype(device, mllm.dtype)
    return mllm, partial(_read_action, reader, progress), partial(dispatch_weights, mllm)


def _read_action(reader: VideoReader, progress: Progress, frame_count: int, size: FrameSizeFn) -> SampledFrames:
    clip = sample_active_segment(reader, frame_count, size, progress)
    if clip.start or clip.times[-1] < reader.metadata.times[-1]:
        start = reader.offset + clip.start
        tqdm.write(f"Reading {start:.2f} to {start + clip.times[-1]:.2f} s, where the action is.", sys.stderr)
    return clip


def encode_reference(
    args: argparse.Namespace, adapter: Adapter, progress: Progress
) -> tuple[PhysicsTokens, SampledFrames]:
    # An adapter file is untrusted, so it can select only a known model.
    model = args.mllm or hub.get_model_name(adapter.settings.mllm)
    adapter.check_mllm(hub.get_model_name(model))
    mllm, read_clip, reserve_memory = open_reference(args, model, progress, with_lm_head=False)
    return encode_physics(mllm, adapter, args.adapter.name, read_clip, progress=progress, reserve_memory=reserve_memory)


def load_adapter(path: Path | None) -> Adapter:
    if path is None or str(path) == "none":
        raise ViperError(NO_ADAPTER_MESSAGE)
    return Adapter.load(path)


def load_requested_physics(
    args: argparse.Namespace, check_compatibility: Callable[[str, ModelCompatibility, int], None], progress: Progress
) -> PhysicsTokens | None:
    """Returns the tokens from --physics or --reference, or None if there are none to apply.

    `check_compatibility` is called with the file's name, compatibility and token dimension before any clip is read.
    """
    if args.physics:
        physics = PhysicsTokens.load(args.physics)
        check_compatibility(args.physics.name, physics.made_for, physics.tokens.shape[2])
        if args.strength and not args.allow_failed_fit:
            physics.check_verdict("pass --allow-failed-fit")
        return physics
    if not args.clip:
        return None
    adapter = load_adapter(args.adapter)
    check_compatibility(args.adapter.name, adapter.made_for, adapter.token_dim)
    return encode_reference(args, adapter, progress)[0] if args.strength else None
