"""The accuracy and cost of dense point tracking, on MuJoCo's cloth and soft bodies.

Accuracy is the distance of the vertices that are visible in the first and the last frame from their true positions, in
diameters of the object. The tracker gets the true outlines, so that SAM's errors are left out. The baseline is DIS flow
at its medium preset, chained from frame to frame. `--cost` also runs the real SAM weights on a short and a long clip.
"""

import argparse
import time
import tracemalloc
from itertools import pairwise

import cv2
import harness  # noqa: F401
import numpy as np
from soft_clips import FAMILIES, FPS, simulate_clip

from comfyui_viper.models import hub
from comfyui_viper.models.devices import select_device
from comfyui_viper.models.motion.config import SAM
from comfyui_viper.models.motion.lattice import sample_image
from comfyui_viper.models.motion.nonrigid import read_flow
from comfyui_viper.models.motion.sam import CATALOG, load_sam
from comfyui_viper.models.motion.tracking.camera import CameraMotion
from comfyui_viper.models.motion.tracking.deformable import DeformableTrack, segment_deformable_object
from comfyui_viper.models.motion.tracking.point_tracking import track_points
from comfyui_viper.models.motion.tracking.region import measure_region
from comfyui_viper.models.motion.tracking.shots import Shot
from comfyui_viper.models.progress import no_op_progress

CYCLE_COUNT, PERIOD = 10, 0.8


def track_anchored(clip):
    size = np.array(clip.masks.shape[:0:-1])
    contours = [measure_region(mask, np.array([0, 0, *size]), size).contour for mask in clip.masks]
    positions = track_points(clip.frames, contours).positions
    rest = positions[0]
    cells = (clip.vertices[:1] - rest[0, 0]) / (rest[1, 1] - rest[0, 0]) + 0.5
    return clip.vertices[0] + np.concatenate([sample_image(each - rest, cells) for each in positions])


def track_chained(clip):
    estimator, positions = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM), [clip.vertices[:1]]
    for source, target in pairwise(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in clip.frames):
        positions.append(positions[-1] + sample_image(estimator.calc(source, target, None), positions[-1]))
    return np.concatenate(positions)


def measure_errors(clip):
    """Returns [2, frames]: the median error of the anchored and of the chained points, in percent of a diameter."""
    diameter, is_visible = 2 * np.sqrt(clip.masks[0].sum() / np.pi), clip.visibility & clip.visibility[0]
    distances = np.linalg.norm([track(clip) - clip.vertices for track in (track_anchored, track_chained)], axis=-1)
    return 100 * np.nanmedian(np.where(is_visible, distances, np.nan), 2) / diameter


def report_accuracy(seeds):
    errors = np.array([measure_errors(simulate_clip(seed))[:, -1] for seed in seeds])
    groups = {family: seeds % len(FAMILIES) == index for index, family in enumerate(FAMILIES)} | {"all": seeds >= 0}
    for name, is_selected in groups.items():
        anchored, chained = errors[is_selected].T
        print(
            f"{name}: median {np.median(anchored):.1f}% (chained {np.median(chained):.1f}%), "
            f"{(anchored < 5).sum()} of {len(anchored)} within 5% (chained {(chained < 5).sum()})"
        )


def report_drift(seeds):
    for seed in seeds:
        errors = measure_errors(simulate_clip(seed, CYCLE_COUNT * PERIOD, PERIOD))
        anchored, chained = errors.reshape(2, CYCLE_COUNT, -1).mean(2).round(1).tolist()
        print(f"{FAMILIES[seed % len(FAMILIES)]}, error by cycle: {anchored} (chained {chained})")


def report_cost(seed):
    sam = load_sam(hub.resolve(SAM, CATALOG), select_device())
    for duration in (2, 8):
        frames = list(simulate_clip(seed, duration).frames)
        times, camera = np.arange(len(frames)) / FPS, CameraMotion(np.tile(np.eye(3), (len(frames), 1, 1)))
        flow = read_flow(Shot(frames, frames, times, times, camera), no_op_progress)
        started = time.process_time()
        regions = segment_deformable_object(sam, flow, None, no_op_progress)
        segmented = time.process_time()
        DeformableTrack.from_regions(frames, regions, no_op_progress)
        mask_time, point_time = segmented - started, time.process_time() - segmented
        tracemalloc.start()
        track = DeformableTrack.from_regions(frames, regions, no_op_progress)
        result_bytes, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(
            f"{len(track.regions)} frames: masks {mask_time:.1f} CPU-s, points {point_time:.2f} CPU-s "
            f"({point_time / mask_time:.0%}), working memory {(peak_bytes - result_bytes) / 1e6:.1f} MB, "
            f"result {result_bytes / 1e6:.1f} MB"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=50)
    parser.add_argument("--cost", action="store_true")
    args = parser.parse_args()
    report_accuracy(np.arange(args.clips))
    report_drift([FAMILIES.index(family) for family in ("flag", "curtain", "jelly")])
    if args.cost:
        report_cost(FAMILIES.index("jelly"))


if __name__ == "__main__":
    main()
