"""MotionGuidance in ComfyUI's stock samplers.

`samplers`: whether the miniature follows exact guides with each sampler and scheduler, as a Markdown table.
`overhead`: the CPU time that guidance adds to a step of a one-layer Wan of width 128, at 640 x 640 x 81.
"""

import argparse
import time
from collections import defaultdict
from itertools import product

import torch
from harness import require_comfyui

require_comfyui()

import comfy.sample
import comfy.samplers
from comfy.patcher_extension import WrappersMP

from comfyui_viper.models.motion.guidance import GuidanceError
from support.guided_miniature import MAX_GRAVITY_ERROR, MAX_RESTITUTION_ERROR, GuidedMiniature
from support.guided_wan import TEXT, run_guidance_node
from support.wan import load_dit

STEP_COUNTS = (6, 20)


def format_table_cells(miniature, sampler, steps):
    """How many schedulers follow the guide, their worst errors, and the names of the other schedulers."""
    errors, exceptions = [], defaultdict(list)
    for scheduler in comfy.samplers.SCHEDULER_NAMES:
        try:
            restitution_error, gravity_error = miniature.measure_errors(sampler, scheduler, steps)
        except GuidanceError:
            exceptions["refused"].append(scheduler)
            continue
        if restitution_error < MAX_RESTITUTION_ERROR and gravity_error < MAX_GRAVITY_ERROR:
            errors.append((restitution_error, gravity_error))
        else:
            exceptions["NOT FOLLOWING"].append(f"{scheduler} ({restitution_error:.2f}, {gravity_error:.0%})")
    worst_errors = "{:.2f}, {:.0%}".format(*map(max, zip(*errors, strict=True))) if errors else "-"
    notes = (f"{outcome}: {', '.join(names)}" for outcome, names in exceptions.items())
    return "; ".join([str(len(errors)), *notes]), worst_errors


def print_sampler_table(samplers, scene_count):
    miniature = GuidedMiniature(scene_count)
    print("Without guidance: {:.2f}, {:.0%}".format(*miniature.measure_errors("euler", "simple", 20, is_guided=False)))
    headings = [f"{heading}, {steps} steps" for steps, heading in product(STEP_COUNTS, ("Following", "Worst errors"))]
    print("| Sampler |", " | ".join(headings), "|\n" + "|---" * (1 + len(headings)) + "|")
    for sampler in samplers:
        cells = [cell for steps in STEP_COUNTS for cell in format_table_cells(miniature, sampler, steps)]
        print(f"| `{sampler}` |", " | ".join(cells), "|", flush=True)


def print_overhead():
    """Times one guided step outside and inside guidance's wrapper."""
    latents, masks = torch.randn(1, 16, 21, 80, 80), torch.zeros(81, 640, 640)
    masks[:, :160, :160] = 1
    model, seconds = run_guidance_node([load_dit(layers=1)], latents, masks)[0], {}

    def create_timer(name):
        def time_prediction(executor, *args):
            start = time.process_time()
            result = executor(*args)
            seconds[name] = time.process_time() - start
            return result

        return {name: [time_prediction]}

    wrappers = model.wrappers[WrappersMP.PREDICT_NOISE]
    model.wrappers[WrappersMP.PREDICT_NOISE] = create_timer("outer") | wrappers | create_timer("inner")
    sampler, sigmas = comfy.samplers.sampler_object("euler"), torch.tensor([1.0, 0.9])
    comfy.sample.sample_custom(model, torch.randn_like(latents), 1.0, sampler, sigmas, TEXT, TEXT, 0 * latents)
    added = seconds["outer"] - seconds["inner"]
    print(f"Guidance adds {1000 * added:.1f} ms to a step of {seconds['inner']:.1f} s: {added / seconds['inner']:.3%}")


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", nargs="?", choices=("samplers", "overhead"), help="default: both")
    parser.add_argument("--samplers", nargs="+", default=comfy.samplers.SAMPLER_NAMES)
    parser.add_argument("--scenes", type=int, default=2)
    args = parser.parse_args()
    if args.measurement != "samplers":
        print_overhead()
    if args.measurement != "overhead":
        print_sampler_table(args.samplers, args.scenes)


if __name__ == "__main__":
    main()
