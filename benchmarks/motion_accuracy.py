"""The motion route's accuracy on rendered clips with known ground truth, with the real SAM weights and no mask.

The clips are those of `viper demo` (demo/handheld_renderer.py): three aspect ratios, 12 to 60 fps, any colors,
exposures of up to 1/30 s, shake in most, a moving distractor in all, and a soft ball in every fifth. A clip that is
rejected, or gives no restitution, counts as 0. A contact is expected if the ball fell at least half its diameter.

The same clips then guide the miniature on unrelated images, whose subject is detected. For CompareMotion, each clip is
rendered again with the same restitution and fall time and everything else resampled, and ranked in a group of eight.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import harness  # noqa: F401
import numpy as np

from comfyui_viper.demo import handheld_renderer, pipeline
from comfyui_viper.demo.loader import MiniatureLoader
from comfyui_viper.demo.motion_method import (
    build_scenes,
    generate_guided_videos,
    render_handheld_references,
    try_track_motion,
)
from comfyui_viper.demo.sampling import SAMPLING
from comfyui_viper.models import hub
from comfyui_viper.models.devices import select_device
from comfyui_viper.models.motion.comparison import compute_similarity
from comfyui_viper.models.motion.config import SAM
from comfyui_viper.models.motion.sam import CATALOG, load_sam
from comfyui_viper.models.wan.config import MINIATURE


def report_tracking(scenes, clips, motions):
    errors = [
        abs(((motion and motion.restitution) or 0) - expected)
        for motion, expected in zip(motions, scenes.restitution.tolist(), strict=True)
    ]
    print(f"Rejected: {motions.count(None)} of {len(motions)}")
    print(f"Restitution error: mean {np.mean(errors):.3f}, worst {max(errors):.3f} (clip {np.argmax(errors)})")
    expected_gaps, reported_gaps, path_errors, rotation_errors = [], [], [], []
    for clip, motion in zip(clips, motions, strict=True):
        expected, measured = np.array(clip.contacts), np.array([*(motion.contacts if motion else ()), np.inf])
        gaps = abs(expected[:, None] - measured) * clip.fps
        expected_gaps += gaps.min(1)[np.array([1, *clip.peaks[:-1]]) >= 0.5].tolist()
        reported_gaps += gaps.min(0)[:-1].tolist()
        if motion:
            true_centroids = clip.centroids[(motion.times * clip.fps).round().astype(int)]
            path_errors.append(np.nanmedian(abs(motion.objects[0].centres @ [1, 1j] - true_centroids)) / clip.diameter)
            if motion.turn is not None:
                rotation_errors.append(abs(motion.turn - (clip.spin or 0) * (motion.end - motion.start)))
    print(f"Path error in diameters, by clip: median {np.median(path_errors):.3f}, worst {max(path_errors):.3f}")
    print(
        f"Contacts expected: {sum(np.less(expected_gaps, 1))} of {len(expected_gaps)} within a frame, "
        f"median {np.median(expected_gaps):.2f} frames"
    )
    correct_count = sum(np.less(reported_gaps, 1))
    print(f"Contacts reported: {correct_count} of {len(reported_gaps)} within a frame of a true one")
    quantiles = np.quantile(rotation_errors, [0.5, 0.9, 1]).round()
    print(f"Rotation: reported for {len(rotation_errors)}, error {quantiles} degrees (50%, 90%, all)")
    for is_soft in (False, True):
        compressions = [
            motion and motion.dynamics.squash
            for clip, motion in zip(clips, motions, strict=True)
            if clip.soft == is_soft
        ]
        label = "soft" if is_soft else "rigid"
        print(f"Squash is reported for {sum(map(bool, compressions))} of {len(compressions)} {label} balls")


def report_miniature(sam, scenes, images, motions):
    wan, subjects = MiniatureLoader(MINIATURE, select_device()), build_scenes(sam, images)
    for steps in (SAMPLING.steps, 20, 4):
        sampling = replace(SAMPLING, steps=steps)
        videos = [
            generate_guided_videos(wan, ordered_motions, images, subjects, sampling)
            for ordered_motions in (motions, motions[-1:] + motions[:-1])
        ]
        for name, values in pipeline.score_videos(scenes, *videos).items():
            print(
                f"Miniature, {steps} steps, {name}: {values['correlation']}, shuffled {values['shuffled_correlation']}"
            )


def report_comparison(sam, directory, scenes, clips, motions, group_count):
    correct_count = 0
    for group in np.arange(8 * group_count).reshape(-1, 8):
        candidates = []
        for index in group:
            physics = float(scenes.restitution[index]), clips[index].fall
            rerendered = handheld_renderer.render_handheld_clip(
                directory / "again.mp4", *physics, [1 << 40, index], clips[index].soft
            )
            candidates.append(try_track_motion(sam, rerendered.path))
        for position, index in enumerate(group):
            scores = [
                compute_similarity(motions[index], other) if other and motions[index] else 0 for other in candidates
            ]
            correct_count += max(scores) > 0 and np.argmax(scores) == position
    print(f"CompareMotion ranks the match first of eight {correct_count} times of {8 * group_count}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=100)
    parser.add_argument("--groups", type=int, default=8, help="of eight, for CompareMotion")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    sam = load_sam(hub.resolve(SAM, CATALOG), select_device())
    scenes, images = pipeline.sample_test_cases(args.clips, args.seed)
    with tempfile.TemporaryDirectory() as directory:
        clips = list(render_handheld_references(Path(directory), scenes, args.seed))
        motions = [try_track_motion(sam, clip.path) for clip in clips]
        report_tracking(scenes, clips, motions)
        report_miniature(sam, scenes, images, motions)
        report_comparison(sam, Path(directory), scenes, clips, motions, min(args.groups, args.clips // 8))


if __name__ == "__main__":
    main()
