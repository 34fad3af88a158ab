"""Makes a guide at default settings for pairs of real clips and photos, and draws contact sheets to judge by eye.

    python benchmarks/guides_real.py CLIP_DIRECTORY PHOTO_DIRECTORY OUTPUT_DIRECTORY [--labelled] [--track-back 8]

Clips and photos are paired in the order of their names, and the shorter list repeats. --labelled takes the pairs in
benchmarks/photo_labels/guides.json instead. A JSON file beside a clip may give its "start" and "duration". A sheet's
row shows the image, five frames of the guide, and the subject's x (blue) and y (red) over time, with the reference's
contacts in grey. --track-back tracks that many of the guides and prints their figures beside the reference's. The last
lines are the cost of a changed setting, and the memory at two lengths.
"""

import argparse
import io
import json
import pickle
import time
from functools import cache, partial
from itertools import batched, cycle, islice
from pathlib import Path

import cv2
import harness
import numpy as np
from PIL import Image, ImageOps

from comfyui_viper.models import hub
from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.image import IMAGE_SUFFIXES, read_image
from comfyui_viper.models.motion import sam
from comfyui_viper.models.motion.config import SAM
from comfyui_viper.models.motion.measurement import track_motion
from comfyui_viper.models.motion.rendering.preview import GuidePreview
from comfyui_viper.models.motion.retargeting import GuideSettings, retarget_motion
from comfyui_viper.models.motion.scene import analyze_scene, crop_and_resize_scene, dino
from comfyui_viper.models.video import FileVideoReader, TensorVideoReader
from comfyui_viper.models.video.source import VIDEO_SUFFIXES

SETTINGS = GuideSettings(length=81, fps=16)
TARGET_SECONDS = 1.5
LABEL_PATH = Path(__file__).parent / "photo_labels" / "guides.json"
TILE_SIDE, CAPTION_HEIGHT, SHEET_ROWS, SHOWN_FRAME_COUNT = 270, 20, 6, 5
BLUE, RED, GREY, WHITE = (90, 150, 255), (255, 90, 90), (110, 110, 110), (255, 255, 255)


@cache
def load_sam():
    return sam.load_sam(hub.resolve(SAM, sam.CATALOG))


@cache
def load_dino():
    return dino.load_dino(hub.resolve(dino.DINO, dino.CATALOG))


def load_cached(directory, path, compute):
    """`compute(path)`, which is kept in `directory` between runs."""
    file = directory / f"{path.stem}.pkl"
    if not file.exists():
        directory.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pickle.dumps(compute(path)))
    return pickle.loads(file.read_bytes())


def track_clip(path):
    label = json.loads(label_path.read_text()) if (label_path := path.with_suffix(".json")).exists() else {}
    return track_motion(load_sam(), FileVideoReader(path, label.get("start", 0), label.get("duration", 0)))


def analyze_photo(path):
    return analyze_scene(load_sam(), load_dino, read_image(path).numpy())


def select_frames(guide):
    """The indices of the last frame and of those that differ most from the first and from each other."""
    points, indices = guide.points.flatten(1).numpy(), [0, len(guide.points) - 1]
    while len(indices) <= SHOWN_FRAME_COUNT:
        indices.append(int(np.linalg.norm(points[:, None] - points[indices], axis=2).min(1).argmax()))
    return sorted(indices)


def draw_plot(guide, motion):
    canvas, offsets = np.zeros((TILE_SIDE, TILE_SIDE, 3), np.uint8), (guide.points[:, 0] - guide.points[0, 0]).numpy()
    start = motion.contacts[0] if "first rebound" in " ".join(guide.notes) else motion.start
    for contact in motion.contacts:
        x = round((contact - start) * SETTINGS.fps / (SETTINGS.length - 1) * TILE_SIDE)
        cv2.line(canvas, (x, 0), (x, TILE_SIDE), GREY)
    for values, color in zip(offsets.T / max(abs(offsets).max(), 1), (BLUE, RED), strict=True):
        points = np.stack([np.linspace(0, 1, len(values)), 0.5 + 0.48 * values], 1) * TILE_SIDE
        cv2.polylines(canvas, [points.round().astype(np.int32)], False, color, 1, cv2.LINE_AA)
    return canvas


def draw_row(caption, guide=None, motion=None):
    row = np.zeros((TILE_SIDE + CAPTION_HEIGHT, TILE_SIDE * (SHOWN_FRAME_COUNT + 2), 3), np.uint8)
    cv2.putText(row, caption, (4, CAPTION_HEIGHT - 5), cv2.FONT_HERSHEY_SIMPLEX, 0.5, WHITE)
    if guide:
        preview, indices = GuidePreview(guide), select_frames(guide)
        images = [preview, *(Image.fromarray((guide.frames[index] * 255).byte().numpy()) for index in indices[1:])]
        tiles = [np.array(ImageOps.pad(image.copy(), (TILE_SIDE, TILE_SIDE))) for image in images]
        row[CAPTION_HEIGHT:] = np.hstack([*tiles, draw_plot(guide, motion)])
    return row


def format_figures(motion):
    figures = {"restitution": motion.restitution, "period": motion.dynamics.period}
    intervals = np.diff(motion.contacts)[:3].round(2).tolist()
    return " ".join(
        [motion.kind, *(f"{name} {value:.2f}" for name, value in figures.items() if value is not None)]
        + [f"contact intervals {intervals}"] * bool(intervals)
    )


def report_tracking(guide, motion):
    try:
        actual = format_figures(track_motion(load_sam(), TensorVideoReader(guide.frames, SETTINGS.fps)))
    except ViperError as error:
        actual = f"refused: {error}"
    print(f"     reference: {format_figures(motion)}\n     guide:     {actual}", flush=True)


def make_previewed_guide(motion, analysis, length):
    """What RetargetMotion does once the image is analyzed."""
    guide = retarget_motion(motion, crop_and_resize_scene(analysis, 832, 480), GuideSettings(length, SETTINGS.fps))
    GuidePreview(guide).save(io.BytesIO(), "WEBP", save_all=True, method=0, quality=85)
    return guide.frames.nbytes + guide.masks.nbytes


def report_cost(pairs):
    """For the pairs whose subject fits a crop of 832 x 480."""
    seconds = {}
    for motion, analysis in pairs:
        start = time.process_time()
        try:
            make_previewed_guide(motion, analysis, SETTINGS.length)
        except ViperError:
            continue
        seconds[time.process_time() - start] = motion, analysis
    median, slowest = np.median(list(seconds)), max(seconds)
    print(f"A changed setting, {len(seconds)} pairs: median {median:.2f} CPU-s, slowest {slowest:.2f}")
    print(f"Over {TARGET_SECONDS} CPU-s: {sum(value > TARGET_SECONDS for value in seconds)} pairs")
    for length in (81, 801):
        peak, output = harness.measure_peak_memory(partial(make_previewed_guide, *seconds[slowest], length))
        print(f"Length {length}: a peak of {peak / 1e6:.0f} MB, for an output of {output / 1e6:.0f} MB")


def select_labelled_pairs(clips, photos):
    """The labelled pairs whose clip and photo are both present."""
    clips, photos = ({path.stem: path for path in paths} for paths in (clips, photos))
    labels = json.loads(LABEL_PATH.read_text())["pairs"]
    return [
        (clips[label["clip"]], photos[label["photo"]])
        for label in labels
        if label["clip"] in clips and label["photo"] in photos
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("clip_directory", "photo_directory", "output_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--pairs", type=int, default=30)
    parser.add_argument("--labelled", action="store_true")
    parser.add_argument("--track-back", type=int, default=0, metavar="N")
    parser.add_argument("--cost", type=int, default=8, metavar="N", help="how many pairs to time")
    args = parser.parse_args()
    clips = sorted(path for path in args.clip_directory.iterdir() if path.suffix.lower() in VIDEO_SUFFIXES)
    photos = sorted(path for path in args.photo_directory.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    rows, pairs = [], []
    selected = select_labelled_pairs(clips, photos) if args.labelled else zip(cycle(clips), cycle(photos))
    for index, (clip, photo) in enumerate(islice(selected, args.pairs)):
        caption = f"{index:2} {clip.stem} + {photo.stem}: "
        try:
            motion = load_cached(args.output_directory / "motions", clip, track_clip)
            analysis = load_cached(args.output_directory / "scenes", photo, analyze_photo)
            caption += f"{motion.kind}, {analysis.scene.support.kind}. "
            guide = retarget_motion(motion, crop_and_resize_scene(analysis), SETTINGS)
        except ViperError as error:
            print(caption := f"{caption}Refused: {error}", flush=True)
            rows.append(draw_row(caption))
            continue
        print(caption := caption + " ".join(guide.notes), flush=True)
        rows.append(draw_row(caption, guide, motion))
        if len(pairs) < args.cost:
            pairs.append((motion, analysis))
        if index * args.track_back % args.pairs < args.track_back:
            report_tracking(guide, motion)
    for index, batch in enumerate(batched(rows, SHEET_ROWS)):
        Image.fromarray(np.vstack(batch)).save(args.output_directory / f"guides_{index}.jpg", quality=88)
    if pairs:
        report_cost(pairs)


if __name__ == "__main__":
    main()
