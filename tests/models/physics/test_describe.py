"""DescribePhysics's prompt construction and reply postprocessing."""

import pytest
import torch

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.mllm import load_mllm
from comfyui_viper.models.physics import prompts
from comfyui_viper.models.physics.describe import Describer, build_request_prompt, postprocess_description
from support.mllms import make_noise_clip

VALID_DESCRIPTION = (
    "The material response is stiff: the object falls, touches the surface and rebounds to half its height. "
    "The deformation and the trajectory are slight after that, and it slides to rest."
)


def describe_noise_clip(mllm, **request):
    return Describer(mllm, lambda *_: make_noise_clip(), 4, 4096).describe(**request)


@pytest.mark.parametrize(
    ("reply", "is_truncated", "expected"),
    [
        (" A cube drops.\n\nIt wobbles. ", False, "A cube drops. It wobbles."),
        ('Sure! Here is the prompt:\n\n"A cube drops."', False, "A cube drops."),
        ("### Wan\n**Video Prompt:** A cube drops.", False, "A cube drops."),
        ("It lands twice: hard, then softly.", False, "It lands twice: hard, then softly."),
        ('"Jelly" lands on a "plate"', False, '"Jelly" lands on a "plate"'),
        ("It drops. It rises 0.5 m and th", True, "It drops."),
        ("It drops and th", True, "It drops and th"),
        ("It lands (at 0:03).", False, "It lands [at 0:03]."),
        ("A cube drops. " + "It bounces. " * 30, True, "A cube drops. It bounces."),
        ("A cube drops. It rolls " + "and rolls " * 30, True, "A cube drops."),
        ("It bounces. It rises. It bounces. It rests.", False, "It bounces. It rises. It bounces. It rests."),
        (f"{VALID_DESCRIPTION} " * 3, False, VALID_DESCRIPTION),
        (f"{VALID_DESCRIPTION} Reply with the prompt alone.", False, VALID_DESCRIPTION),
    ],
)
def test_postprocessing_returns_one_paragraph(reply, is_truncated, expected):
    assert postprocess_description(reply, is_truncated) == expected


@pytest.mark.parametrize("has_image", [False, True])
@pytest.mark.parametrize("prompt", ["", " \n", "a {jelly} cube"])
def test_target_image_or_prompt_selects_the_transfer_question(tiny_qwen, has_image, prompt):
    mllm, image = load_mllm(tiny_qwen), torch.zeros(1080, 1920, 3, dtype=torch.uint8) if has_image else None
    request = build_request_prompt(mllm, image, prompt)
    text = mllm.tokenizer.decode(request.token_ids.tolist())
    assert ("video generator" in text) == (has_image or "cube" in prompt)
    assert prompt.strip() in text
    assert "100 words" in text
    assert [visual.shape for visual in request.visuals] == [(1, 2, 320, 576, 3)] * has_image


def test_generation_ends_at_the_stop_token(tiny_qwen):
    mllm = load_mllm(tiny_qwen)
    video_prompt, request = (
        mllm.build_video_prompt(prompts.SYSTEM_PROMPT, make_noise_clip()),
        build_request_prompt(mllm),
    )
    prefix = mllm.prefill(video_prompt)
    reply = mllm.generate(prefix, request, 12)
    mllm.stop_ids = {reply[5]}
    assert mllm.generate(prefix, request, 12) == reply[: reply.index(reply[5])]
    mllm.stop_ids = {reply[0]}
    with pytest.raises(ViperError, match="generated no text"):
        describe_noise_clip(mllm)


@pytest.mark.parametrize(
    "reply",
    [
        "The ball " + "bounces and " * 30,
        "!" * 200,
        prompts.SYSTEM_PROMPT,
        prompts.build_description_question(False, ""),
        prompts.build_description_question(True, ""),
        prompts.build_description_question(True, "A cube of jelly."),
    ],
)
def test_looping_or_echoed_reply_is_rejected(tiny_qwen, reply):
    mllm = load_mllm(tiny_qwen)
    mllm.generate = lambda *_, **__: mllm.tokenizer.encode([reply])
    with pytest.raises(ViperError, match="only repeated itself or its instructions"):
        describe_noise_clip(mllm)


def test_greedy_loop_is_retried_with_a_fixed_seed(tiny_qwen):
    def generate_looping_if_greedy(prefix, request, max_tokens, temperature, seed, progress):
        return mllm.tokenizer.encode([f"It drops {seed} m." if temperature else "and so " * 40])

    mllm = load_mllm(tiny_qwen)
    mllm.generate = generate_looping_if_greedy
    assert describe_noise_clip(mllm) == describe_noise_clip(mllm, seed=5) == "It drops 0 m."


def test_oversized_prompt_and_thinking_model_are_rejected(tiny_qwen):
    mllm = load_mllm(tiny_qwen)
    with pytest.raises(ViperError, match="16,000"):
        describe_noise_clip(mllm, prompt="x" * 16_001)
    mllm.name = "Qwen3-VL-4B-Thinking"
    with pytest.raises(ViperError, match="Choose an Instruct model"):
        describe_noise_clip(mllm)


def test_instruction_replaces_the_question_and_keeps_the_scene():
    assert prompts.build_description_question(True, "a cube", " Be {brief}. ") == "The new scene: a cube\n\nBe {brief}."
    assert prompts.build_description_question(False, "", " ") == prompts.build_description_question(False, "")
