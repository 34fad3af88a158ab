import torch

from comfyui_viper.training.data.references import augment_appearance
from support.clips import render_ball_frame


def test_augmentation_changes_the_appearance_and_keeps_the_motion():
    frames = torch.stack([torch.from_numpy(render_ball_frame(time / 10)) for time in range(6)])

    def compute_motion_y(clip):
        change = clip.float().diff(dim=0).abs().sum((2, 3))
        return (change * torch.arange(change.shape[1])).sum(1) / change.sum(1)

    augmentations = [augment_appearance(frames, seed) for seed in range(8)]
    assert len({tuple(augmented[0, 0, 0].tolist()) for augmented in augmentations}) == 8
    assert all(
        (compute_motion_y(augmented) - compute_motion_y(frames)).abs().max() < 1.5 for augmented in augmentations
    )
