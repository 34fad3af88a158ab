"""How right TrackMotion is on filmed clips, with the real SAM weights and no hint.

Give a directory of clips. Beside each is NAME.json with a measurement made by other means: `kind`, `times`, `centres`
(x and y in displayed pixels, or null), `diameter`, `object_count`, `restitution` and `period` (or null), and optionally
`also_kinds`, `start` and `duration`.

A clip is right if its kind is, one object's median distance from the labelled path is under half a diameter, and the
restitution is within 0.05 and the period within 3% wherever the label has them for that kind.
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

import harness  # noqa: F401
import numpy as np

from comfyui_viper.models import hub
from comfyui_viper.models.devices import select_device
from comfyui_viper.models.motion.config import SAM
from comfyui_viper.models.motion.errors import NoMotionError
from comfyui_viper.models.motion.measurement import track_motion
from comfyui_viper.models.motion.rendering.plot import draw_motion
from comfyui_viper.models.motion.sam import CATALOG, load_sam
from comfyui_viper.models.video import VIDEO_SUFFIXES, FileVideoReader


def measure_path_error(motion, label):
    """Returns the smallest median distance of an object from the labelled centres, in diameters."""
    gaps = abs(motion.times[:, None] + motion.offset - np.array(label["times"]))
    expected = np.array([centre or (np.nan, np.nan) for centre in label["centres"]])
    expected[gaps.min(0) > np.median(np.diff(label["times"])) / 2] = np.nan
    distances = [np.linalg.norm(each.centres[gaps.argmin(0)] - expected, axis=1) for each in motion.objects]
    medians = [np.nanmedian(each) for each in distances if np.isfinite(each).any()]
    return min(medians, default=np.inf) / label["diameter"]


def score_motion(motion, label):
    """Returns the names of the checks that fail, and a line of figures."""
    path_error, actual = measure_path_error(motion, label), motion.to_json()
    checks = {"kind": motion.kind in (label["kind"], *label.get("also_kinds", ())), "path": path_error < 0.5}
    figures = [
        f"{motion.kind}, {path_error:.2f} diameters apart, objects {len(motion.objects)}/{label['object_count']}"
    ]
    for name, tolerance in (("restitution", 0.05), ("period", 0.03 * (label.get("period") or 0))):
        if label.get(name) is not None and motion.kind == label["kind"]:
            checks[name] = actual[name] is not None and abs(actual[name] - label[name]) <= tolerance
        if label.get(name) is not None or actual[name] is not None:
            figures.append(f"{name} {actual[name]}/{label.get(name)}")
    figures.append(f"contacts {len(motion.contacts)}/{len(label.get('contacts') or ())}")
    return [name for name, passed in checks.items() if not passed], ", ".join(figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--pattern", default="*", help="of the clips' file names")
    parser.add_argument("--overlays", type=Path, help="a directory for each clip's plot")
    args = parser.parse_args()
    sam, outcomes = load_sam(hub.resolve(SAM, CATALOG), select_device()), Counter()
    for clip in sorted(path for path in args.directory.glob(args.pattern) if path.suffix.lower() in VIDEO_SUFFIXES):
        label, started = json.loads(clip.with_suffix(".json").read_bytes()), time.process_time()
        try:
            motion = track_motion(sam, FileVideoReader(clip, label.get("start") or 0, label.get("duration") or 0))
        except NoMotionError as error:
            outcome, details = "refused", str(error).partition(". ")[0]
        else:
            failures, details = score_motion(motion, label)
            outcome, details = ("wrong", f"{' and '.join(failures)}; {details}") if failures else ("right", details)
            if args.overlays:
                args.overlays.mkdir(parents=True, exist_ok=True)
                draw_motion(motion).save(args.overlays / f"{clip.stem}.png")
        outcomes[outcome] += 1
        print(f"{clip.name}: {outcome}: {details} ({time.process_time() - started:.0f} CPU-s)", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))


if __name__ == "__main__":
    main()
