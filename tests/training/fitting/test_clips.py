import numpy as np
import pytest
import torch

from comfyui_viper.models import video
from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.wan.config import A14B, TI2V
from comfyui_viper.training.fitting.clips import read_fit_clips
from comfyui_viper.training.fitting.settings import FitSettings
from support.clips import render_ball_frame


def make_fit_clip(frames, fps=30, wan_config=A14B):
    reader = video.TensorVideoReader(torch.from_numpy(np.stack(frames)), fps)
    return read_fit_clips([reader], wan_config, FitSettings().resolve_for_model(wan_config))[0]


@pytest.mark.parametrize(("wan_config", "frame_count", "size"), [(A14B, 49, (240, 416)), (TI2V, 73, (480, 832))])
def test_clip_starts_at_the_action_with_the_models_frame_rate_and_default_size(wan_config, frame_count, size):
    clip = make_fit_clip(
        [render_ball_frame(max(0, index / 30 - 4), (60, 104)) for index in range(270)], wan_config=wan_config
    )
    assert 3.7 < clip.sampled.start <= 4
    assert (len(clip.sampled.frames), clip.size) == (frame_count, size)
    expected = torch.from_numpy(render_ball_frame(int((clip.sampled.start + 1) * 30 + 0.1) / 30 - 4, (60, 104)))
    assert torch.equal(clip.sampled.frames[wan_config.fps], expected)


def test_clip_ends_at_a_cut():
    clip = make_fit_clip(
        [render_ball_frame(index / 30) if index < 45 else 255 - render_ball_frame(0) for index in range(90)]
    )
    assert len(clip.sampled.frames) == 21


@pytest.mark.parametrize(("times", "message"), [([0] * 30, "Nothing moves"), (range(0, 12, 2), "under 5 frames")])
def test_clip_with_too_little_motion_is_rejected(times, message):
    with pytest.raises(ViperError, match=message):
        make_fit_clip([render_ball_frame(time / 30) for time in times])
