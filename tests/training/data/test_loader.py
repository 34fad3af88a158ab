"""The examples and noise levels of an epoch."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from comfyui_viper.models.wan.config import A14B
from comfyui_viper.training.data.dataset import Example
from comfyui_viper.training.data.loader import DataLoader, build_epoch
from support.training import prepare_test_run


@pytest.mark.parametrize(("own_count", "repeats", "expected_count"), [(2, 0, 8), (25, 0, 4), (200, 0, 1), (2, 3, 3)])
def test_epoch_repeats_own_clips_among_simulated_ones(own_count, repeats, expected_count):
    own_examples, simulated = (
        [Example(Path(), "", (), event=event) for _ in range(count)]
        for event, count in (("", own_count), ("roll", 100))
    )
    counts = Counter(build_epoch(own_examples + simulated, repeats))
    assert {counts[example] for example in own_examples} == {expected_count}
    assert {counts[example] for example in simulated} == {1}
    assert build_epoch(own_examples, repeats) == own_examples


@pytest.mark.parametrize(("experts", "trains_low_noise"), [(None, False), ("both", True)])
def test_a14b_trains_only_high_noise_expert_by_default(tmp_path, write_test_config, experts, trains_low_noise):
    context = prepare_test_run(write_test_config(tmp_path, train={"experts": experts}))
    data = DataLoader(context.config, "transfer", context.training, context.cache, None)
    sigmas = [sigma for position in range(200) for sigma, _ in data.get_item(position).noise_settings]
    assert len(context.wan.dits) == 1 + trains_low_noise
    assert (min(sigmas) < A14B.expert_boundary) == trains_low_noise
    assert np.median(sigmas) > 0.95
