"""Runs each method on new references and images, and scores the generated videos."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from ..models import hub, video
from ..models.errors import ViperError
from ..models.files import write_bytes_atomically
from ..models.motion import sam
from ..models.motion.config import SAM
from ..models.motion.tracking.frame_difference import fit_size
from ..models.physics.adapter import Adapter
from ..models.progress import Progress, no_op_progress
from ..models.wan.config import MINIATURE
from ..models.wan.diffusers.generate import check_token_compatibility
from ..models.wan.diffusers.lora import LoraFile
from . import simulator
from .adapter_method import encode_references
from .fitting_method import fit_references, measure_color_leakage, write_drop_clips
from .gif import ComparisonRow, Scores, write_gif
from .loader import MiniatureLoader
from .motion_method import build_scenes, generate_guided_videos, render_handheld_references, try_track_motion
from .sampling import FITTED_NOISE_RANGE, SAMPLING, generate_ball_videos
from .simulator import BallScenes

FIRST_SEED = 1000
"""Lower seeds are reserved for the training data."""
DISPLAYED_COUNT = 4
"""The number of references in each row of the GIF."""
MIN_CORRELATION_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class DemoConfig:
    output_directory: Path
    reference_count: int
    seed: int
    dit_path: Path
    adapter_path: Path
    lora_path: Path | None = None


@dataclass(frozen=True, eq=False)
class _DemoInputs:
    """What every method is given."""

    config: DemoConfig
    wan: MiniatureLoader
    references: BallScenes
    images: Tensor
    progress: Progress


def sample_test_cases(count: int, seed: int) -> tuple[BallScenes, Tensor]:
    """Returns `count` reference scenes, and for each an unrelated first frame, uint8 [count, height, width, 3]."""
    generator = torch.Generator().manual_seed(FIRST_SEED + seed)
    references = BallScenes.sample_random(count, generator)
    return references, BallScenes.sample_random(count, generator).render_drops()[:, 0]


def write_reference(path: Path, scenes: BallScenes, index: int) -> Path:
    video.write_video(path, scenes[index : index + 1].render_tosses()[0], simulator.FPS)
    return path


def run_demo(config: DemoConfig, device: torch.device, progress: Progress = no_op_progress) -> dict[str, Scores]:
    """Writes the clips, result.json and demo.gif to `config.output_directory`, and returns each method's scores."""
    wan = MiniatureLoader(MINIATURE, device, gradient_checkpointing=False, dit=config.dit_path)
    inputs = _DemoInputs(config, wan, *sample_test_cases(config.reference_count, config.seed), progress)
    encoded = _run_adapter_method(inputs)
    Image.fromarray(inputs.images[0].numpy()).save(config.output_directory / "picture.png")
    motion = _run_motion_method(inputs)
    fitted = _run_fitting_method(inputs)

    color_leakage = None
    if config.reference_count >= MIN_CORRELATION_COUNT:
        first_frames = inputs.references.render_drops()[:, 0]
        color_leakage = round(measure_color_leakage(first_frames, inputs.images, fitted.generated)[0], 3)
    result = {**encoded.scores, "motion": motion.scores, "fitted": {**fitted.scores, "colour_leak": color_leakage}}
    write_bytes_atomically(config.output_directory / "result.json", json.dumps(result, indent=1).encode() + b"\n")
    write_gif(config.output_directory / "demo.gif", [motion, fitted, encoded])
    return {"motion": motion.scores, "fitting": fitted.scores, "tokens": encoded.scores}


def _run_adapter_method(inputs: _DemoInputs) -> ComparisonRow:
    config, wan, references = inputs.config, inputs.wan, inputs.references
    adapter, adapter_name = Adapter.load(config.adapter_path), config.adapter_path.name
    if adapter.token_dim != wan.dim:
        raise ViperError(f"{adapter_name} was not trained for the miniature. Use `viper generate` for it.")
    loras = [LoraFile(config.lora_path, wan.dim, wan.dits[0].num_layers)] if config.lora_path else []
    check_token_compatibility(adapter_name, adapter.made_for, adapter.token_dim, wan, loras)
    directory = config.output_directory / "references"
    clips = [write_reference(directory / f"{index:03}.mp4", references, index) for index in range(len(references))]
    tokens = encode_references(adapter, adapter_name, clips, wan.device, inputs.progress)
    generate = partial(generate_ball_videos, wan, inputs.images, loras=loras, progress=inputs.progress)
    matched, shuffled = generate(tokens=tokens), generate(tokens=tokens.roll(1, 0))
    previews = list(references[:DISPLAYED_COUNT].render_tosses())
    scores = score_videos(references, matched, shuffled)
    return ComparisonRow("Tokens, from a trained adapter", previews, matched, scores)


def _run_motion_method(inputs: _DemoInputs) -> ComparisonRow:
    config, references, progress = inputs.config, inputs.references, inputs.progress
    sam_model = sam.load_sam(hub.resolve(SAM, sam.CATALOG, progress), inputs.wan.device)
    motions, previews = [], []
    for index, clip in enumerate(
        render_handheld_references(config.output_directory / "filmed", references, config.seed)
    ):
        progress("Rendering and tracking the references", index, len(references))
        motions.append(try_track_motion(sam_model, clip.path))
        if index < DISPLAYED_COUNT:
            frame_indices = ((clip.release + simulator.TIMES.numpy()) * clip.fps).round().astype(int)
            previews.append(video.sample_clip(clip.path, 1000, partial(fit_size, 128 * 128)).frames[frame_indices])
    scenes = build_scenes(sam_model, inputs.images, progress)
    matched, shuffled = (
        generate_guided_videos(inputs.wan, ordered_motions, inputs.images, scenes, SAMPLING, progress)
        for ordered_motions in (motions, motions[-1:] + motions[:-1])
    )
    return ComparisonRow("Motion, with no training", previews, matched, score_videos(references, matched, shuffled))


def _run_fitting_method(inputs: _DemoInputs) -> ComparisonRow:
    wan, references, progress = inputs.wan, inputs.references, inputs.progress
    tokens = fit_references(wan, write_drop_clips(inputs.config.output_directory / "drops", references), progress)
    generate = partial(generate_ball_videos, wan, inputs.images, noise_range=FITTED_NOISE_RANGE, progress=progress)
    matched, shuffled = generate(tokens=tokens), generate(tokens=tokens.roll(1, 0))
    previews = list(references[:DISPLAYED_COUNT].render_drops(simulator.CLIP_SCALE))
    return ComparisonRow("Tokens, fitted to each clip", previews, matched, score_videos(references, matched, shuffled))


def score_videos(references: BallScenes, matched: Tensor, shuffled: Tensor) -> Scores:
    """Correlates the physics measured in `matched`, and in the negative control `shuffled`, with the references'."""
    measured = [list(zip(*map(simulator.estimate_physics, videos), strict=True)) for videos in (matched, shuffled)]
    scores: Scores = {}
    for name, generated, control in zip(("restitution", "gravity"), *measured, strict=True):
        expected = [round(value, 3) for value in getattr(references, name).tolist()]
        scores[name] = {
            "true": expected,
            "generated": list(generated),
            "shuffled": list(control),
            "correlation": _compute_correlation(expected, generated),
            "shuffled_correlation": _compute_correlation(expected, control),
        }
    return scores


def _compute_correlation(expected: Sequence[float], actual: Sequence[float]) -> float | None:
    """Returns Pearson's r, which is 0 for constant values, or None for fewer than `MIN_CORRELATION_COUNT`."""
    if len(expected) < MIN_CORRELATION_COUNT:
        return None
    return round(float(torch.corrcoef(torch.tensor([expected, actual]))[0, 1].nan_to_num()), 3)
