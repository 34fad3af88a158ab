"""Trains the miniature's weights from scratch: pretrains the DiT, writes the clips, and trains the adapters."""

import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from ..models.files import write_bytes_atomically
from ..models.progress import Progress, no_op_progress
from ..models.video import write_video
from ..training import TEMPLATE_DIRECTORY
from ..training.config import load_config
from ..training.run.distributed import AccelerateProcessGroup
from ..training.run.trainer import train_adapter
from . import simulator
from .loader import select_loader_class
from .pipeline import write_reference
from .pretrain import pretrain_dit, save_dit
from .randomized_renderer import render_randomized_clip

TOSS_PAIRS, RANDOMIZED_PAIRS = 600, 900


def retrain_weights(directory: Path, device: str | None, progress: Progress = no_op_progress) -> Path:
    """Returns the directory of the new weights. Stages that an earlier call completed are skipped."""
    directory.mkdir(parents=True, exist_ok=True)
    if not (directory / "miniature.toml").exists():
        shutil.copyfile(TEMPLATE_DIRECTORY / "miniature.toml", directory / "miniature.toml")
    if not (directory / "dit.safetensors").exists():
        save_dit(pretrain_dit(progress=progress), directory / "dit.safetensors")
    if not (directory / "clips" / "metadata.csv").exists():
        write_pairs(directory / "clips", TOSS_PAIRS, RANDOMIZED_PAIRS, progress)
    config = load_config(directory / "miniature.toml")
    with closing(AccelerateProcessGroup(device)) as processes:
        train_adapter(
            config, processes.device, processes, progress, loader_class=select_loader_class(config.model.wan_config)
        )
    shutil.copyfile(directory / "dit.safetensors", config.output / "dit.safetensors")
    return config.output


def write_pairs(
    directory: Path, toss_count: int, randomized_count: int, progress: Progress = no_op_progress
) -> simulator.BallScenes:
    """Writes targets, each with a reference that shares only its physics, and their metadata.csv.

    The first `toss_count` references are tosses. Returns the scenes of the `randomized_count` others.
    """
    generator, rows = torch.Generator().manual_seed(1), ["video,prompt,reference"]
    for count, is_randomized in ((toss_count, False), (randomized_count, True)):
        targets = simulator.BallScenes.sample_random(count, generator)
        references = targets.resample_appearance(generator)
        for index in range(count):
            progress("Writing the clips", pair_index := len(rows) - 1, toss_count + randomized_count)
            target, reference = (directory / f"{role}-{pair_index:04}.mp4" for role in ("target", "reference"))
            write_video(target, targets[index : index + 1].render_drops(simulator.CLIP_SCALE)[0], simulator.FPS)
            if is_randomized:
                rng = np.random.default_rng(pair_index)
                write_video(reference, *render_randomized_clip(references[index : index + 1], rng))
            else:
                write_reference(reference, references, index)
            rows.append(f"{target.name},{simulator.PROMPT},{reference.name}")
    write_bytes_atomically(directory / "metadata.csv", "\n".join(rows).encode() + b"\n")
    return references
