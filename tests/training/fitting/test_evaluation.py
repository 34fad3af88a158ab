import numpy as np
import pytest

from comfyui_viper.training.fitting.evaluation import FitEvaluation
from support.mllms import make_seeded_noise


@pytest.mark.parametrize(
    ("gain", "control_gain", "expected"),
    [(0.2, 0.0, "Passed"), (0.2, 0.2, "looks and not its timing"), (0.0, -0.2, "no better than none")],
)
def test_verdict_requires_a_significant_gain_over_baseline_and_control(gain, control_gain, expected):
    baseline, noise = make_seeded_noise("losses", 12).exp().numpy(), 0.05 * make_seeded_noise("scatter", 2, 12).numpy()
    evaluation = FitEvaluation(
        baseline * np.exp(noise[0] - gain), baseline, baseline * np.exp(noise[1] - control_gain), baseline
    )
    assert expected in evaluation.format_summary()
    assert evaluation.passed == (expected == "Passed")
    assert evaluation.passed == ("Try " not in evaluation.format_summary())


def test_tokens_with_no_effect_fail():
    losses = make_seeded_noise("losses", 12).exp().numpy()
    evaluation = FitEvaluation(losses, losses, losses, losses)
    assert not evaluation.beats_baseline
    assert not evaluation.passed
