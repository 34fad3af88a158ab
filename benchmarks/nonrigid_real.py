"""Deformation and fluids on filmed clips, with the real SAM weights and no hint, and their guides on real photos.

    python benchmarks/nonrigid_real.py CLIP_DIRECTORY OUTPUT_DIRECTORY [--photos PHOTO...]

Beside each clip is NAME.json, as in nonrigid_labels: its `kind` (null if it has to be refused), its `period` if it has
one, and optionally `start` and `duration`. A label's `ffmpeg_filter` cuts the filmed panel out of its source.

For a deformation, the IoU is the median over the frames that SAM segmented, between that frame's mask and the first
frame's mask warped by the tracks. `clips_N.jpg` shows each mesh or matte, and `guides_N.jpg` each guide, to judge.
With --photos, the measured clips are paired with the photos in order, and the shorter list repeats.
"""

import argparse
import json
import time
from itertools import batched, cycle, islice
from pathlib import Path
from unittest import mock

import cv2
import harness  # noqa: F401
import numpy as np
from guides_real import SETTINGS, analyze_photo, load_cached, load_sam
from PIL import Image, ImageOps

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.motion import measurement
from comfyui_viper.models.motion.rendering.overlay import trace_mesh
from comfyui_viper.models.motion.retargeting import retarget_motion
from comfyui_viper.models.motion.scene import crop_and_resize_scene
from comfyui_viper.models.motion.scene.regions import compute_iou, resize_mask
from comfyui_viper.models.video import VIDEO_SUFFIXES, FileVideoReader

TILE_SIDE, TILE_COUNT, SHEET_ROWS, GREEN = 200, 8, 7, (0, 255, 0)


def measure_overlaps(event):
    """Returns the IoU of the warped first mask in each later frame that SAM segmented, and that of the unwarped one."""
    points, shape = event.points, event.track.shot.frames[0].shape[:2]
    corners = [np.s_[:-1, :-1], np.s_[:-1, 1:], np.s_[1:, 1:], np.s_[1:, :-1]]
    masks = [
        cv2.fillPoly(np.zeros(shape, np.uint8), [each.contour.astype(np.int32)], 1) > 0
        for each in event.track.regions.values()
    ]
    # The lattice is subdivided, so that its cells resolve the mask's outline.
    rows, columns = (4 * side for side in points.positions.shape[1:3])
    x, y = cv2.resize(points.positions[0], (columns, rows)).astype(int).clip(0, np.subtract(shape[::-1], 1)).T
    is_inside, overlaps = masks[0][y, x].T[:-1, :-1], []
    for positions, mask, region in list(zip(points.positions, masks, event.track.regions.values(), strict=True))[1:]:
        if region.is_segmented:
            fine, warped = cv2.resize(positions, (columns, rows)).astype(np.int32), np.zeros(shape, np.uint8)
            for quad in np.stack([fine[corner] for corner in corners], 2)[is_inside]:
                cv2.fillConvexPoly(warped, quad, 1)
            overlaps.append((compute_iou(warped > 0, mask), compute_iou(masks[0], mask)))
    return np.median(overlaps, 0).tolist()


def draw_row(caption, images):
    row = np.zeros((TILE_SIDE, TILE_SIDE * TILE_COUNT, 3), np.uint8)
    for index, image in enumerate(images):
        row[:, index * TILE_SIDE :][:, :TILE_SIDE] = ImageOps.pad(Image.fromarray(image), (TILE_SIDE, TILE_SIDE))
    for color, thickness in (((0, 0, 0), 3), ((255, 255, 0), 1)):
        cv2.putText(row, caption, (4, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.5, color, thickness)
    return row


def draw_event(event):
    """Yields frames of the clip with the mesh or the matte."""
    shot, indices = event.track.shot, list(event.track.regions)
    for step in np.linspace(0, len(indices) - 1, TILE_COUNT).astype(int):
        frame = shot.frames[indices[step]].copy()
        if event.points:
            yield cv2.polylines(frame, np.int32(trace_mesh(event.points, step)), False, GREEN, 1 + len(frame) // 400)
            continue
        is_fluid = resize_mask(event.matte[step], *shot.size.tolist())
        frame[is_fluid] = frame[is_fluid] // 2 + np.uint8(GREEN) // 2
        yield frame


def evaluate_clip(path):
    """Returns the Motion or None, a line of figures, and a row of the contact sheet."""
    label, started = json.loads(path.with_suffix(".json").read_bytes()), time.process_time()
    reader = FileVideoReader(path, label.get("start", 0), label.get("duration", 0))
    with mock.patch.object(measurement, "measure_event", wraps=measurement.measure_event) as spy:
        try:
            motion = measurement.track_motion(load_sam(), reader)
        except ViperError as error:
            return None, f"refused (expected {label['kind']}): {str(error).partition('. ')[0]}", None
    line = f"{motion.kind} (expected {label['kind']}), {time.process_time() - started:.0f} CPU-s"
    if motion.is_rigid:
        return None, line, None
    event = spy.call_args.args[0]
    if event.points:
        line += ", IoU {:.2f} (unwarped {:.2f})".format(*measure_overlaps(event))
        line += f", period {motion.to_json()['period']} (expected {label.get('period')})"
    return motion, line, draw_row(path.stem, draw_event(event))


def draw_guide(caption, motion, analysis):
    try:
        guide = retarget_motion(motion, crop_and_resize_scene(analysis, 0, 0), SETTINGS)
    except ViperError as error:
        return draw_row(f"{caption}: {error}", [])
    last = min((motion.end - motion.start) * SETTINGS.fps, SETTINGS.length - 1)
    last = min(last, 1.5 * SETTINGS.fps * motion.dynamics.period) if motion.dynamics.period else last
    return draw_row(caption, (guide.frames[np.linspace(0, last, TILE_COUNT).round()] * 255).byte().numpy())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", type=Path)
    parser.add_argument("output", type=Path, help="also keeps each clip's and photo's result between runs")
    parser.add_argument("--photos", type=Path, nargs="+", default=[])
    parser.add_argument("--pairs", type=int, default=20)
    args = parser.parse_args()
    motions, rows = {}, []
    for path in sorted(path for path in args.clips.rglob("*") if path.suffix.lower() in VIDEO_SUFFIXES):
        motion, line, row = load_cached(args.output / "clips", path, evaluate_clip)
        print(f"{path.parent.name}/{path.stem}: {line}", flush=True)
        if motion:
            motions[path.stem] = motion
            rows.append(row)
    save_sheets(rows, args.output, "clips")
    pairs = islice(zip(cycle(motions), cycle(args.photos)), args.pairs)
    rows = [
        draw_guide(f"{name}, {photo.stem}", motions[name], load_cached(args.output / "photos", photo, analyze_photo))
        for name, photo in pairs
    ]
    save_sheets(rows, args.output, "guides")


def save_sheets(rows, directory, name):
    for index, batch in enumerate(batched(rows, SHEET_ROWS)):
        Image.fromarray(np.vstack(batch)).save(directory / f"{name}_{index}.jpg")


if __name__ == "__main__":
    main()
