"""The main job on a real GPU, with dynamic VRAM on and off. `benchmarks/run.py` runs this where there is one."""

import os

import numpy as np
import pytest
import torch

from comfyui_viper.models.devices import select_device
from comfyui_viper.models.motion.sam import IMAGE_SIDE, VIDEO_SIDE, load_sam
from comfyui_viper.models.motion.scene.segmentation import Segmenter
from comfyui_viper.models.motion.tracking.sam_session import Sam2Session
from comfyui_viper.models.physics.tokens import PhysicsTokens
from support.compare import compute_relative_error
from support.graphs import (
    build_describe_graph,
    build_encode_graph,
    build_i2v_graph,
    generate_latent,
    save_physics,
    write_test_files,
)
from support.mllms import make_shallow_4b_size, write_qwen
from support.openvision2 import make_random_image, write_openvision2
from support.server import create_node, start_server

pytestmark = pytest.mark.skipif(not os.environ.get("VIPER_GPU"), reason="needs a GPU and VIPER_GPU=1")


@pytest.fixture(scope="module", params=[[], ["--disable-dynamic-vram"]], ids=["dynamic", "static"])
def gpu(request, tmp_path_factory, tiny_qwen):
    with start_server(tmp_path_factory.mktemp("gpu"), *request.param) as server:
        write_test_files(server.base, tiny_qwen)
        yield server


def set_loader_inputs(graph, **options):
    graph["loader"]["inputs"] |= options
    return graph


@pytest.mark.parametrize("weight_dtype", ["default", "fp8_e4m3fn"])
def test_placements_give_same_result(gpu, weight_dtype):
    tokens, texts = {}, {}
    for placement in ("stream", "gpu", "cpu"):
        options = {"placement": placement, "weight_dtype": weight_dtype}
        tokens[placement] = PhysicsTokens.load(
            save_physics(gpu, set_loader_inputs(build_encode_graph(), placement=placement))
        ).tokens
        texts[placement] = gpu.run(set_loader_inputs(build_describe_graph(), **options))["outputs"]["show"]["text"]
    assert torch.equal(tokens["stream"], tokens["gpu"])
    assert texts["stream"] == texts["gpu"]
    assert compute_relative_error(tokens["gpu"], tokens["cpu"]) < 1e-2


def test_tokens_affect_sampling_and_model_is_restored(gpu):
    baseline = generate_latent(gpu, build_i2v_graph(build_encode_graph(), strength=0))
    for strength in (1.0, 0.5):
        assert (
            compute_relative_error(generate_latent(gpu, build_i2v_graph(build_encode_graph(), strength)), baseline)
            > 1e-3
        )
    assert torch.equal(
        generate_latent(gpu, build_i2v_graph(build_encode_graph(), strength=0, percent=(0, 0.5))), baseline
    )


def test_unload_models_frees_vram(gpu):
    def get_allocated_bytes():
        device = gpu.request("/system_stats")["devices"][0]
        return device["torch_vram_total"] - device["torch_vram_free"]

    write_qwen(gpu.base / "models" / "LLM" / "wide", make_shallow_4b_size(12), torch.bfloat16)
    gpu.run(build_describe_graph("wide", frames=2))
    assert get_allocated_bytes() > 800e6
    gpu.request("/free", {"unload_models": True})
    assert gpu.wait_for(lambda: get_allocated_bytes() < 100e6)


def test_fit_affects_sampling_and_model_is_restored(gpu):
    links = {"model": ("dit0", 0), "vae": ("vae", 0), "conditioning": ("text", 0), "video": ("clip", 0)}
    fit = {
        "clip": create_node("LoadVideo", file="ball.mp4"),
        "physics": create_node("FitPhysics", steps=3, frames=5, max_pixels=1024, **links),
    }
    baseline = generate_latent(gpu, build_i2v_graph(build_encode_graph(), strength=0))
    assert compute_relative_error(generate_latent(gpu, build_i2v_graph(fit, allow_failed_fit=True)), baseline) > 1e-3
    assert torch.equal(generate_latent(gpu, build_i2v_graph(fit, strength=0, allow_failed_fit=True)), baseline)


def test_each_image_gets_a_caption(gpu):
    write_openvision2(gpu.base / "models" / "openvision2" / "tiny", eos_gain=0)
    graph = {
        "image": create_node("LoadImage", image="start.png"),
        "inverted": create_node("ImageInvert", image=("image", 0)),
        "both": create_node("ImageBatch", image1=("image", 0), image2=("inverted", 0)),
        "caption": create_node("OV2Caption", image=("both", 0), model="tiny"),
        "shown": create_node("PreviewAny", source=("caption", 0)),
    }
    assert len(set(gpu.run(graph)["outputs"]["shown"]["text"])) == 2


@pytest.fixture(scope="module")
def random_sam(tmp_path_factory):
    from transformers import Sam2VideoConfig, Sam2VideoModel

    torch.manual_seed(0)
    model = Sam2VideoModel(Sam2VideoConfig())
    model.mask_decoder.pred_obj_score_head.proj_out.bias.data.fill_(10)  # otherwise it may detect no object
    model.save_pretrained(directory := tmp_path_factory.mktemp("sam2") / "random")
    return directory


def test_sam_matches_cpu(random_sam):
    def run_segmentation(sam):
        roi = np.array([0, 0, VIDEO_SIDE, VIDEO_SIDE])
        session, diameters = Sam2Session(sam, np.array([80.0, 80, 140, 140]), roi), []
        for seed in range(3):
            region = session.predict_region(make_random_image(seed, VIDEO_SIDE, VIDEO_SIDE).numpy(), roi)
            diameters.append(region.diameter if region else 0)
            session.commit_frame()
        proposals = Segmenter(sam, make_random_image(0, IMAGE_SIDE, IMAGE_SIDE).numpy()).segment_points([[[0.4, 0.4]]])
        return diameters, torch.from_numpy(np.stack([proposal.logits for proposal in proposals]))

    results = [run_segmentation(load_sam(random_sam, device)) for device in (select_device("cuda"), None)]
    (diameters, logits), (cpu_diameters, cpu_logits) = results
    assert diameters == pytest.approx(cpu_diameters, rel=0.05)
    assert compute_relative_error(logits, cpu_logits) < 0.05
