"""The shipped miniature in a real ComfyUI: the pack's nodes, the stock loaders and the stock sampler.

VIPER_MINIATURE_REFERENCES sets how many references are tried, and `-s` shows the figures.
"""

import os
import shutil
from dataclasses import replace
from functools import partial

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

pytest.importorskip("diffusers")

from comfy.latent_formats import Wan21

from comfyui_viper.demo import WEIGHTS_DIRECTORY, pipeline, simulator
from comfyui_viper.demo.loader import MiniatureLoader
from comfyui_viper.demo.sampling import SAMPLING
from comfyui_viper.models.mllm import load_mllm
from comfyui_viper.models.physics.adapter import Adapter
from comfyui_viper.models.physics.tokens import PhysicsTokens
from comfyui_viper.models.wan.diffusers.lora import LoraFile
from comfyui_viper.models.wan.sampler import sample_latents
from comfyui_viper.training.config import ModelConfig
from comfyui_viper.training.data.references import PrefixCache, ReferenceClip
from comfyui_viper.training.tokens import AdapterTokenSource
from comfyui_viper.training.wan_loading import open_wan
from support.compare import compute_relative_error
from support.pack import ROOT
from support.server import create_node, start_server

REFERENCE_COUNT = int(os.environ.get("VIPER_MINIATURE_REFERENCES", 8))
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def server(tmp_path_factory, smol_directory):
    base = tmp_path_factory.mktemp("miniature")
    for directory in ("diffusion_models", "viper", "loras"):
        shutil.copytree(WEIGHTS_DIRECTORY, base / "models" / directory)
    with start_server(base, packs=(ROOT, ROOT / "tests/support/miniature_nodes.py")) as server:
        yield server


@pytest.fixture(scope="module")
def prefix_cache(smol_directory):
    return PrefixCache(
        load_mllm(smol_directory), Adapter.load(WEIGHTS_DIRECTORY / "adapter-transfer.safetensors").settings, 1e9
    )


def build_graph(adapter, mllm, lora, index, steps):
    """WanImageToVideo counts in the real VAE's strides, so 32 x 64 x 49 gives the miniature's latent."""
    return {
        "dit": create_node("UNETLoader", unet_name="dit.safetensors", weight_dtype="default"),
        "lora": create_node("LoraLoaderModelOnly", model=("dit", 0), lora_name="lora.safetensors", strength_model=1.0),
        "model": create_node("ModelSamplingSD3", model=("lora" if lora else "dit", 0), shift=5.0),
        "loader": create_node("LoadVIPEREncoder", mllm=mllm, adapter=adapter),
        "clip": create_node("LoadVideo", file=f"{index}.mp4"),
        "physics": create_node("EncodePhysics", encoder=("loader", 0), video=("clip", 0)),
        "image": create_node("LoadImage", image=f"{index}.png"),
        "parts": create_node("MiniatureParts", prompt=simulator.PROMPT, image=("image", 0)),
        "positive": create_node("PhysicsConditioning", conditioning=("parts", 0), physics=("physics", 0),
                         strength=1.0, start_percent=0.0, end_percent=1.0),
        "i2v": create_node("WanImageToVideo", positive=("positive", 0), negative=("parts", 0), vae=("parts", 1),
                    start_image=("image", 0), width=32, height=64, length=49, batch_size=1),
        "sampler": create_node("KSampler", model=("model", 0), positive=("i2v", 0), negative=("i2v", 1),
                        latent_image=("i2v", 2), seed=0, steps=steps, cfg=1.0,
                        sampler_name="euler", scheduler="simple", denoise=1.0),
        "tokens": create_node("SavePhysics", physics=("physics", 0), filename_prefix="physics"),
        "save": create_node("SaveLatent", samples=("sampler", 0), filename_prefix="latent"),
    }  # fmt: skip


def run_graph(server, graph):
    """Returns the saved tokens and latents."""
    outputs = server.run(graph)["outputs"]
    latents = load_file(server.base / "output" / outputs["save"]["latents"][0]["filename"])["latent_tensor"]
    return PhysicsTokens.load(server.base / outputs["tokens"]["text"][0]).tokens, Wan21().process_in(latents)


@pytest.mark.parametrize(("stage", "lora"), [("transfer", False), ("adapt", True)])
@torch.no_grad()
def test_comfyui_matches_trainer_and_transfers_physics(server, prefix_cache, stage, lora):
    name, wan = f"adapter-{stage}.safetensors", open_wan(ModelConfig("miniature"), CPU, loader_class=MiniatureLoader)
    mllm, backend, vae_model = prefix_cache.mllm, wan.load_backend(), wan.load_vae()
    if lora:
        LoraFile(WEIGHTS_DIRECTORY / "lora.safetensors", wan.dim, wan.dits[0].num_layers).apply_to(backend.experts[0])
    source = AdapterTokenSource(Adapter.load(WEIGHTS_DIRECTORY / name), mllm, None)
    (scenes, images), text = pipeline.sample_test_cases(REFERENCE_COUNT, 0), wan.load_text_encoder()(simulator.PROMPT)

    errors, videos = [], []
    for index, image in enumerate(images):
        clip = pipeline.write_reference(server.base / "input" / f"{index}.mp4", scenes, index)
        Image.fromarray(image.numpy()).save(clip.with_suffix(".png"))
        trainer_tokens = source.compute_tokens([prefix_cache.get_prefix(ReferenceClip(clip))])
        sample_expected = partial(
            sample_latents,
            backend,
            vae_model.encode_image_condition(image, simulator.FRAME_COUNT)[None],
            frame_count=simulator.FRAME_COUNT,
            text=text,
            negative_text=text,
        )
        node_tokens, one_step_latents = run_graph(server, build_graph(name, mllm.name, lora, index, 1))
        _, final_latents = run_graph(server, build_graph(name, mllm.name, lora, index, SAMPLING.steps))
        # The tokens and one prediction are compared separately, because the DiT amplifies the MLLM's rounding error.
        pairs = (
            (node_tokens, trainer_tokens),
            (one_step_latents, sample_expected(replace(SAMPLING, steps=1), tokens=node_tokens)),
        )
        pairs += ((final_latents, sample_expected(SAMPLING, tokens=trainer_tokens)),)
        errors.append([compute_relative_error(*pair) for pair in pairs])
        videos.append(vae_model.decode(final_latents[0]))

    token_error, prediction_error, sample_error = map(max, zip(*errors, strict=True))
    correlations = [values["correlation"] for values in pipeline.score_videos(scenes, videos, videos).values()]
    print(f"{stage}: tokens {token_error:.1e}, prediction {prediction_error:.1e}, sample {sample_error:.1e}")
    print(f"{stage}: correlations {correlations}")
    assert "lora key not loaded" not in server.log
    assert token_error < 1e-4
    assert prediction_error < 1e-4
    assert sample_error < 1e-3
    assert min(correlations) > (0.9 if REFERENCE_COUNT >= 100 else 0.8)
