"""Fits tokens to each of many clips on the miniature, at the default settings, and animates an unrelated image.

    python benchmarks/fit_accuracy.py [command | node] [own | light | phone] [COUNT]

`command` runs `viper fit` and `viper generate`. `node` runs FitPhysics and KSampler in a real ComfyUI, on an fp8_scaled
copy of the DiT. The clips have the DiT's training appearance, a dark ball on a light wall, or the handheld style.
"""

import argparse
import contextlib
import io
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import harness
import torch
from PIL import Image
from references import SEED, write_handheld_clips
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from comfyui_viper.cli import main
from comfyui_viper.demo import WEIGHTS_DIRECTORY, pipeline, simulator
from comfyui_viper.demo.encoders import BlockDctVae
from comfyui_viper.demo.fitting_method import measure_color_leakage, write_drop_clips
from comfyui_viper.demo.sampling import SAMPLING
from comfyui_viper.models import video
from support.pack import ROOT
from support.quantization import quantize_fp8_scaled
from support.server import create_node, start_server

MAX_RESTITUTION_ERROR, MAX_GRAVITY_ERROR = 0.15, 0.25
"""A video misses if it exceeds either: the absolute error in restitution, or the relative error in gravity."""


def run_with_commands(base_directory, clips, images):
    model = ["--type", "miniature", "--prompt", simulator.PROMPT]
    physics, result = base_directory / "a.safetensors", base_directory / "a.mp4"
    allow = ["--allow-failed-fit"]  # the verdict itself is being measured
    for seed, (clip, image) in enumerate(zip(clips, images, strict=True)):
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            for command in (
                ["fit", clip, "--out", physics],
                ["generate", "--physics", physics, "--image", image, "--seed", seed, "--out", result, *allow],
            ):
                assert main([str(argument) for argument in (*command, *model, "--overwrite")]) == 0
        yield stdout.getvalue(), video.sample_clip(result, simulator.FRAME_COUNT, lambda *size: size).frames


def run_with_nodes(base_directory, clips, images):
    harness.require_comfyui()
    from comfy.latent_formats import Wan21

    (directory := base_directory / "models" / "diffusion_models").mkdir(parents=True)
    with safe_open(WEIGHTS_DIRECTORY / "dit.safetensors", "pt") as file:
        save_file(
            quantize_fp8_scaled(load_file(WEIGHTS_DIRECTORY / "dit.safetensors")),
            directory / "fp8.safetensors",
            file.metadata(),
        )
    with start_server(base_directory, packs=(ROOT, ROOT / "tests" / "support" / "miniature_nodes.py")) as server:
        for seed, (clip, image) in enumerate(zip(clips, images, strict=True)):
            outputs = server.run(build_graph(clip.name, image.name, seed))["outputs"]
            latents = load_file(base_directory / "output" / outputs["save"]["latents"][0]["filename"])["latent_tensor"]
            yield outputs["physics"]["text"][0], BlockDctVae().decode(Wan21().process_in(latents)[0])


def build_graph(clip, image, seed):
    """WanImageToVideo uses the real VAE's strides, so 32 x 64 x 49 gives the miniature's latent shape."""
    return {
        "dit": create_node("UNETLoader", unet_name="fp8.safetensors", weight_dtype="default"),
        "model": create_node("ModelSamplingSD3", model=("dit", 0), shift=5.0),
        "image": create_node("LoadImage", image=image),
        "parts": create_node("MiniatureParts", prompt=simulator.PROMPT, image=("image", 0)),
        "clip": create_node("LoadVideo", file=clip),
        "physics": create_node(
            "FitPhysics", model=("dit", 0), vae=("parts", 2), conditioning=("parts", 0), video=("clip", 0)
        ),
        "positive": create_node(
            "PhysicsConditioning",
            conditioning=("parts", 0),
            physics=("physics", 0),
            strength=1.0,
            start_percent=0.0,
            end_percent=1.0,
            allow_failed_fit=True,
        ),
        "i2v": create_node(
            "WanImageToVideo",
            positive=("positive", 0),
            negative=("parts", 0),
            vae=("parts", 1),
            start_image=("image", 0),
            width=32,
            height=64,
            length=49,
            batch_size=1,
        ),
        "sampler": create_node(
            "KSampler",
            model=("model", 0),
            positive=("i2v", 0),
            negative=("i2v", 1),
            latent_image=("i2v", 2),
            seed=seed,
            steps=SAMPLING.steps,
            cfg=1.0,
            sampler_name="euler",
            scheduler="simple",
            denoise=1.0,
        ),
        "save": create_node("SaveLatent", samples=("sampler", 0), filename_prefix="latent"),
    }


def measure_accuracy(base_directory, run_fits, appearance, count):
    (scenes, images), directory = pipeline.sample_test_cases(count, SEED), base_directory / "input"
    if appearance == "light":
        scenes = replace(scenes, wall_color=0.85 - scenes.wall_color, ball_color=scenes.ball_color / 2)
    clips = (write_handheld_clips if appearance == "phone" else write_drop_clips)(directory, scenes)
    for clip, image in zip(clips, images, strict=True):
        Image.fromarray(image.numpy()).save(clip.with_suffix(".png"))
    start_time = time.perf_counter()
    texts, videos = zip(*run_fits(base_directory, clips, [clip.with_suffix(".png") for clip in clips]), strict=True)
    seconds = (time.perf_counter() - start_time) / count
    print(f"{count} clips, {appearance} appearance, {run_fits.__name__}: {seconds:.1f} s each")

    scores = pipeline.score_videos(scenes, videos := torch.stack(videos), videos.roll(1, 0))
    print(*(f"  {name} correlates at {values['correlation']}" for name, values in scores.items()), sep="\n")
    if appearance != "phone":
        ball, wall = measure_color_leakage(scenes.render_drops()[:, 0], images, videos)
        print(f"  the reference's colour is {ball:.1%} of the ball's and {wall:.1%} of the wall's")
    restitution, gravity = (torch.tensor(values["generated"]) for values in scores.values())
    missed = ((restitution - scenes.restitution).abs() > MAX_RESTITUTION_ERROR) | (
        (gravity / scenes.gravity - 1).abs() > MAX_GRAVITY_ERROR
    )
    for name, selection in (("missed", missed), ("matched", ~missed)):
        failed_count, no_gain_count = (
            sum(keyword in text for text, is_selected in zip(texts, selection, strict=True) if is_selected)
            for keyword in ("Failed", "no better")
        )
        print(
            f"  {int(selection.sum())} {name} the physics; the verdict failed {failed_count}, "
            f"{no_gain_count} as no better than none"
        )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("interface", nargs="?", choices=("command", "node"), default="command")
parser.add_argument("appearance", nargs="?", choices=("own", "light", "phone"), default="own")
parser.add_argument("count", nargs="?", type=int, default=100)
args = parser.parse_args()
with tempfile.TemporaryDirectory() as temporary_directory:
    measure_accuracy(
        Path(temporary_directory),
        run_with_nodes if args.interface == "node" else run_with_commands,
        args.appearance,
        args.count,
    )
