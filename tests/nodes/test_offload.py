"""The MLLM under ComfyUI's real model manager, on simulated GPUs."""

import gc
import shutil
import weakref
from functools import partial
from unittest.mock import patch

import comfy.memory_management
import comfy.model_management as mm
import comfy.ops
import pytest
import torch
from comfy.cli_args import args
from comfy.model_patcher import ModelPatcher
from comfy_api.latest import InputImpl
from comfy_execution.caching import CacheKeySetID, RAMPressureCache
from execution import CacheEntry

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.mllm import load_mllm
from comfyui_viper.models.physics.encode import encode_physics
from comfyui_viper.nodes.host import encoder as node_encoder
from comfyui_viper.nodes.host.casting import update_cast_flags
from comfyui_viper.nodes.host.encoder import Encoder
from comfyui_viper.nodes.host.offload import ManagedModel
from support.clips import write_bouncing_ball
from support.compare import compute_relative_error
from support.mllms import TINY, make_noise_clip, make_random_adapter, write_qwen
from support.simulated_gpu import GIB, TensorMemoryTracker, create_placeholder_model, force_weight_copies, simulate_gpu

STREAMING_FREE_BYTES = 0.6 * GIB  # more than the working memory and ComfyUI's reserve, less than a load requires


@pytest.fixture(autouse=True)
def _unload_all_models():
    mm.unload_all_models()
    with torch.inference_mode():
        yield
    mm.unload_all_models()


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    path = tmp_path_factory.mktemp("viper") / "a.safetensors"
    make_random_adapter("tiny", frames=4).save(path)
    return path


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("clips") / "ball.mp4"
    write_bouncing_ball(path)
    return InputImpl.VideoFromFile(str(path))


@pytest.fixture
def load_spy():
    with patch.object(node_encoder, "load_mllm", wraps=load_mllm) as spy:
        yield spy


def describe_video(encoder, video, prompt=""):
    return encoder.describe(video, None, prompt, frame_count=4, max_pixels=200_704, max_tokens=8)[0]


def load_placeholder_dit(size):
    dit = create_placeholder_model(size)
    mm.load_models_gpu([dit], force_full_load=True)
    return dit


def get_resident_fraction(encoder):
    patcher = next(p for p in mm.loaded_models() if getattr(p.model, "weights", None) is encoder.managed.model.layers)
    return patcher.loaded_size() / patcher.model_size()


def test_weights_load_on_first_use_and_are_shared(tiny_qwen, adapter, video, load_spy):
    first, second = Encoder(tiny_qwen, adapter), Encoder(tiny_qwen, None)
    assert load_spy.call_count == 0
    first.encode(video)
    describe_video(second, video)
    del first, second
    gc.collect()
    Encoder(tiny_qwen, adapter).encode(video)
    assert load_spy.call_count == 1


def test_changed_weights_are_reloaded(tiny_qwen, tmp_path, video, load_spy):
    directory = shutil.copytree(tiny_qwen, tmp_path / "tiny")
    describe_video(Encoder(directory, None), video)
    (directory / "config.json").write_text((directory / "config.json").read_text() + " ")
    describe_video(Encoder(directory, None), video)
    assert load_spy.call_count == 2


def test_mllm_loads_onto_gpu_if_it_fits(tiny_qwen, adapter, video):
    with simulate_gpu(16 * GIB):
        dit, encoder = load_placeholder_dit(13 * GIB), Encoder(tiny_qwen, adapter)
        encoder.encode(video)
        assert get_resident_fraction(encoder) == 1
        assert dit.loaded_size() == dit.model_size()


def test_encoding_streams_and_evicts_nothing(tiny_qwen, adapter, video):
    expected = Encoder(tiny_qwen, adapter).encode(video)[0].tokens
    with simulate_gpu(8 * GIB), force_weight_copies():
        dit, encoder = load_placeholder_dit(8 * GIB - STREAMING_FREE_BYTES), Encoder(tiny_qwen, adapter)
        assert torch.equal(encoder.encode(video)[0].tokens, expected)
        assert get_resident_fraction(encoder) == 0
        assert dit.loaded_size() == dit.model_size()


def test_streaming_evicts_only_the_shortfall(tiny_qwen, adapter, video):
    with simulate_gpu(8 * GIB):
        dit = load_placeholder_dit(7.9 * GIB)
        Encoder(tiny_qwen, adapter).encode(video)
        shortfall = mm.extra_reserved_memory() - 0.1 * GIB
        assert shortfall < dit.model_size() - dit.loaded_size() < shortfall + 0.1 * GIB


def test_describing_evicts_dit_weights(tiny_qwen, video):
    with simulate_gpu(8 * GIB):
        dit, encoder = load_placeholder_dit(8 * GIB - STREAMING_FREE_BYTES), Encoder(tiny_qwen, None)
        describe_video(encoder, video)
        assert get_resident_fraction(encoder) == 1
        assert dit.loaded_size() < dit.model_size()


def test_describing_runs_when_partially_loaded(tiny_qwen, video):
    expected = describe_video(Encoder(tiny_qwen, None), video)
    with simulate_gpu(mm.minimum_inference_memory() + 500_000), force_weight_copies():
        encoder = Encoder(tiny_qwen, None)
        assert describe_video(encoder, video) == expected
        assert 0.1 < get_resident_fraction(encoder) < 0.9


@pytest.mark.parametrize(
    ("placement", "resident_fraction", "evicts"), [("gpu", 1, True), ("stream", 0, False), ("cpu", 0, False)]
)
def test_placement_controls_residency_and_eviction(tiny_qwen, adapter, video, placement, resident_fraction, evicts):
    with simulate_gpu(8 * GIB):
        dit, encoder = load_placeholder_dit(8 * GIB - STREAMING_FREE_BYTES), Encoder(tiny_qwen, adapter, placement)
        encoder.encode(video)
        describe_video(encoder, video)
        assert get_resident_fraction(encoder) == resident_fraction
        assert (dit.loaded_size() < dit.model_size()) == evicts


def test_partially_loaded_dit_regains_all_vram(tiny_qwen, video, load_spy):
    with simulate_gpu(8 * GIB):
        dit, encoder = create_placeholder_model(7 * GIB), Encoder(tiny_qwen, None)
        mm.load_models_gpu([dit])
        initial_loaded_bytes = dit.loaded_size()
        text = describe_video(encoder, video)
        assert get_resident_fraction(encoder) == 1
        mm.load_models_gpu([dit])
        assert get_resident_fraction(encoder) == 0
        assert dit.model_size() > dit.loaded_size() >= initial_loaded_bytes
        assert describe_video(encoder, video) == text
        assert load_spy.call_count == 1


def test_eviction_without_smart_memory_keeps_prefix_cache(tiny_qwen, adapter, video, load_spy):
    with simulate_gpu(16 * GIB), patch.object(mm, "DISABLE_SMART_MEMORY", True):
        encoder = Encoder(tiny_qwen, None)
        text, cached_prefix = describe_video(encoder, video), encoder.managed.prefix_cache
        load_placeholder_dit(GIB)
        assert get_resident_fraction(encoder) == 0
        Encoder(tiny_qwen, adapter, "stream").encode(video)
        assert describe_video(encoder, video) == text
        assert encoder.managed.prefix_cache is cached_prefix
        assert load_spy.call_count == 1


@pytest.mark.parametrize("placement", ["gpu", "stream", "cpu"])
@pytest.mark.parametrize("is_evicted", [False, True])
def test_unload_models_frees_weights(tiny_qwen, video, placement, is_evicted):
    with simulate_gpu(8 * GIB):
        encoder = Encoder(tiny_qwen, None, placement)
        text = describe_video(encoder, video)
        references = [
            weakref.ref(encoder.managed.model.layers),
            weakref.ref(encoder.managed.prefix_cache.describer.prefix),
        ]
        if is_evicted:
            load_placeholder_dit(7.5 * GIB)
        mm.unload_all_models()
        gc.collect()
        assert [reference() for reference in references] == [None, None]
        assert mm.loaded_models() == []
        assert describe_video(encoder, video) == text


@pytest.mark.parametrize("weight_dtype", ["default", "fp8_e4m3fn"])
def test_ram_cache_counts_and_frees_mllm(tiny_qwen, video, monkeypatch, weight_dtype):
    gc.collect()  # frees earlier tests' encoders, which share the model
    cache, encoder = RAMPressureCache(CacheKeySetID), Encoder(tiny_qwen, None, weight_dtype=weight_dtype)
    describe_video(encoder, video)
    min_bytes = (
        mm.module_size(encoder.managed.model.layers.text) + encoder.managed.prefix_cache.describer.prefix.cache.nbytes
    )
    references = [weakref.ref(encoder.managed.model.layers), weakref.ref(encoder.managed.prefix_cache.describer.prefix)]
    cache.cache["loader"] = CacheEntry(ui=None, outputs=[[encoder]])
    cache.used_generation["loader"], cache.timestamps["loader"] = cache.generation, 0.0
    del encoder
    monkeypatch.setattr(comfy.memory_management, "RAM_CACHE_HEADROOM", 1 << 60)
    assert cache.ram_release(1 << 60, free_active=True) >= min_bytes
    assert [reference() for reference in references] == [None, None]
    assert mm.loaded_models() == []


@pytest.mark.parametrize("is_ram_low", [False, True])
def test_eviction_frees_unreferenced_model_if_ram_is_low(tmp_path, monkeypatch, is_ram_low):
    with simulate_gpu(8 * GIB):
        managed = ManagedModel.get_or_create(
            "test", tmp_path, lambda: (torch.nn.Linear(8, 8),) * 2, mm.get_torch_device()
        )
        managed.load_to_device(0, force_full_load=True)
        reference = weakref.ref(managed.model)
        del managed
        monkeypatch.setattr(comfy.memory_management, "RAM_CACHE_HEADROOM", is_ram_low << 60)
        load_placeholder_dit(7.5 * GIB)
        gc.collect()
        assert (reference() is None) == is_ram_low


def test_out_of_memory_during_load_frees_weights(tiny_qwen, video):
    with simulate_gpu(8 * GIB):
        encoder = Encoder(tiny_qwen, None)
        weights = weakref.ref(encoder.managed.model.layers)
        with patch.object(ModelPatcher, "load", side_effect=torch.OutOfMemoryError), pytest.raises(RuntimeError):
            describe_video(encoder, video)
        gc.collect()
        assert weights() is None
        assert describe_video(encoder, video)


def test_new_prompt_reuses_prefill(tiny_qwen, video):
    encoder = Encoder(tiny_qwen, None)
    first_text = describe_video(encoder, video, "a jelly cube")
    with patch.object(node_encoder, "sample_active_segment", wraps=node_encoder.sample_active_segment) as decode:
        with patch.object(encoder.managed.model, "prefill", side_effect=AssertionError):
            assert describe_video(encoder, video, "an anvil") != first_text
            assert describe_video(encoder, video, "a jelly cube") == first_text
        assert decode.call_count == 0
        describe_video(encoder, video.as_trimmed(0.5, 1.0))
        assert decode.call_count == 1


@pytest.mark.parametrize("family", ["qwen", "smol"])
def test_streaming_computes_on_device_without_float64(family, request):
    directory = request.getfixturevalue("tiny_qwen" if family == "qwen" else "smol_directory")
    mllm, _ = node_encoder._load_castable_mllm(directory, torch.device("meta"), use_fp8=False)
    segment = mllm.build_video_prompt("", make_noise_clip(2, 64, 64)) + mllm.build_question_prompt(
        "", make_noise_clip(1, 64, 64).frames[0]
    )
    with TensorMemoryTracker() as memory:
        assert mllm.compute_query_states(segment, torch.zeros(4, mllm.hidden_size)).is_meta
    assert ("meta", torch.float32) in memory.allocated_types
    assert ("meta", torch.float64) not in memory.allocated_types
    assert all(weight.is_cpu for weight in mllm.layers.parameters())


@pytest.mark.parametrize("stored_dtype", [torch.float32, torch.bfloat16])
def test_weights_are_cast_only_on_dtype_mismatch(tmp_path, video, stored_dtype, monkeypatch):
    monkeypatch.setattr(args, "force_fp32", True)
    encoder = Encoder(write_qwen(tmp_path / "tiny", dtype=stored_dtype), None)
    with patch.object(comfy.ops, "cast_bias_weight", wraps=comfy.ops.cast_bias_weight) as cast:
        assert describe_video(encoder, video)
    assert cast.called == (stored_dtype != torch.float32)


def test_cast_flags_are_restored_after_offload(tiny_qwen):
    mllm, layers = node_encoder._load_castable_mllm(tiny_qwen, torch.device("meta"), use_fp8=False)
    for device in (torch.device("cpu"), mllm.device):
        update_cast_flags(layers, device, mllm.dtype)
    with patch.object(comfy.ops, "cast_bias_weight", wraps=comfy.ops.cast_bias_weight) as cast:
        mllm.compute_query_states(
            mllm.build_video_prompt("", make_noise_clip(2, 64, 64)), torch.zeros(4, mllm.hidden_size)
        )
    weighted_modules = {module for module in layers.modules() if list(module.parameters(recurse=False))}
    assert {call.args[0] for call in cast.call_args_list} == weighted_modules - {layers.head}


def test_memory_estimate_scales_with_token_count(tmp_path):
    wide = TINY[0] | {"hidden_size": 256, "intermediate_size": 1024}, TINY[1]
    mllm, estimates = load_mllm(write_qwen(tmp_path / "wide", wide)), []
    for frames in (24, 48):
        segment = mllm.build_video_prompt("", make_noise_clip(frames, 448, 448))
        with TensorMemoryTracker() as memory:
            mllm.compute_query_states(segment, torch.zeros(4, 256))
        estimates.append(mllm.estimate_working_memory(len(segment)))
        assert memory.peak < estimates[-1] < 3 * memory.peak
    assert estimates[1] > 1.3 * estimates[0]


def test_fp8_shrinks_decoder_and_only_rounds_weights(tiny_qwen, adapter, video):
    default_encoder, fp8_encoder = Encoder(tiny_qwen, adapter), Encoder(tiny_qwen, adapter, weight_dtype="fp8_e4m3fn")
    clip = default_encoder.encode(video)[1]

    def encode_tokens(encoder):
        load_to_device = partial(encoder._load_to_device, reuses_weights=False)
        adapter = make_random_adapter("tiny", frames=4)
        return encode_physics(encoder.managed.model, adapter, "", lambda *_: clip, reserve_memory=load_to_device)[
            0
        ].tokens

    tokens, rounded = encode_tokens(fp8_encoder), load_mllm(tiny_qwen)
    for weight in (weight for weight in rounded.layers.text.parameters() if weight.ndim == 2):
        scale = weight.abs().max() / 448
        weight.data = (weight / scale).to(torch.float8_e4m3fn).float() * scale
    expected, _ = encode_physics(rounded, make_random_adapter("tiny", frames=4), "", lambda *_: clip)
    assert compute_relative_error(tokens, expected.tokens) < 1e-5
    assert compute_relative_error(default_encoder.encode(video)[0].tokens, tokens) > 1e-3
    assert mm.module_size(fp8_encoder.managed.model.layers.text) < 0.3 * mm.module_size(
        default_encoder.managed.model.layers.text
    )
    with simulate_gpu(8 * GIB):
        for placement in ("gpu", "stream"):
            assert torch.equal(encode_tokens(Encoder(tiny_qwen, adapter, placement, "fp8_e4m3fn")), tokens)


def test_encoding_rejects_fp8(tiny_qwen, adapter, video):
    with pytest.raises(ViperError, match="weight_dtype to default"):
        Encoder(tiny_qwen, adapter, weight_dtype="fp8_e4m3fn").encode(video)


def test_node_matches_library(tiny_qwen, adapter, video):
    physics, clip = Encoder(tiny_qwen, adapter).encode(video)
    mllm, weights = load_mllm(tiny_qwen), make_random_adapter("tiny", frames=4)
    expected, _ = encode_physics(mllm, weights, "", lambda *_: clip)
    assert compute_relative_error(physics.tokens, expected.tokens) < 1e-6
