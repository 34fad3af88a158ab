"""The fitted-tokens method on the miniature, and a measure of how much color leaks through the tokens."""

from pathlib import Path

import torch
from torch import Tensor

from ..models.progress import Progress, iterate_with_progress, no_op_progress
from ..models.video import FileVideoReader, write_video
from ..models.wan.config import MINIATURE
from ..models.wan.diffusers.loader import WanLoader
from ..training.fitting.clips import read_fit_clips
from ..training.fitting.from_files import fit_from_files
from ..training.fitting.settings import FitSettings
from . import simulator


def write_drop_clips(directory: Path, scenes: simulator.BallScenes) -> list[Path]:
    """Writes each scene as a straight drop, the only motion that the miniature's DiT can generate."""
    paths = [directory / f"{index:03}.mp4" for index in range(len(scenes))]
    for index, path in enumerate(paths):
        write_video(path, scenes[index : index + 1].render_drops(simulator.CLIP_SCALE)[0], simulator.FPS)
    return paths


def fit_references(wan: WanLoader, clips: list[Path], progress: Progress = no_op_progress) -> Tensor:
    """Fits tokens to each clip separately, at the default settings. Returns [clips, tokens, dim]."""
    settings, tokens = FitSettings().resolve_for_model(MINIATURE), list[Tensor]()
    for clip in iterate_with_progress(clips, "Fitting tokens to the references", progress):
        fit_clips = read_fit_clips([FileVideoReader(clip)], MINIATURE, settings)
        tokens.append(fit_from_files(wan, fit_clips, [simulator.PROMPT], settings).physics.tokens)
    return torch.cat(tokens)


def measure_color_leakage(references: Tensor, images: Tensor, videos: Tensor) -> tuple[float, float]:
    """Returns the reference's weight in the generated ball's color, and in the wall's.

    Each is the reference's coefficient when the color in `videos` is regressed on those in `images` and in
    `references`, which are the reference clips' first frames.
    """
    generated = torch.stack([_measure_colors(frames).mean(0) for frames in videos[:, 1:]])
    colors = torch.stack([_measure_colors(references), _measure_colors(images), generated], -1)
    centered = (colors - colors.mean(0)).transpose(0, 1).flatten(1, 2)
    ball, wall = torch.linalg.lstsq(centered[..., :2], centered[..., 2:]).solution[:, 0, 0].tolist()
    return ball, wall


def _measure_colors(frames: Tensor) -> Tensor:
    """Returns the RGB of the ball and of the wall in each frame, [frames, 2, 3]."""
    pixels = frames.float().flatten(1, 2)
    wall = pixels.median(1).values
    ball_indices = (pixels - wall[:, None]).norm(dim=2).topk(pixels.shape[1] // 32).indices
    return torch.stack([pixels.take_along_dim(ball_indices[..., None], 1).mean(1), wall], 1)
