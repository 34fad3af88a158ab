import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from comfyui_viper.models import video
from comfyui_viper.models.wan.config import A14B
from comfyui_viper.training.fitting.augmentation import augment_clip, compute_loss_weights
from comfyui_viper.training.fitting.clips import read_fit_clips
from comfyui_viper.training.fitting.settings import FitSettings


def make_fit_clip(frames, fps=30, wan_config=A14B):
    reader = video.TensorVideoReader(torch.from_numpy(np.stack(frames)), fps)
    return read_fit_clips([reader], wan_config, FitSettings().resolve_for_model(wan_config))[0]


def test_augmentations_vary_crop_and_color_and_loss_weights_cover_the_object():
    source_frames = np.full((40, 160, 240, 3), 128, np.uint8)
    for index, frame in enumerate(source_frames):
        frame[20 + 2 * index : 30 + 2 * index, 150:160] = (220, 30, 30)
    clip, x_positions, dominant_channels = replace(make_fit_clip(list(source_frames)), size=(64, 96)), [], set()
    for index in range(6):
        frames, motion_mask = augment_clip(clip, index % 2 == 1, index / 6, random.Random(index))
        object_mask = (frames.float() - frames.float().median()).abs().amax(3) > 30
        assert object_mask.flatten(1).any(1).all()
        assert motion_mask[object_mask.any(0)].mean() > 0.9
        weights = compute_loss_weights(motion_mask, 64, 96)
        assert weights.mean() == pytest.approx(1)
        assert weights[object_mask.any(0)].mean() > 10 * weights.median()
        x_positions.append(float(object_mask[0].nonzero()[:, 1].float().mean()))
        dominant_channels.add(int(frames[0][object_mask[0]].float().mean(0).argmax()))
    assert len(set(x_positions)) == 6
    assert min(x_positions) < 48 < max(x_positions)
    assert dominant_channels == {0, 1, 2}
