"""What physics tokens add to a step of the stock sampler with CFG.

64 tokens, at 832 x 480 and 81 frames. One block of 5B's width is timed in bf16 on 8,190 patches, as a median of three.
For a whole 14B expert, on 32,760 patches, FLOPs are counted on tensors that hold no data, with the positive and the
negative in one batch. Under another pack's attention patch, that batch is attended to whole for each term.
"""

from functools import partial

import torch
from harness import measure_median_seconds, print_comparison
from torch.utils.flop_counter import FlopCounterMode

from support.pack import import_comfyui

import_comfyui()

from comfy.cli_args import args

args.use_pytorch_cross_attention = True  # what a GPU gets; the CPU's default is far slower

import comfy.model_management as mm
import comfy.ops
from comfy.ldm.wan.model import WanModel

from comfyui_viper.models.physics.tokens import PhysicsTokens
from comfyui_viper.nodes.host.injection import ATTENTION_OVERRIDE_KEY, SampleStrengths, inject_tokens
from support.mllms import make_seeded_noise
from support.oracle import apply_physics, make_conditioning, run_sampler
from support.wan import load_dit

STRENGTHS = (0.0, 1.0, 0.5)
ROUNDS = 3


def measure_seconds_per_step():
    """5B's width at 832 x 480 and 81 frames."""
    on_cpu = mm.is_device_cpu(mm.get_torch_device())
    layers = 1 if on_cpu else 30
    model = load_dit({"dtype": torch.bfloat16}, kind="5b", dim=3072, ffn_dim=14336, layers=layers, dtype=torch.bfloat16)
    model.set_model_compute_dtype(torch.bfloat16)
    physics, text, negative = (
        PhysicsTokens(make_seeded_noise("tokens", 1, 64, 3072), "", ""),
        make_conditioning("text", 512),
        make_conditioning("negative", 512),
    )

    def run_step(strength, shape=(1, 21, 30, 52)):
        return run_sampler(model, apply_physics(text, physics, strength), negative, steps=1, shape=shape)

    run_step(0.5, (1, 1, 4, 4))
    stock_seconds, *token_seconds = measure_median_seconds(
        [partial(run_step, strength) for strength in STRENGTHS], ROUNDS
    )
    for strength, seconds in zip(STRENGTHS[1:], token_seconds, strict=True):
        label = (
            f"Step at strength {strength}, 5B, {layers} block(s), 8,190 patches ({seconds / stock_seconds - 1:+.1%})"
        )
        print_comparison(label, seconds, stock_seconds, "s", "CPU" if on_cpu else "GPU")


def count_operations_per_step():
    """A whole 14B expert at 832 x 480 and 81 frames, counted without being run."""
    sizes = {"dim": 5120, "ffn_dim": 13824, "num_heads": 40, "num_layers": 40, "in_dim": 36}
    dit = WanModel(**sizes, device="meta", operations=comfy.ops.disable_weight_init)
    x, t, text, tokens = (
        torch.empty(shape, device="meta") for shape in ((2, 36, 21, 60, 104), (2,), (2, 512, 4096), (1, 64, 5120))
    )

    def count_petaflops(options):
        with FlopCounterMode(display=False) as counter:
            dit(x, t, text, transformer_options=options)
        return counter.get_total_flops() / 1e15

    baseline = count_petaflops({})
    for name, options in (
        ("", {}),
        (", patched attention", {ATTENTION_OVERRIDE_KEY: lambda attend, *a, **k: attend(*a, **k)}),
    ):
        for strength in STRENGTHS[1:]:
            with inject_tokens(dit, [tokens], [SampleStrengths((0.0,)), SampleStrengths((strength,))], x.device):
                total = count_petaflops(options)
            label = f"Step at strength {strength}, 14B, 32,760 patches{name} ({total / baseline - 1:+.2%})"
            print_comparison(label, total, baseline, "PF", "simulated")


if __name__ == "__main__":
    with torch.no_grad():
        count_operations_per_step()
    measure_seconds_per_step()
