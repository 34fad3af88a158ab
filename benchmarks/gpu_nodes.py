"""The nodes at full size and at their defaults, in a real ComfyUI, on a GPU limited to 12 GiB.

Further arguments go to ComfyUI. The weights are random: Qwen3-VL-4B in bf16, a 14B expert in fp8_scaled and Wan's VAE.
Noise replaces umT5's output. The jobs run once each, in this order and on one server, so each finds the GPU as
the previous one left it. A time is from POST /prompt to the result, with any loading. The clip is 5 s of 720p.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import harness
import synthetic_data
from PIL import Image
from vram_limiter import GIB, VramLimiter

from comfyui_viper.training.fitting.settings import FitSettings
from support.graphs import build_describe_graph, build_encode_graph, build_i2v_graph
from support.server import create_node, start_server

DESCRIBE_GRAPH = build_describe_graph(synthetic_data.MLLM_NAME, max_tokens=320)


def build_fit_graph(steps):
    links = {"model": ("dit0", 0), "vae": ("vae", 0), "conditioning": ("text", 0), "video": ("clip", 0)}
    stock = build_i2v_graph({})
    return {name: stock[name] for name in ("dit0", "vae", "text")} | {
        "clip": create_node("LoadVideo", file="ball.mp4"),
        "physics": create_node("FitPhysics", steps=steps, **links),
        "save": create_node("SavePhysics", physics=("physics", 0), filename_prefix="fitted"),
    }


def build_sampling_graph(source, strength=1.0, is_guided=False):
    """The first of 20 steps, with CFG, at 832 x 480 and 81 frames."""
    graph = build_i2v_graph(source, strength, experts=("high",), allow_failed_fit=True)
    for name in ("decode", "video", "save"):
        del graph[name]
    graph["i2v"]["inputs"] |= {"width": 832, "height": 480, "length": 81}
    graph["sampler0"]["inputs"] |= {"steps": 20, "end_at_step": 1}
    graph["latent"]["inputs"]["samples"] = ("sampler0", 0)
    if is_guided:
        graph["guide"] = create_node("RepeatImageBatch", image=("image", 0), amount=81)
        graph["mask"] = create_node("ImageToMask", image=("guide", 0), channel="red")
        links = {"model": ("shift0", 0), "vae": ("vae", 0), "guide": ("guide", 0), "mask": ("mask", 0)}
        graph["guidance"] = create_node("MotionGuidance", low_noise=("shift0", 0), **links)
        graph["sampler0"]["inputs"] |= {"model": ("guidance", 0), "end_at_step": 3}
    return graph


def build_jobs(steps):
    encode_graph = build_encode_graph(synthetic_data.MLLM_NAME, "a.safetensors")
    return {
        "Describe, with the first load": DESCRIBE_GRAPH,
        "Describe, with a new prompt": build_describe_graph(
            synthetic_data.MLLM_NAME, max_tokens=320, prompt="a jelly cube"
        ),
        f"Fit in {steps} steps, with the first load": build_fit_graph(steps),
        "A stock step, with the image's encoding": build_sampling_graph(build_fit_graph(steps), 0.0),
        "The same with the fitted tokens": build_sampling_graph(build_fit_graph(steps)),
        "Encode, after Wan": encode_graph,
        "Three steps under MotionGuidance, with the encodings": build_sampling_graph(encode_graph, is_guided=True),
        "Describe, after Wan": build_describe_graph(synthetic_data.MLLM_NAME, max_tokens=320, prompt="a sponge"),
        "Describe, in fp8, with its load": DESCRIBE_GRAPH
        | {"loader": create_node("LoadVIPEREncoder", **DESCRIBE_GRAPH["loader"]["inputs"], weight_dtype="fp8_e4m3fn")},
    }


def install_files(base):
    files = {
        f"models/LLM/{synthetic_data.MLLM_NAME}": synthetic_data.get_qwen_4b(),
        "models/viper/a.safetensors": synthetic_data.get_adapter_4b(),
        "models/diffusion_models/high.safetensors": synthetic_data.get_expert_14b("high"),
        "models/vae/vae.safetensors": synthetic_data.get_wan_vae(),
        "input/ball.mp4": synthetic_data.get_ball_clip(),
    }
    for name, source in files.items():
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        if name.startswith("models"):
            (base / name).symlink_to(source)
        else:
            shutil.copy(source, base / name)
    Image.effect_mandelbrot((832, 480), (-2, -1, 1, 1), 20).convert("RGB").save(base / "input" / "start.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit-steps", type=int, default=FitSettings.steps)
    args, options = parser.parse_known_args()
    limiter = VramLimiter(12 * GIB)
    harness.require_comfyui()
    with tempfile.TemporaryDirectory() as directory:
        install_files(Path(directory))
        with start_server(Path(directory), *options) as server:
            for name, graph in build_jobs(args.fit_steps).items():
                with limiter.track_peak():
                    seconds, entry = harness.measure_min_seconds(
                        lambda graph=graph: server.wait_for_result(server.submit(graph))
                    )
                print(f"{name:<56} {seconds:6.1f} s, {limiter.peak / GIB:4.1f} GiB at most", flush=True)
                if failure := entry["events"].get("execution_error"):
                    print(*failure["traceback"], failure["exception_message"], flush=True)
            server.request("/free", {"unload_models": True})
            time.sleep(5)  # ComfyUI unloads in its worker thread, after it has replied
            print(f"After Unload Models: {limiter.get_used_bytes() / GIB:.1f} GiB")


if __name__ == "__main__":
    main()
