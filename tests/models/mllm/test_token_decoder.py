"""The CUDA graph against eager decoding. test_mllm.py compares eager decoding with transformers."""

import os

import pytest
import torch

from comfyui_viper.models.devices import select_device
from comfyui_viper.models.mllm import load_mllm
from support.mllms import make_noise_clip

pytestmark = pytest.mark.skipif(not os.environ.get("VIPER_GPU"), reason="needs a GPU and VIPER_GPU=1")


@pytest.fixture
def mllm(tiny_qwen):
    mllm = load_mllm(tiny_qwen, select_device("cuda"))
    mllm.stop_ids = set()
    return mllm


def generate_reply(mllm):
    prefix = mllm.prefill(mllm.build_video_prompt("", make_noise_clip()))
    return mllm.generate(prefix, mllm.build_question_prompt("What happens?"), 40, temperature=1.0)


def test_the_graph_gives_the_eager_tokens_without_calling_the_layers(mllm):
    calls = []
    mllm.layers.head.register_forward_hook(lambda *_: calls.append(torch.cuda.is_current_stream_capturing()))
    actual = generate_reply(mllm)
    assert calls == [False, False, True]
    mllm.allow_cuda_graph = False
    assert actual == generate_reply(mllm)


def test_cancelling_during_the_capture_leaves_the_model_usable(mllm):
    def cancel_capture(*_):
        if torch.cuda.is_current_stream_capturing():
            raise InterruptedError

    expected = generate_reply(mllm)
    with mllm.layers.norm.register_forward_hook(cancel_capture), pytest.raises(InterruptedError):
        generate_reply(mllm)
    assert generate_reply(mllm) == expected
