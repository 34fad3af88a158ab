"""Scores the Scene stage on labelled photos, and draws contact sheets of its results.

    python benchmarks/scene_real.py PHOTO_DIRECTORY OUTPUT_DIRECTORY

Each photo has a model-labelled JSON file of the same stem under benchmarks/photo_labels, or else beside it. `source` is
the photo's "owner/repository:path" on GitHub, `support` is the expected kind, and `boxes` holds each acceptable subject
as [left, top, right, bottom] in fractions of the image. A subject is correct if its box has an IoU of 0.8 with one.
The sheets show the subject in magenta, its tether in yellow, obstacles in cyan and the support in green, and then the
background. Ghosts are judged by eye.
"""

import argparse
import json
import time
from itertools import batched
from pathlib import Path

import cv2
import harness  # noqa: F401
import numpy as np
from PIL import Image, ImageOps

from comfyui_viper.models import hub
from comfyui_viper.models.image import IMAGE_SUFFIXES, read_image
from comfyui_viper.models.motion import sam
from comfyui_viper.models.motion.config import SAM
from comfyui_viper.models.motion.scene import analyze_scene, crop_and_resize_scene, dino
from comfyui_viper.models.motion.scene.regions import get_bounding_box

LABEL_DIRECTORY = Path(__file__).parent / "photo_labels"
MIN_BOX_IOU = 0.8
TILE_SIDE, SHEET_COLUMNS, SHEET_ROWS = 330, 2, 3
MAGENTA, YELLOW, CYAN, GREEN = (255, 0, 255), (255, 255, 0), (0, 255, 255), (0, 255, 0)


def read_label(photo_path):
    label_path = next(LABEL_DIRECTORY.glob(f"*/{photo_path.stem}.json"), photo_path.with_suffix(".json"))
    return json.loads(label_path.read_text())


def compute_box_iou(first, second):
    overlap = np.prod((np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0))
    return overlap / (np.prod(first[2:] - first[:2]) + np.prod(second[2:] - second[:2]) - overlap)


def draw_tile(scene):
    canvas, support = scene.image.copy(), scene.support
    layers = [(mask, CYAN) for mask in scene.obstacle_masks]
    for mask, color in [*layers, (support.tether_mask, YELLOW), (scene.subject_mask, MAGENTA)]:
        if mask is not None:
            contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
            cv2.drawContours(canvas, contours, -1, color, 2)
    cv2.line(canvas, *((round(x), round(support.surface_y)) for x in support.surface_span), GREEN, 2)
    if support.pivot:
        cv2.circle(canvas, tuple(map(round, support.pivot)), 8, GREEN, cv2.FILLED)
    return np.hstack([ImageOps.pad(Image.fromarray(part), (TILE_SIDE,) * 2) for part in (canvas, scene.background)])


def write_sheets(tiles, output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    tile_count = SHEET_COLUMNS * SHEET_ROWS
    for index, batch in enumerate(batched(tiles, tile_count)):
        padded = [*batch, *[np.zeros_like(batch[0])] * (tile_count - len(batch))]
        sheet = np.vstack([np.hstack(row) for row in batched(padded, SHEET_COLUMNS)])
        Image.fromarray(sheet).save(output_directory / f"scenes_{index}.png")


def run_benchmark(paths, output_directory):
    sam_model = sam.load_sam(hub.resolve(SAM, sam.CATALOG))
    dino_model = dino.load_dino(hub.resolve(dino.DINO, dino.CATALOG))
    tiles, results = [], []
    for path in paths:
        image, label = read_image(path).numpy(), read_label(path)
        start = time.process_time()
        analysis = analyze_scene(sam_model, lambda: dino_model, image)
        analyzed = time.process_time()
        scene = crop_and_resize_scene(analysis)
        seconds = analyzed - start, time.process_time() - analyzed
        mask = analysis.scene.subject_mask
        box = np.array(get_bounding_box(mask)) / (mask.shape[::-1] * 2)
        iou = max(compute_box_iou(box, np.array(expected)) for expected in label["boxes"])
        results.append((iou >= MIN_BOX_IOU, scene.support.kind == label["support"], *seconds))
        tiles.append(draw_tile(scene))
        print(
            f"{path.stem:28} box IoU {iou:.2f}  {scene.support.kind:8} (expected {label['support']:8})  "
            f"{len(scene.obstacle_masks):2} obstacles  {seconds[0]:.1f} CPU-s",
            flush=True,
        )
    write_sheets(tiles, output_directory)
    subjects, supports, analysis_seconds, framing_seconds = np.array(results).T
    print(f"Subject: {subjects.sum():.0f} of {len(paths)}. Support: {supports.sum():.0f} of {len(paths)}.")
    print(f"Median CPU-s: analysis {np.median(analysis_seconds):.1f}, framing {np.median(framing_seconds):.2f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    photos = sorted(path for path in arguments.photo_directory.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    run_benchmark(photos, arguments.output_directory)
