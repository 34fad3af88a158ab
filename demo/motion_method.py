"""The motion method on the miniature: renders and tracks the references, and guides the DiT with no training."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from ..models import hub
from ..models.motion.errors import NoMotionError
from ..models.motion.measurement import track_motion
from ..models.motion.motion import Motion
from ..models.motion.retargeting import GuideSettings, retarget_motion
from ..models.motion.sam import Sam
from ..models.motion.scene import Scene, build_scene, dino
from ..models.progress import Progress, iterate_with_progress, no_op_progress
from ..models.video import FileVideoReader
from ..models.wan.diffusers.loader import WanLoader
from ..models.wan.sampler import SamplerSettings
from . import simulator
from .handheld_renderer import ClipGroundTruth, render_handheld_clip
from .sampling import generate_ball_videos

SOFT_BALL_INTERVAL = 5
DROP_HEIGHT_RANGE = (1.15, 1.45)
"""In metres. A clip shows gravity only through its fall time, so these are near the simulator's drop heights."""


def render_handheld_references(directory: Path, scenes: simulator.BallScenes, seed: int) -> Iterator[ClipGroundTruth]:
    fall_times = np.sqrt(
        2 * np.random.default_rng(seed).uniform(*DROP_HEIGHT_RANGE, len(scenes)) / scenes.gravity.numpy()
    )
    for index, (restitution, fall_time) in enumerate(
        zip(scenes.restitution.tolist(), fall_times.tolist(), strict=True)
    ):
        is_soft = index % SOFT_BALL_INTERVAL == SOFT_BALL_INTERVAL - 1
        yield render_handheld_clip(directory / f"{index:03}.mp4", restitution, fall_time, [seed, index + 1], is_soft)


def try_track_motion(sam: Sam, clip: Path) -> Motion | None:
    try:
        return track_motion(sam, FileVideoReader(clip))
    except NoMotionError:
        return None


def build_scenes(sam: Sam, images: Tensor, progress: Progress = no_op_progress) -> list[Scene]:
    """Detects the subject of each of `images`, uint8 [count, height, width, 3], with no mask."""
    model = dino.load_dino(hub.resolve(dino.DINO, dino.CATALOG, progress), sam.image.device)
    return [
        build_scene(sam, lambda: model, image, None, simulator.WIDTH, simulator.HEIGHT)
        for image in iterate_with_progress(list(images.numpy()), "Finding the subjects", progress)
    ]


def generate_guided_videos(
    wan: WanLoader,
    motions: Sequence[Motion | None],
    images: Tensor,
    scenes: Sequence[Scene],
    sampling: SamplerSettings,
    progress: Progress = no_op_progress,
) -> Tensor:
    """Returns a video for each image. Where the motion is None it is unguided, which lowers the method's score."""
    settings = GuideSettings(simulator.FRAME_COUNT, simulator.FPS, floor=simulator.FLOOR / simulator.HEIGHT)
    guides = [retarget_motion(motion, scene, settings) for motion, scene in zip(motions, scenes, strict=True) if motion]
    tracked_indices = [index for index, motion in enumerate(motions) if motion]
    untracked_indices = [index for index, motion in enumerate(motions) if not motion]
    videos = images[:, None].repeat(1, simulator.FRAME_COUNT, 1, 1, 1)
    for indices, batch_guides in ((tracked_indices, guides), (untracked_indices, [])):
        if indices:
            videos[indices] = generate_ball_videos(
                wan, images[indices], guides=batch_guides, sampling=sampling, progress=progress
            )
    return videos
