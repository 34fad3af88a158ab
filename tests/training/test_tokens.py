"""The adapter as a token source."""

import torch

from comfyui_viper.models.mllm import load_mllm
from comfyui_viper.training.tokens import AdapterTokenSource
from support.mllms import make_noise_clip, make_random_adapter


def test_finalized_adapter_reproduces_training_tokens(tiny_qwen):
    mllm = load_mllm(tiny_qwen)
    segments = [
        mllm.build_video_prompt("Watch.", make_noise_clip(frames)) + mllm.build_question_prompt("How?")
        for frames in (2, 4, 6, 8)
    ]
    anchor, *prefixes = map(mllm.prefill, segments)
    source = AdapterTokenSource(make_random_adapter("tiny"), mllm, anchor)
    source.calibrate_statistics(prefixes, 3)
    adapter = source.finalize_adapter()
    features = torch.cat([mllm.compute_query_states(segment, adapter.query_tokens) for segment in segments[1:]])
    torch.testing.assert_close(adapter.feature_mean, features.mean(0), atol=1e-4, rtol=0)
    torch.testing.assert_close(adapter.feature_std, features.std(0, correction=0), atol=1e-4, rtol=0)
    torch.testing.assert_close(source.compute_tokens(prefixes), adapter(features), atol=2e-3, rtol=0)
