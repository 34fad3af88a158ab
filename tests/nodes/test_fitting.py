"""FitPhysics on small random Wans: in this process, and in a real server."""

from unittest.mock import patch

import comfy.model_management
import comfy.sd
import folder_paths
import pytest
import torch
from comfy_api.latest import InputImpl

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.physics.tokens import PhysicsTokens
from comfyui_viper.models.wan.compatibility import ModelCompatibility
from comfyui_viper.nodes.conditioning import PhysicsConditioning
from comfyui_viper.nodes.fitting import FitPhysics
from comfyui_viper.nodes.host import backend
from comfyui_viper.training.fitting import data
from support import graphs
from support.clips import write_bouncing_ball
from support.compare import compute_relative_error
from support.mllms import make_seeded_noise
from support.oracle import make_conditioning, run_sampler
from support.quantization import quantize_fp8_scaled
from support.server import create_node, start_server
from support.simulated_gpu import GIB, simulate_gpu
from support.wan import load_dit, make_dit_weights, write_dit, write_vae

SMALL_SETTINGS = {"steps": 3, "frames": 5, "max_pixels": 1024}


@pytest.fixture
def run_fit(tmp_path, monkeypatch):
    for name in ("TRAINING_AUGMENTATIONS", "VALIDATION_AUGMENTATIONS", "VALIDATION_SAMPLES"):
        monkeypatch.setattr(data, name, 2)
    monkeypatch.setattr(folder_paths, "temp_directory", str(tmp_path))
    write_vae(tmp_path / "vae.safetensors")
    with torch.inference_mode():
        vae = comfy.sd.VAE(comfy.utils.load_torch_file(str(tmp_path / "vae.safetensors")))
    clip = InputImpl.VideoFromFile(str(write_bouncing_ball(tmp_path / "ball.mp4")))

    @torch.inference_mode()
    def execute_node(model, prompt_count=1, clip_count=1, text=None, **settings):
        inputs = {name: [value] for name, value in (SMALL_SETTINGS | settings).items()}
        return FitPhysics.execute(
            [model], [vae], [text or make_conditioning("text")] * prompt_count, [clip] * clip_count, **inputs
        )

    return execute_node


@torch.inference_mode()
def load_fp8_model_with_lora():
    shapes = {"lora_A": (4, 128), "lora_B": (128, 4)}
    lora = {
        f"diffusion_model.blocks.1.cross_attn.k.{name}.weight": make_seeded_noise(name, *s)
        for name, s in shapes.items()
    }
    model = comfy.sd.load_diffusion_model_state_dict(quantize_fp8_scaled(make_dit_weights()))
    return comfy.sd.load_lora_for_models(model, None, lora, 0.1, 0)[0]


@pytest.mark.parametrize("outcome", ["done", "cancelled", "failed"])
def test_sampling_is_bit_identical_after_fit(run_fit, outcome):
    model, calls = load_fp8_model_with_lora(), []

    def get_model_state():
        layers = [(len(getattr(m, "weight_function", ())), sorted(vars(m))) for m in model.model.modules()]
        return layers, [(weight.requires_grad, weight.grad) for weight in model.model.parameters()]

    def run_counted_attention(*args, stock=backend.attention_pytorch, **kwargs):
        calls.append(None)
        if len(calls) == 13 and outcome == "failed":  # in the second step's backward pass
            raise torch.OutOfMemoryError
        comfy.model_management.interrupt_current_processing(len(calls) == 13 and outcome == "cancelled")
        return stock(*args, **kwargs)

    before, original_state = run_sampler(model, make_conditioning("text")), get_model_state()
    with (
        patch.object(backend, "attention_pytorch", run_counted_attention),
        patch.object(backend, "HIDDEN_ACTIVATION_COUNT", 10**12),
    ):
        if outcome == "done":
            run_fit(model)
        else:
            with pytest.raises((comfy.model_management.InterruptProcessingException, torch.OutOfMemoryError)):
                run_fit(model)
            assert len(calls) == 13
    assert torch.equal(run_sampler(model, make_conditioning("text")), before)
    assert get_model_state() == original_state
    assert not comfy.model_management.in_training


def test_fitted_tokens_affect_sampling_and_depend_on_seed(run_fit):
    model = load_dit()
    first, repeated, other = (run_fit(model, 2, 2, seed=seed) for seed in (0, 0, 1))
    (physics,), (text,) = first.result, first.ui["text"]
    assert physics.made_for == ModelCompatibility("i2v-a14b", (0.9, 1.0))
    assert "The validation loss is" in text
    assert "of clip 2" in text
    assert torch.equal(physics.tokens, repeated[0].tokens)
    assert not torch.equal(physics.tokens, other[0].tokens)
    assert text.startswith("Failed")
    assert physics.verdict == "failed"
    (positive,) = PhysicsConditioning.execute(
        make_conditioning("text"), physics, 1.0, 0.0, 1.0, allow_failed_fit=True
    ).result
    assert not torch.equal(run_sampler(model, positive), run_sampler(model, make_conditioning("text")))


def test_fit_on_second_device_matches_cpu(run_fit, strict_device):
    (expected,) = run_fit(load_dit({"dtype": torch.float32}), steps=1, learning_rate=0.001).result
    with torch.inference_mode(), simulate_gpu(8 * GIB, strict_device):
        (physics,) = run_fit(load_dit({"dtype": torch.float32}), steps=1, learning_rate=0.001).result
    assert physics.tokens.is_cpu
    assert compute_relative_error(physics.tokens, expected.tokens) < 1e-3


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("t2v", {}, "only on a Wan2.2 image-to-video"),
        ("wan21_i2v", {}, "only on a Wan2.2 image-to-video"),
        ("5b", {}, "not the VAE of ti2v-5b"),
        ("i2v", {"frames": 8}, "4n\\+1 frames. Use 5"),
        ("i2v", {"prompt_count": 2, "clip_count": 3}, "2 prompts for 3 clip"),
        ("i2v", {"clip_count": 17}, "takes 1 to 16"),
        ("i2v", {"text": [[torch.ones(1, 77, 768), {}]]}, "not one Wan prompt"),
    ],
)
def test_invalid_inputs_are_rejected(run_fit, kind, options, message):
    with pytest.raises(ViperError, match=message):
        run_fit(load_dit(kind=kind), **options)


def test_low_noise_expert_is_rejected(run_fit, tmp_path):
    write_dit(path := tmp_path / "wan2.2_i2v_low_noise_14B_fp8_scaled.safetensors")
    with pytest.raises(ViperError, match="Connect the high-noise one"):
        run_fit(comfy.sd.load_diffusion_model(str(path)).clone())


def test_saved_fit_reproduces_video_after_restart(tmp_path, tiny_qwen):
    (tmp_path / "input").mkdir()
    graphs.write_test_files(tmp_path, tiny_qwen)
    fit = {
        "dit0": create_node("UNETLoader", unet_name="high.safetensors", weight_dtype="default"),
        "vae": create_node("VAELoader", vae_name="vae.safetensors"),
        "what": create_node("SeededText", text="a ball"),
        "clip": create_node("LoadVideo", file="ball.mp4"),
        "physics": create_node(
            "FitPhysics",
            model=("dit0", 0),
            vae=("vae", 0),
            conditioning=("what", 0),
            video=("clip", 0),
            **SMALL_SETTINGS,
        ),
        "save": create_node("SavePhysics", physics=("physics", 0), filename_prefix="fitted"),
    }
    with start_server(tmp_path) as server:
        result = server.wait_for_result(server.submit(graphs.build_i2v_graph(fit) | {"keep": fit["save"]}))
        error = result["events"]["execution_error"]
        assert error["node_id"] == "positive"
        assert "turn on allow_failed_fit" in error["exception_message"]
        assert PhysicsTokens.load(tmp_path / "output/physics/fitted_00001_.safetensors").verdict == "failed"
        outputs = server.run(fit)["outputs"]
        assert "failed fit" in outputs["save"]["text"][1]
        assert (tmp_path / "temp" / outputs["physics"]["picture"][0]).is_file()
        expected = graphs.generate_latent(server, graphs.build_i2v_graph(fit, allow_failed_fit=True))
    assert PhysicsTokens.load(tmp_path / outputs["save"]["text"][0]).made_for.model_type == "i2v-a14b"
    with start_server(tmp_path, packs=()) as server:
        loaded = {"physics": create_node("LoadPhysics", file="fitted_00001_.safetensors [output]")}
        assert "fitted_00001_.safetensors failed its verdict" in server.get_error_message(
            graphs.build_i2v_graph(loaded)
        )
        assert torch.equal(
            graphs.generate_latent(server, graphs.build_i2v_graph(loaded, allow_failed_fit=True)), expected
        )
        assert not torch.equal(graphs.generate_latent(server, graphs.build_i2v_graph(loaded, strength=0.0)), expected)
