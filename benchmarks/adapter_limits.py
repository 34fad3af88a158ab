"""Finds where restitution is lost between a reference clip and the miniature's adapter.

    python benchmarks/adapter_limits.py [MLLM]

Two kernel ridge regressions are fitted to the true restitution of the adapter's randomized references, and tested on
the sets of references.py. Both use the frames that the MLLM gets. One has an RBF kernel on the moving object's height,
which is independent of appearance. The other is linear on the visual tokens, the language model's only view of a clip.
"""

import argparse
import tempfile
from pathlib import Path

import harness  # noqa: F401
import torch
from references import CLIP_COUNTS, CLIP_WRITERS, sample_test_cases

from comfyui_viper.demo import WEIGHTS_DIRECTORY, retrain
from comfyui_viper.models import hub
from comfyui_viper.models.devices import select_device
from comfyui_viper.models.mllm import CATALOG, load_mllm
from comfyui_viper.models.physics.adapter import Adapter
from comfyui_viper.models.physics.encode import build_encoder_prompt
from comfyui_viper.training.data.references import ReferenceClip

SETTINGS = Adapter.load(WEIGHTS_DIRECTORY / "adapter-transfer.safetensors").settings
RIDGE_PENALTY = 0.03


@torch.no_grad()
def encode_visual_tokens(mllm, segment):
    return mllm.encode_frames(segment.visuals[0])[0].float().cpu()


def measure_heights(frames):
    """Returns the moving object's y in each frame, scaled so that frame 0 is 0 and the lowest point is 1."""
    weights = (frames[:, None].float() - frames).abs().sum(-1).mean(1).pow(3).sum(2) + 1e-6
    centroid_y = weights @ torch.arange(frames.shape[1]).float() / weights.sum(1)
    return (centroid_y - centroid_y[0]) / (centroid_y.max() - centroid_y[0]).clamp(min=1)


def extract_features(mllm, clips):
    features = []
    for path in clips:
        segment, clip = build_encoder_prompt(mllm, SETTINGS, ReferenceClip(path).read_frames)
        frame_indices = torch.arange(SETTINGS.frames).clamp(max=len(clip.frames) - 1)  # a short action has fewer frames
        tokens = encode_visual_tokens(mllm, segment).view(len(clip.frames), -1)
        features.append((measure_heights(clip.frames)[frame_indices], tokens[frame_indices].flatten()))
    return [torch.stack(column) for column in zip(*features, strict=True)]


def compute_rbf_kernel(a, b):
    return torch.exp(-torch.cdist(a, b).square())


def compute_linear_kernel(a, b):
    return a @ b.T


def evaluate_regression(kernel, train_features, train_targets, test_features, test_targets):
    """Returns the Pearson correlation of kernel ridge regression's predictions with `test_targets`."""
    train_features, test_features = train_features - train_features.mean(0), test_features - train_features.mean(0)
    gram = kernel(train_features, train_features)
    weights = torch.linalg.solve(
        gram + RIDGE_PENALTY * gram.diag().mean() * torch.eye(len(gram)), train_targets - train_targets.mean()
    )
    return float(torch.corrcoef(torch.stack([kernel(test_features, train_features) @ weights, test_targets]))[0, 1])


def main(directory, name):
    mllm = load_mllm(hub.resolve(name, CATALOG), select_device())
    train_targets = retrain.write_pairs(directory, retrain.TOSS_PAIRS, retrain.RANDOMIZED_PAIRS).restitution
    heights, tokens = extract_features(mllm, sorted(directory.glob("reference-*"))[retrain.TOSS_PAIRS :])
    for set_name in ("varied", "sharp", "phone", "mujoco"):
        scenes, _ = sample_test_cases(CLIP_COUNTS[set_name])
        test_heights, test_tokens = extract_features(mllm, CLIP_WRITERS[set_name](directory / set_name, scenes))
        correlation = evaluate_regression(compute_rbf_kernel, heights, train_targets, test_heights, scenes.restitution)
        line = f"{len(scenes)} {set_name}: heights {correlation:.2f}"
        for count in (len(train_targets) // 4, len(train_targets) // 2, len(train_targets)):
            correlation = evaluate_regression(
                compute_linear_kernel, tokens[:count], train_targets[:count], test_tokens, scenes.restitution
            )
            line += f", tokens of {count} clips {correlation:.2f}"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mllm", nargs="?", default=SETTINGS.mllm)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), args.mllm)
