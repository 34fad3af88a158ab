"""Token gradients through ComfyUI's MODEL, against the diffusers backend's. `-s` shows the errors."""

import os
from contextlib import nullcontext
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import save_file

pytest.importorskip("diffusers")

import comfy.ldm.wan.model
import comfy.model_management
import comfy.sd
import folder_paths
from comfy.model_patcher import ModelPatcher

from comfyui_viper.models.wan.config import A14B, TI2V
from comfyui_viper.models.wan.diffusers.backend import DiffusersBackend
from comfyui_viper.models.wan.diffusers.dit import DitFile
from comfyui_viper.models.wan.diffusers.lora import add_lora
from comfyui_viper.models.wan.flow_matching import EncodedTarget, NoisedSample, compute_losses
from comfyui_viper.nodes.host.backend import estimate_working_memory, load_comfy_backend
from support.compare import compute_relative_error
from support.mllms import make_seeded_noise
from support.quantization import import_gguf_pack, quantize_fp8_scaled, write_gguf
from support.simulated_gpu import TensorMemoryTracker, simulate_gpu
from support.wan import make_dit_weights

CPU, FP32 = torch.device("cpu"), {"dtype": torch.float32}
WAN_CONFIGS = {"i2v": A14B, "5b": TI2V}


def compute_token_gradient(backend, dim=128, shape=(3, 4, 6)):
    wan_config = backend.wan_config
    latents, image_latent = (make_seeded_noise(name, wan_config.latent_channels, *shape) for name in ("clip", "start"))
    target = EncodedTarget(
        latents,
        image_latent if wan_config.concatenates_image_latent else image_latent[:, :1],
        make_seeded_noise("text", 9, 4096),
    )
    tokens = (3 * make_seeded_noise("tokens", 1, 8, dim)).to(backend.device).requires_grad_()
    compute_losses(backend, [NoisedSample(target, 0.95, 0)], tokens).sum().backward()
    return tokens.grad.cpu()


def compute_expected_gradient(directory, weights, wan_config, lora=False):
    """Returns the diffusers backend's gradient, and the tensors of its LoRA."""
    save_file(weights, directory / "dit.safetensors")
    expert = DitFile(directory / "dit.safetensors", "dit", wan_config).load(CPU, torch.float32)
    factors = add_lora(expert, 4, 0) if lora else {}
    for name, factor in factors.items():
        factor.data += 0.1 * make_seeded_noise(name, *factor.shape)
    dim = len(weights["patch_embedding.weight"])
    return compute_token_gradient(DiffusersBackend(wan_config, [expert], CPU), dim), {
        name: f.detach() for name, f in factors.items()
    }


@torch.inference_mode()
def load_model(weights, options, lora=None, apply_lora=comfy.sd.load_lora_for_models):
    """Loads in inference mode, as every node does."""
    model = comfy.sd.load_diffusion_model_state_dict({name: w.clone() for name, w in weights.items()}, options)
    return apply_lora(model, None, {name: factor.clone() for name, factor in lora.items()}, 1, 0)[0] if lora else model


@torch.inference_mode()
def compute_comfy_gradient(model, wan_config, checkpoint_count=None, loaded_fraction_range=None, **options):
    with load_comfy_backend(model, wan_config, 18) as backend:
        if loaded_fraction_range:
            assert loaded_fraction_range[0] <= model.loaded_size() / model.model_size() <= loaded_fraction_range[1]
        backend.checkpointed_block_count = (
            backend.checkpointed_block_count if checkpoint_count is None else checkpoint_count
        )
        return compute_token_gradient(backend, backend.dit.dim, **options)


def assert_gradient_close(name, actual, expected, max_error):
    print(f"{name}: {(error := compute_relative_error(actual, expected)):.1e}")
    assert error < max_error


@pytest.mark.parametrize("checkpoint_count", [0, 2])
@pytest.mark.parametrize("variant", WAN_CONFIGS)
def test_float32_gradient_matches_diffusers(tmp_path, variant, checkpoint_count):
    weights = make_dit_weights(variant)
    expected, _ = compute_expected_gradient(tmp_path, weights, WAN_CONFIGS[variant])
    assert_gradient_close(
        variant,
        compute_comfy_gradient(load_model(weights, FP32), WAN_CONFIGS[variant], checkpoint_count),
        expected,
        1e-4,
    )


@pytest.mark.parametrize(("variant", "dim"), [("i2v", 5120), ("5b", 3072)])
@pytest.mark.skipif(not os.environ.get("VIPER_FULL_SIZE"), reason="set VIPER_FULL_SIZE=1")
def test_full_width_gradient_matches_diffusers(tmp_path, variant, dim):
    weights = make_dit_weights(variant, dim, 2, 256)
    expected, _ = compute_expected_gradient(tmp_path, weights, WAN_CONFIGS[variant])
    assert_gradient_close(
        f"{variant}, {dim} wide",
        compute_comfy_gradient(load_model(weights, FP32), WAN_CONFIGS[variant], 2),
        expected,
        1e-4,
    )


@pytest.mark.parametrize("checkpoint_count", [0, 2])
@pytest.mark.parametrize("variant", WAN_CONFIGS)
def test_offloaded_lora_gradient_matches_diffusers(tmp_path, strict_device, variant, checkpoint_count):
    weights = make_dit_weights(variant)
    expected, lora = compute_expected_gradient(tmp_path, weights, WAN_CONFIGS[variant], lora=True)
    capacity = comfy.model_management.minimum_inference_memory() + 2.4 * sum(map(torch.numel, weights.values()))
    with torch.inference_mode(), simulate_gpu(capacity, strict_device):
        actual = compute_comfy_gradient(
            load_model(weights, FP32, lora), WAN_CONFIGS[variant], checkpoint_count, (0.05, 0.7)
        )
    assert_gradient_close(f"{variant}, offloaded", actual, expected, 1e-4)


def test_bypass_lora_gradient_matches_diffusers(tmp_path):
    expected, lora = compute_expected_gradient(tmp_path, weights := make_dit_weights(), A14B, lora=True)
    assert_gradient_close(
        "bypass",
        compute_comfy_gradient(load_model(weights, FP32, lora, comfy.sd.load_bypass_lora_for_models), A14B, 2),
        expected,
        1e-4,
    )


@pytest.mark.parametrize("lora", [False, True], ids=["plain", "lora"])
@pytest.mark.parametrize("storage_format", ["fp16", "fp8_scaled", "fp8_scaled, native", "fp8, fast"])
def test_bfloat16_gradient_matches_diffusers(tmp_path, storage_format, lora):
    """As on a recent GPU, where sampling is in float16 and may use fp8 matmuls."""
    expected, factors = compute_expected_gradient(tmp_path, weights := make_dit_weights(), A14B, lora)
    options = (
        {"dtype": torch.float8_e4m3fn, "fp8_optimizations": True} if "fast" in storage_format else {"dtype": torch.half}
    )
    with (
        patch.object(comfy.model_management, "supports_fp8_compute", lambda *_: "," in storage_format),
        patch.object(comfy.model_management, "should_use_fp16", lambda *_, **__: True),
        patch.dict(comfy.model_management.LORA_COMPUTE_DTYPES, clear=True),  # it caches the dtype selected above
        patch.object(torch.cpu, "_is_avx512_bf16_supported", lambda: True),
    ):
        model = load_model(quantize_fp8_scaled(weights) if "scaled" in storage_format else weights, options, factors)
        assert model.model.get_dtype_inference() == torch.float16
        assert_gradient_close(
            f"{storage_format}, lora {lora}",
            compute_comfy_gradient(model, A14B, 2),
            expected,
            0.03 if storage_format == "fp16" else 0.2,
        )


@pytest.mark.parametrize("lora", [False, True], ids=["plain", "lora"])
@pytest.mark.parametrize(("storage_format", "max_error"), [("F16", 0.01), ("Q8_0", 0.04), ("Q4_0", 0.4)])
def test_gguf_gradient_matches_diffusers(tmp_path, monkeypatch, storage_format, max_error, lora):
    loader = import_gguf_pack().NODE_CLASS_MAPPINGS["UnetLoaderGGUF"]()
    expected, factors = compute_expected_gradient(tmp_path, weights := make_dit_weights(), A14B, lora)
    write_gguf(tmp_path / "dit.gguf", weights, storage_format)
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "diffusion_models", ([str(tmp_path)], set()))
    with torch.inference_mode():
        (model,) = loader.load_unet("dit.gguf")
        model = comfy.sd.load_lora_for_models(model, None, factors, 1, 0)[0]
    assert_gradient_close(
        f"GGUF {storage_format}, lora {lora}", compute_comfy_gradient(model, A14B, 2), expected, max_error
    )


@pytest.mark.parametrize("source", ["at start-up", "by a pack"])
def test_non_differentiable_attention_is_replaced(tmp_path, source):
    expected, _ = compute_expected_gradient(tmp_path, weights := make_dit_weights(), A14B)
    model, stock = load_model(weights, FP32), comfy.ldm.wan.model.optimized_attention
    detached_attention = comfy.ldm.modules.attention.wrap_attn(lambda *args, **kwargs: stock(*args, **kwargs).detach())
    if source == "by a pack":
        model.add_object_patch("diffusion_model.blocks.1.self_attn.forward", lambda x, *_, **__: x.detach())
    with (
        patch.object(comfy.ldm.wan.model, "optimized_attention", detached_attention)
        if source == "at start-up"
        else nullcontext()
    ):
        assert_gradient_close(source, compute_comfy_gradient(model, A14B, 2), expected, 1e-4)


def test_step_stays_within_memory_estimate():
    model, shape = load_model(make_dit_weights(layers=6, ffn_dim=352), FP32), (4, 32, 32)
    with torch.inference_mode(), load_comfy_backend(model, A14B, 1024) as backend:
        backend.checkpointed_block_count = 6
        with TensorMemoryTracker() as memory:
            compute_token_gradient(backend, shape=shape)
    text_bytes = 2 * 4 * 512 * 4096  # significant only because the model is so narrow
    assert memory.peak - text_bytes < estimate_working_memory(model.model.diffusion_model, 1024, torch.float32)[1]


def test_layers_without_weight_wrapper_are_differentiable(tmp_path):
    """Dynamic VRAM makes every layer cast, but gives no weight wrapper to the small ones, which include the norms."""
    expected, _ = compute_expected_gradient(tmp_path, weights := make_dit_weights(), A14B)
    model, add_weight_wrapper = load_model(weights, FP32), ModelPatcher.add_weight_wrapper
    model.force_cast_weights = True

    def skip_norms(patcher, name, function):
        if "norm" not in name:
            add_weight_wrapper(patcher, name, function)

    with patch.object(ModelPatcher, "add_weight_wrapper", skip_norms):
        assert_gradient_close("no wrapper on norms", compute_comfy_gradient(model, A14B, 2), expected, 1e-4)


@torch.inference_mode()
def test_weight_wrappers_reach_every_layer_of_the_clone_only():
    model = load_model(make_dit_weights(), FP32)
    with load_comfy_backend(model, A14B, 18) as backend:
        layers = [module for module in backend.dit.modules() if getattr(module, "weight", None) is not None]
        assert {len(layer.weight_function) for layer in layers} == {1}
    comfy.model_management.load_models_gpu([model])
    assert {len(layer.weight_function) for layer in layers} == {0}
