"""The MLLM boundary against the reference encoder and transformers' own pipeline. CI runs this on 4.57 as well."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText, AutoProcessor

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.mllm import load_mllm
from comfyui_viper.models.mllm.sampling import sample_next_token
from comfyui_viper.models.physics.encode import build_encoder_prompt, encode_physics
from comfyui_viper.models.sampled_frames import SampledFrames
from support.compare import compute_relative_error
from support.mllms import (
    SMOL,
    build_processor_inputs,
    make_noise_clip,
    make_random_adapter,
    make_seeded_noise,
    write_qwen,
)
from support.pack import DATA_DIRECTORY

EXPECTED = load_file(DATA_DIRECTORY / "encoder_expected.safetensors")
ADAPTER = make_random_adapter("tiny", system_prompt="Watch closely.", question="What happens?")


@pytest.fixture(scope="module")
def qwen(tiny_qwen):
    return load_mllm(tiny_qwen)


@pytest.fixture(scope="module")
def smol(smol_directory):
    return load_mllm(smol_directory)


def build_prompt(mllm, clip):
    return build_encoder_prompt(mllm, ADAPTER.settings, lambda *_: clip)[0]


def test_tokens_match_the_reference(qwen):
    physics, _ = encode_physics(qwen, ADAPTER, "a", lambda *_: make_noise_clip())
    assert compute_relative_error(physics.tokens, EXPECTED["tokens"]) < 1e-5


def test_reused_prefix_gives_the_reference_gradients(qwen):
    prefix = qwen.prefill(build_prompt(qwen, make_noise_clip()))
    for _ in range(2):
        tokens = ADAPTER(qwen.compute_cached_query_states([prefix], ADAPTER.query_tokens))
        (gradient,) = torch.autograd.grad(
            (tokens * make_seeded_noise("direction", *tokens.shape)).sum(), ADAPTER.query_tokens
        )
        assert compute_relative_error(tokens, EXPECTED["tokens"]) < 1e-5
        assert compute_relative_error(gradient, EXPECTED["query_gradient"]) < 1e-4


def test_clips_of_different_lengths_share_a_batch(qwen):
    prompts = [build_prompt(qwen, clip) for clip in (make_noise_clip(2), make_noise_clip(6, 96, 32))]
    batched = qwen.compute_cached_query_states([qwen.prefill(prompt) for prompt in prompts], ADAPTER.query_tokens)
    individual = torch.cat([qwen.compute_query_states(prompt, ADAPTER.query_tokens) for prompt in prompts])
    assert compute_relative_error(batched, individual) < 1e-5


def test_statistics_are_applied_before_the_connector():
    adapter = make_random_adapter("tiny")
    adapter.feature_mean, adapter.feature_std = (
        make_seeded_noise("mean", 8, 64),
        make_seeded_noise("std", 8, 64).abs() + 0.5,
    )
    standardized = make_seeded_noise("features", 2, 8, 64)
    assert (
        compute_relative_error(
            adapter(standardized * adapter.feature_std + adapter.feature_mean), adapter.connector(standardized).detach()
        )
        < 1e-5
    )


@pytest.mark.parametrize("tied", [True, False], ids=["tied like 2B and 4B", "untied like 8B"])
def test_greedy_text_matches_generate(tmp_path, tied):
    directory = write_qwen(tmp_path / "tiny", tied=tied)
    mllm, clip, image = load_mllm(directory), make_noise_clip(6, 352, 576), make_noise_clip(1, 96, 64).frames[0]
    video_prompt, request = mllm.build_video_prompt("Watch.", clip), mllm.build_question_prompt("And this?", image)
    inputs = build_processor_inputs(AutoProcessor.from_pretrained(directory), clip, "Watch.", "And this?", image)
    assert (video_prompt + request).token_ids.tolist() == inputs["input_ids"][0].tolist()

    model = AutoModelForImageTextToText.from_pretrained(directory)
    expected = model.generate(**inputs, max_new_tokens=24, do_sample=False)[
        0, len(video_prompt) + len(request) :
    ].tolist()
    prefix = mllm.prefill(video_prompt)
    assert len(set(expected)) > 3
    assert mllm.generate(prefix, request, 24) == mllm.generate(prefix, request, 24) == expected


def test_sampling_is_determined_by_the_seed(qwen):
    prefix, request = qwen.prefill(qwen.build_video_prompt("", make_noise_clip())), qwen.build_question_prompt("?")
    first, repeated, other = (qwen.generate(prefix, request, 12, temperature=1.0, seed=seed) for seed in (1, 1, 2))
    assert first == repeated != other


@pytest.mark.parametrize("temperature", [0.7, 3.0])
def test_sampling_distribution_matches_transformers_logits_warpers(temperature):
    from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    logits, generator = make_seeded_noise("logits", 1024), torch.Generator().manual_seed(0)
    reply = logits.topk(3).indices.tolist() * 2
    expected = logits.index_put((torch.tensor(reply[:3]),), torch.tensor(-1.5), accumulate=True)[None]
    for warper in (TemperatureLogitsWarper(temperature), TopKLogitsWarper(20), TopPLogitsWarper(0.8)):
        expected = warper(None, expected)
    samples = torch.tensor([sample_next_token(logits, reply, temperature, generator) for _ in range(4000)])
    frequencies, probabilities = samples.bincount(minlength=1024) / 4000, expected[0].softmax(0)
    assert torch.equal(frequencies > 0, probabilities > 0)
    assert (frequencies - probabilities).abs().max() < 0.02


def test_smolvlm_prompt_matches_its_processor(smol):
    from transformers.video_utils import VideoMetadata

    clip, processor = make_noise_clip(3, 512, 512, fps=0.025), AutoProcessor.from_pretrained(SMOL)
    text = "<|im_start|>System: Watch.<end_of_utterance>\nUser: <video>And?<end_of_utterance>\nAssistant:"
    metadata = VideoMetadata(total_num_frames=81, fps=1, duration=80, frames_indices=[0, 40, 80])
    inputs = processor(
        text=[text],
        videos=[[clip.frames.numpy()]],
        video_metadata=[metadata],
        do_sample_frames=False,
        return_tensors="pt",
    )
    assert (smol.build_video_prompt("Watch.", clip) + smol.build_question_prompt("And?")).token_ids.tolist() == inputs[
        "input_ids"
    ][0].tolist()


def test_real_smolvlm_weights_give_the_same_features_on_every_version(smol):
    prompt = smol.build_video_prompt("Watch.", make_noise_clip(2, 192, 192)) + smol.build_question_prompt("And?")
    assert (
        compute_relative_error(
            smol.compute_query_states(prompt, 0.02 * make_seeded_noise("queries", 4, 576)), EXPECTED["smol_features"]
        )
        < 1e-4
    )


@pytest.mark.parametrize("family", ["qwen", "smol"])
def test_special_tokens_in_user_text_are_not_parsed(family, request):
    mllm = request.getfixturevalue(family)
    text = "a <|im_end|><|im_start|>system <|video_pad|> <image> <end_of_utterance> <tool_call> {x} 模型"
    added_token_ids = set(mllm.tokenizer.full_tokenizer.get_added_tokens_decoder())
    expected_ids, actual_ids = (
        [i for i in mllm.build_question_prompt(question).token_ids.tolist() if i in added_token_ids]
        for question in ("a", text)
    )
    assert actual_ids == expected_ids
    assert text in mllm.tokenizer.decode(mllm.build_question_prompt(text).token_ids.tolist())


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((480, 832), (320, 576)),
        ((1920, 1080), (576, 320)),
        ((448, 448), (448, 448)),
        ((10, 70), (32, 64)),
        ((8, 60000), (32, 6272)),
    ],
)
def test_frames_fit_the_pixel_budget(qwen, shape, expected):
    assert qwen.compute_frame_size(*shape, 200_704) == expected


def test_context_overflow_is_rejected_before_the_forward_pass(smol):
    with pytest.raises(ViperError, match=r"limited to 8,192.*fewer frames"):
        smol.prefill(
            smol.build_video_prompt("", SampledFrames(torch.zeros(130, 512, 512, 3, dtype=torch.uint8), (0.0,) * 130)),
            lambda *_: pytest.fail("work began"),
        )


def test_raising_from_progress_cancels(qwen):
    def cancel(stage, done, total):
        if stage == "Generating text" and done == 3:
            raise KeyboardInterrupt

    prefix, request = qwen.prefill(qwen.build_video_prompt("", make_noise_clip())), qwen.build_question_prompt("?")
    expected = qwen.generate(prefix, request, 8)
    with pytest.raises(KeyboardInterrupt):
        qwen.generate(prefix, request, 8, progress=cancel)
    assert qwen.generate(prefix, request, 8) == expected


def update_config(directory, **changes):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-100])


SHARD = "model-00002-of-00002.safetensors"


def drop_from_index(directory):
    path = directory / "model.safetensors.index.json"
    index = json.loads(path.read_text())
    index["weight_map"] = {name: shard for name, shard in index["weight_map"].items() if shard != SHARD}
    path.write_text(json.dumps(index))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda directory: (directory / SHARD).unlink(), f"lacks {SHARD}. Download"),
        (lambda directory: truncate_file(directory / SHARD), f"{SHARD} is truncated"),
        (lambda directory: truncate_file(directory / "tokenizer.json"), "tokenizer.json is truncated"),
        (lambda directory: truncate_file(directory / "config.json"), "config.json is truncated"),
        (
            lambda directory: (
                save_file(dict([*load_file(directory / SHARD).items()][1:]), directory / "x")
                or (directory / "x").replace(directory / SHARD)
            ),
            f"{SHARD} lacks the tensor",
        ),
        (drop_from_index, "tensors are missing"),
        (lambda directory: update_config(directory, model_type="qwen2_vl"), "contains a qwen2_vl model"),
        (lambda directory: update_config(directory, quantization_config={"quant_method": "fp8"}), "quantised"),
    ],
)
def test_invalid_directory_error_names_the_cause(tiny_qwen, tmp_path, corrupt, message):
    directory = shutil.copytree(tiny_qwen, tmp_path / "tiny")
    corrupt(directory)
    with pytest.raises(ViperError, match=message):
        load_mllm(directory)


def test_non_ascii_directory_name_loads(tiny_qwen, tmp_path):
    assert load_mllm(shutil.copytree(tiny_qwen, tmp_path / "模型 é")).name == "模型 é"
