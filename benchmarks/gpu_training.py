"""`viper train` on the 14B template at full size, on a GPU limited to 24 GiB.

Only the stages' lengths and the count of held-out clips differ from the template. The weights are random, in the files
that ComfyUI's templates download, and the clips are generated. A step's time is the mean of all but a stage's first.
"""

import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
import synthetic_data
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from vram_limiter import GIB, VramLimiter

from comfyui_viper.training import TEMPLATE_DIRECTORY
from support.clips import write_bouncing_ball
from support.pack import ROOT

STEPS, PAIR_COUNT = {"transfer": 3, "adapt": 2}, 6


def run_viper(*arguments):
    subprocess.run([sys.executable, "-m", ROOT.name, *map(str, arguments)], cwd=ROOT.parent, check=True)


def write_clip_pairs(directory):
    """Writes `PAIR_COUNT` groups of two clips, each 832 x 480 with 81 frames."""
    for index in range(PAIR_COUNT):
        (group := directory / f"group{index}").mkdir(parents=True)
        ball = {"seconds": 81 / 16, "fps": 16, "size": (480, 832), "restitution": 0.8 + index / 100}
        for name, colour in (("red", (220, 60, 40)), ("blue", (40, 60, 220))):
            write_bouncing_ball(group / f"{name}.mp4", colour=colour, **ball)
            (group / f"{name}.txt").write_text(f"A {name} ball.")


def install_synthetic_models(directory):
    models = directory / "ComfyUI" / "models"
    clips = synthetic_data.get_or_create("pairs", write_clip_pairs)
    files = {
        models / "text_encoders/umt5_xxl_fp8_e4m3fn_scaled.safetensors": synthetic_data.get_umt5(),
        models / "vae/wan_2.1_vae.safetensors": synthetic_data.get_wan_vae(),
        models / "LLM" / synthetic_data.MLLM_NAME: synthetic_data.get_qwen_4b(),
        directory / "clips": clips,
    }
    for expert in ("high", "low"):
        name = f"wan2.2_i2v_{expert}_noise_14B_fp8_scaled.safetensors"
        files[models / "diffusion_models" / name] = synthetic_data.get_expert_14b(expert)
    for path, source in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(source)
    config = re.sub(r"held_out = \d+", "held_out = 2", (TEMPLATE_DIRECTORY / "i2v-a14b.toml").read_text())
    for stage, steps in STEPS.items():
        config = re.sub(rf"(\[{stage}\]\nsteps = )\d+", rf"\g<1>{steps}", config)
    (directory / "config.toml").write_text(config)
    return directory / "config.toml"


def main():
    limiter = VramLimiter(24 * GIB)
    harness.require_comfyui()
    with tempfile.TemporaryDirectory() as temporary_directory:
        config = install_synthetic_models(Path(temporary_directory))
        with limiter.track_peak():
            run_viper("train", config)
        for stage in STEPS:
            steps = (
                EventAccumulator(str(Path(temporary_directory, "runs/a14b/logs", stage))).Reload().Scalars("train/loss")
            )
            print(f"A step of {stage}: {(steps[-1].wall_time - steps[0].wall_time) / (len(steps) - 1):.1f} s")
    harness.print_comparison("VRAM, against the limit", limiter.peak / GIB, limiter.size / GIB, "GiB", "GPU")
    ram = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    harness.print_comparison("RAM, against the target machine", ram / 1e9, 32, "GB", "GPU")


if __name__ == "__main__":
    main()
