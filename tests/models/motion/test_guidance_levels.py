"""The levels, masks and schedules of TimeToMoveGuidance, without a model."""

from itertools import pairwise

import pytest
import torch

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.motion.config.guidance import GuidanceSettings
from comfyui_viper.models.motion.frame_grid import WAN
from comfyui_viper.models.motion.guidance import TimeToMoveGuidance, compute_levels, compute_snr
from comfyui_viper.models.wan.flow_matching import shift_sigma

PUBLISHED_LEVELS = shift_sigma(1 - 3 / 50, 3), shift_sigma(1 - 7 / 50, 3)


def make_sigmas(steps, shift=5):
    return [shift_sigma(1 - step / steps, shift) for step in range(steps + 1)]


def make_guidance(background_sigma, foreground_sigma):
    mask = torch.tensor([True, False]).view(1, 1, 1, 1, 2)
    return TimeToMoveGuidance(torch.ones(1, 1, 1, 1, 2), mask, background_sigma, foreground_sigma)


@pytest.mark.parametrize("cell_count", [130, 162, 730, 6240])
def test_masks_down_to_the_smallest_published_one_get_the_published_levels(cell_count):
    assert compute_levels(16 * cell_count, GuidanceSettings()) == pytest.approx(PUBLISHED_LEVELS)


def test_a_quarter_of_that_mask_doubles_only_the_subjects_signal():
    background, foreground = compute_levels(16 * 130 / 4, GuidanceSettings())
    assert background == pytest.approx(PUBLISHED_LEVELS[0])
    assert compute_snr(foreground) == pytest.approx(2 * compute_snr(PUBLISHED_LEVELS[1]))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (GuidanceSettings(1, 0.5, 0.3), (0.5, 0.3)),
        (GuidanceSettings(3, 0.75, 0.5), (0.5, 0.25)),
        (GuidanceSettings(1, 0.1), (0.1, 0.1)),
        (GuidanceSettings(1, foreground_sigma=0.99), (0.99, 0.99)),
        (GuidanceSettings(1, 1.0, 0.9), (1.0, 0.9)),
    ],
)
def test_given_levels_replace_the_automatic_ones(settings, expected):
    assert compute_levels(16, settings) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (GuidanceSettings(1, 0.5, 0.6), "at most background_sigma"),
        (GuidanceSettings(1, 1.0, 1.0), "nothing follows"),
        (GuidanceSettings(1, 1.5), "background_sigma is 1.5"),
        (GuidanceSettings(float("nan")), "strength is nan"),
    ],
)
def test_invalid_settings_are_refused(settings, message):
    with pytest.raises(ViperError, match=message):
        compute_levels(16, settings)


def test_a_subject_between_the_mask_samples_keeps_one_cell():
    masks = torch.zeros(1, 9, 32, 32)
    masks[:, :5, 9:14, 17:22] = 1
    guidance = TimeToMoveGuidance.from_masks(torch.zeros(1, 16, 3, 4, 4), masks, WAN, GuidanceSettings())
    assert guidance.mask[0, 0].nonzero().tolist() == [[0, 1, 2], [1, 1, 2]]


@pytest.mark.parametrize("is_truncated", [False, True])
@pytest.mark.parametrize("steps", [4, 7, 20, 50])
def test_the_guides_contribution_does_not_depend_on_the_steps(steps, is_truncated):
    guidance, sigmas = make_guidance(*PUBLISHED_LEVELS), make_sigmas(steps)
    sigmas = guidance.truncate_schedule(sigmas) if is_truncated else sigmas
    zeros = torch.zeros_like(guidance.latents)
    state = guidance.add_noise(zeros, sigmas[0])
    for sigma, next_sigma in pairwise(sigmas[:-1]):
        state = torch.lerp(guidance.blend_prediction(zeros, sigma, sigmas), state, next_sigma / sigma)
    expected = [compute_snr(level) for level in reversed(PUBLISHED_LEVELS)]
    assert (state / sigmas[-2]).flatten().tolist() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("levels", "sigmas", "expected"),
    [
        pytest.param((0.95, 0.7), [1, 0.8, 0.5, 0], [0.95, 0.8, 0.5, 0], id="in the first step"),
        pytest.param((0.81, 0.7), [1, 0.8, 0.5, 0], [0.81, 0.5, 0], id="a short first step is merged"),
        pytest.param((0.81, 0.7), [1, 0.8], [0.81, 0.8], id="a sampler's last sigma is kept"),
        pytest.param((0.4, 0.2), [1, 0.8, 0.5, 0], [0.4, 0.2, 0], id="the final step is split"),
        pytest.param((0.95, 0.2), [1, 0.8, 0.5, 0], [0.95, 0.8, 0.5, 0], id="but only with a spare step"),
        pytest.param((0.4, 0.2), [1, 0.8, 0.5], [0.5], id="wholly above the levels"),
        pytest.param((0.9, 0.2), [0.8, 0.5, 0], [0.8, 0.5, 0], id="a later sampler"),
    ],
)
def test_the_schedule_starts_at_the_background_level(levels, sigmas, expected):
    assert make_guidance(*levels).truncate_schedule(sigmas) == expected


def test_tokens_that_act_only_in_a_merged_step_are_refused():
    with pytest.raises(ViperError, match="Widen the physics' range"):
        make_guidance(0.81, 0.7).check_token_range((0.7, 0.805), [1, 0.8, 0.5, 0])


def test_a_prediction_at_a_samplers_final_sigma_is_guided_above_the_release():
    guidance = make_guidance(0.9, 0.5)
    assert guidance.blend_prediction(torch.zeros(1, 1, 1, 1, 2), 0.7, [0.9, 0.7]).flatten().tolist() == [1, 0]
