"""Which steps an edit repeats. test_scene_pipeline.py compares the results, with the real models."""

import weakref
from unittest.mock import Mock

import numpy as np
import pytest

from comfyui_viper.models.motion.scene import cache

STEPS = ("analyze_image", "find_subject", "complete_scene")
IMAGE, FIRST_POINT, SECOND_POINT = np.zeros((4, 4, 3), np.uint8), (0.2, 0.2), (0.8, 0.8)


class StepResult:
    pass


@pytest.fixture
def step_results(monkeypatch):
    """Maps each step to weak references to its results."""
    results = {step: [] for step in STEPS}
    for step, references in results.items():

        def run_step(*_, references=references):
            references.append(weakref.ref(result := StepResult()))
            return result

        monkeypatch.setattr(cache, step, run_step)
    return results


@pytest.mark.parametrize(
    ("changes", "expected_steps"),
    [
        ({}, ()),
        ({"points": (FIRST_POINT, SECOND_POINT)}, STEPS[2:]),
        ({"points": (SECOND_POINT,)}, STEPS[1:]),
        ({"points": ()}, STEPS[1:]),
        ({"image": IMAGE + 1}, STEPS),
        ({"mask": np.eye(4)}, STEPS),
        ({"sam_name": "other"}, STEPS),
    ],
)
def test_a_change_repeats_only_the_steps_that_depend_on_it(step_results, changes, expected_steps):
    load_sam, arguments = Mock(), {"sam_name": "sam", "image": IMAGE, "points": (FIRST_POINT,)}
    scene_cache = cache.SceneCache(load_sam, Mock())
    scene_cache.analyze_scene(**arguments)
    scene_cache.analyze_scene(**arguments | changes)
    assert tuple(step for step in STEPS if len(step_results[step]) == 2) == expected_steps
    assert load_sam.call_count == (2 if expected_steps else 1)


def test_the_least_recently_used_results_are_freed(step_results):
    scene_cache = cache.SceneCache(Mock(), Mock())
    first = scene_cache.analyze_scene("sam", IMAGE)
    for level in range(1, 9):
        scene_cache.analyze_scene("sam", IMAGE + level)
        assert scene_cache.analyze_scene("sam", IMAGE) is first
    live_counts = [sum(reference() is not None for reference in step_results[step]) for step in STEPS]
    assert live_counts == [cache.MAX_CACHED_IMAGES, cache.MAX_CACHED_SUBJECTS, cache.MAX_CACHED_SCENES]
