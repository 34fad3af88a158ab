"""Fits the Scene stage's support classifier by ridge regression, and prints its leave-one-out accuracy.

    python benchmarks/fit_support_classifier.py PHOTO_DIRECTORY [PHOTO_DIRECTORY ...]

The directories must hold every photo of benchmarks/photo_labels/development and benchmarks/photo_labels/support.json,
under its label's name. The subject is the region that DINOv2 attends to most. The weights in the pack are overwritten.
"""

import argparse
import json
from pathlib import Path

import harness  # noqa: F401
import numpy as np
from scipy import ndimage

from comfyui_viper.models import hub
from comfyui_viper.models.image import IMAGE_SUFFIXES, read_image
from comfyui_viper.models.motion.scene import dino
from comfyui_viper.models.motion.scene.pipeline import WORKING_SIDE
from comfyui_viper.models.motion.scene.regions import fit_size, get_largest_component, resize_image
from comfyui_viper.models.motion.scene.support_classifier import SUPPORT_KINDS, WEIGHTS_PATH, compute_support_features

LABEL_DIRECTORY = Path(__file__).parent / "photo_labels"
RIDGE_PENALTY = 1.0


def read_support_labels():
    labels = json.loads((LABEL_DIRECTORY / "support.json").read_text())
    labels |= {path.stem: json.loads(path.read_text()) for path in (LABEL_DIRECTORY / "development").glob("*.json")}
    return {name: label["support"] for name, label in sorted(labels.items())}


def extract_features(model, image):
    encoding = model.encode_patches(resize_image(image, *fit_size(image.shape, WORKING_SIDE)))
    attention = ndimage.gaussian_filter(encoding.attention, 1)
    subject = get_largest_component(attention > (attention.mean() + np.percentile(attention, 95)) / 2)
    return compute_support_features(encoding, ndimage.binary_fill_holes(subject))


def fit_weights(features, kinds):
    """Returns the weights, and the kind that each photo gets when the fit leaves it out."""
    targets = np.equal.outer(kinds, SUPPORT_KINDS).astype(float)
    inverse = np.linalg.inv(features @ features.T + RIDGE_PENALTY * np.eye(len(features)))
    coefficients = inverse @ targets
    scores = targets - coefficients / np.diag(inverse)[:, None]
    return features.T @ coefficients, np.array(SUPPORT_KINDS)[scores.argmax(axis=1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo_directories", type=Path, nargs="+")
    files = [path for directory in parser.parse_args().photo_directories for path in directory.iterdir()]
    paths, labels = {path.stem: path for path in files if path.suffix.lower() in IMAGE_SUFFIXES}, read_support_labels()
    if missing := sorted(labels.keys() - paths.keys()):
        parser.error(f"The directories lack these photos: {', '.join(missing)}.")
    model = dino.load_dino(hub.resolve(dino.DINO, dino.CATALOG))
    features = np.array([extract_features(model, read_image(paths[name]).numpy()) for name in labels])
    kinds = np.array(list(labels.values()))
    weights, predictions = fit_weights(features, kinds)
    np.save(WEIGHTS_PATH, weights.astype(np.float32))
    for kind in SUPPORT_KINDS:
        print(f"{kind}: {np.sum(predictions[kinds == kind] == kind)} of {np.sum(kinds == kind)}")


if __name__ == "__main__":
    main()
