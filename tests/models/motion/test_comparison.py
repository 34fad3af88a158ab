"""The similarity of two motions, for each kind."""

import numpy as np

from comfyui_viper.models.motion.comparison import compute_similarity
from support.motions import measure_drop, measure_paths

TIMES = np.arange(0, 3, 1 / 30)


def test_similarity_ignores_scale_delay_rate_and_direction_but_not_physics():
    reference = measure_drop(drift=2)
    same = compute_similarity(reference, measure_drop(fps=16, drift=-0.3, height=3, hold=0.9))
    others = [
        measure_drop(restitution=0.6),
        measure_drop(restitution=0.8),
        measure_drop(fall=0.42),
        measure_paths(TIMES, 4 * TIMES + 0j),
    ]
    assert same > 0.95
    # The score is 1 - sqrt(1 - r^2). A restitution of 0.6 against 0.7, or a 16% shorter fall, still has a correlation
    # r of 0.97, which scores 0.75.
    assert max(compute_similarity(reference, other) for other in others) < 0.8


def test_similarity_allows_for_slow_motion():
    slow = measure_drop(seconds=10, fall=2.0)
    assert compute_similarity(slow, measure_drop(), speed=4) > 0.95 > 0.6 > compute_similarity(slow, measure_drop())


def test_a_swing_is_compared_by_its_period_whatever_its_length():
    def measure_swing(period, length):
        return measure_paths(TIMES, length * 1j * np.exp(0.5j * np.cos(2 * np.pi * TIMES / period)))

    reference = measure_swing(1.2, 8)
    assert compute_similarity(reference, measure_swing(1.2, 3)) > 0.9
    assert compute_similarity(reference, measure_swing(1.5, 8)) < 0.5


def test_a_slide_is_compared_by_its_speed_profile_whatever_its_slope():
    reference = measure_paths(TIMES, (2 + 1j) * TIMES**2)
    assert compute_similarity(reference, measure_paths(TIMES, -(TIMES**2) + 0j)) > 0.95
    assert compute_similarity(reference, measure_paths(TIMES, 9 * TIMES - 1.4 * TIMES**2 + 0j)) < 0.7


def test_a_collision_is_compared_by_both_objects():
    def measure_collision(restitution):
        before, after = 4 * (TIMES - 1).clip(max=0), 2 * (TIMES - 1).clip(min=0)
        return measure_paths(TIMES, before + (1 - restitution) * after + 0j, 1 + (1 + restitution) * after + 0j)

    reference = measure_collision(0.9)
    assert compute_similarity(reference, measure_collision(0.9)) > 0.95
    assert compute_similarity(reference, measure_collision(0.3)) < 0.6
