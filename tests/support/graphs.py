"""API graphs for the main job, and the small files that they load."""

import shutil

import av
from PIL import Image
from safetensors.torch import load_file

from support.clips import write_bouncing_ball
from support.mllms import make_random_adapter
from support.server import create_node
from support.wan import write_dit, write_vae


def write_test_files(base, tiny_qwen):
    models, inputs = base / "models", base / "input"
    shutil.copytree(tiny_qwen, models / "LLM" / "tiny")
    for expert in ("high", "low"):
        write_dit(models / "diffusion_models" / f"{expert}.safetensors", seed=expert)
    write_vae(models / "vae" / "vae.safetensors")
    make_random_adapter("tiny").save(models / "viper" / "tiny.safetensors")
    write_bouncing_ball(inputs / "ball.mp4")
    Image.effect_mandelbrot((64, 64), (-2, -1, 1, 1), 20).convert("RGB").save(inputs / "start.png")


def build_encode_graph(mllm="tiny", adapter="tiny.safetensors", clip="ball.mp4", prefix="physics"):
    return {
        "loader": create_node("LoadVIPEREncoder", mllm=mllm, adapter=adapter),
        "clip": create_node("LoadVideo", file=clip),
        "physics": create_node("EncodePhysics", encoder=("loader", 0), video=("clip", 0)),
        "save": create_node("SavePhysics", physics=("physics", 0), filename_prefix=prefix),
    }


def build_describe_graph(mllm="tiny", **inputs):
    return {
        "loader": create_node("LoadVIPEREncoder", mllm=mllm, adapter="none"),
        "clip": create_node("LoadVideo", file="ball.mp4"),
        "describe": create_node(
            "DescribePhysics", encoder=("loader", 0), video=("clip", 0), **{"max_tokens": 12, **inputs}
        ),
        "show": create_node("PreviewAny", source=("describe", 0)),
    }


def build_i2v_graph(source, strength=1.0, percent=(0.0, 1.0), experts=("high", "low"), seed=0, text="a ball", **inputs):
    """The stock two-expert graph, with the PHYSICS of `source`'s "physics" node on its positive.

    `inputs` are passed to PhysicsConditioning.
    """
    graph = {name: value for name, value in source.items() if name != "save"} | {
        "text": create_node("SeededText", text=text),
        "negative": create_node("SeededText", text="blurry"),
        "positive": create_node(
            "PhysicsConditioning",
            conditioning=("text", 0),
            physics=("physics", 0),
            strength=strength,
            start_percent=percent[0],
            end_percent=percent[1],
            **inputs,
        ),
        "vae": create_node("VAELoader", vae_name="vae.safetensors"),
        "image": create_node("LoadImage", image="start.png"),
        "i2v": create_node(
            "WanImageToVideo",
            positive=("positive", 0),
            negative=("negative", 0),
            vae=("vae", 0),
            start_image=("image", 0),
            width=32,
            height=32,
            length=5,
            batch_size=1,
        ),
        "decode": create_node("VAEDecode", samples=("sampler1", 0), vae=("vae", 0)),
        "video": create_node("CreateVideo", images=("decode", 0), fps=16),
        "save": create_node("SaveVideo", video=("video", 0), filename_prefix="result", format="auto", codec="auto"),
        "latent": create_node("SaveLatent", samples=("sampler1", 0), filename_prefix="latent"),
    }
    for index, expert in enumerate(experts):
        first_sampler_flag = "disable" if index else "enable"
        graph[f"dit{index}"] = create_node("UNETLoader", unet_name=f"{expert}.safetensors", weight_dtype="default")
        graph[f"shift{index}"] = create_node("ModelSamplingSD3", model=(f"dit{index}", 0), shift=5.0)
        graph[f"sampler{index}"] = create_node(
            "KSamplerAdvanced", model=(f"shift{index}", 0), positive=("i2v", 0), negative=("i2v", 1),
            latent_image=("sampler0", 0) if index else ("i2v", 2), add_noise=first_sampler_flag,
            return_with_leftover_noise=first_sampler_flag,
            noise_seed=seed, steps=4, start_at_step=2 * index, end_at_step=2 * index + 2, cfg=3.5,
            sampler_name="euler", scheduler="simple",
        )  # fmt: skip
    return graph


def generate_latent(comfy, graph):
    """Runs `graph`, checks the saved video's size, and returns the final latent."""
    outputs = comfy.run(graph)["outputs"]
    with av.open(comfy.base / "output" / outputs["save"]["images"][0]["filename"]) as video:
        assert [(frame.width, frame.height) for frame in video.decode(video=0)] == [(32, 32)] * 5
    latent = load_file(comfy.base / "output" / outputs["latent"]["latents"][0]["filename"])["latent_tensor"]
    assert latent.isfinite().all()
    return latent


def save_physics(comfy, graph):
    return comfy.base / comfy.run(graph)["outputs"]["save"]["text"][0]
