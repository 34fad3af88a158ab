"""PhysicsConditioning with minimal imitations of other packs' patches, and in ComfyUI's less common Wan models."""

from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import comfy.ldm.wan.model
import comfy.model_patcher
import comfy.samplers
import comfy.supported_models
import pytest
import torch
import torch.nn.functional as F
from comfy.patcher_extension import WrappersMP
from comfy_api.torch_helpers import set_torch_compile_wrapper

from comfyui_viper.models.errors import ViperError
from support.compare import compute_relative_error
from support.mllms import make_seeded_noise
from support.oracle import (
    append_embeddings,
    apply_physics,
    assert_same_latents,
    make_conditioning,
    make_raw_embeddings,
    project_to_physics,
    run_sampler,
)
from support.wan import load_dit, make_dit_weights

TEXT, NEGATIVE, EMBEDDINGS = make_conditioning("text"), make_conditioning("negative"), make_raw_embeddings()


@pytest.fixture
def model():
    return load_dit()


@pytest.fixture
def physics(model):
    return project_to_physics(model, EMBEDDINGS)


def run_custom_attention(module, x, context, **_):
    return module.o(
        F.scaled_dot_product_attention(module.norm_q(module.q(x)), module.norm_k(module.k(context)), module.v(context))
    )


def extrapolate_guidance(positive_output, nag_negative):
    """A nonlinear combination, like NAG's."""
    return F.normalize(3 * positive_output - 2 * nag_negative, dim=-1) * positive_output.norm(dim=-1, keepdim=True)


def run_half_batch_nag(module, x, context, **options):
    """Like WanVideoNAG, treats the first half of any batch as the positive."""
    run_attention, half = partial(type(module).forward, module, **options), max(1, len(x) // 2)
    first = extrapolate_guidance(
        run_attention(x[:half], context[:half]),
        run_attention(x[:half], make_seeded_noise("nag", 1, 40, 128).expand(half, -1, -1)),
    )
    return torch.cat([first, run_attention(x[half:], context[half:])]) if len(x) > 1 else first


def patch_attention(model, forward):
    patched = model.clone()
    for index, block in enumerate(model.model.diffusion_model.blocks):
        patched.add_object_patch(
            f"diffusion_model.blocks.{index}.cross_attn.forward", partial(forward, block.cross_attn)
        )
    return patched


def patch_block_cache(model):
    """Like MagCache, decides what to skip from a prompt's batch index."""
    cached_residuals = {}

    def run_cached_block(args, extra):
        options = args["transformer_options"]
        prompt_types, residuals = options["cond_or_uncond"], extra["original_block"](args)["img"] - args["img"]
        for batch_index, prompt_type in enumerate(prompt_types):
            if batch_index == 1 and options["sigmas"][0] < 1:
                residuals[batch_index] = cached_residuals[prompt_type]
            cached_residuals[prompt_type] = residuals[batch_index]
        return {"img": args["img"] + residuals}

    patched = model.clone()
    patched.set_model_patch_replace(run_cached_block, "dit", "double_block", 0)
    return patched


def patch_nag_sampler(model, nag_negative):
    """Like KSamplerWithNAG, appends a sample to the context, and swaps each attention's `forward` during the call."""

    def run_attention(module, x, context, **options):
        stock_forward = partial(type(module).forward, module, **options)
        result = stock_forward(x, context[:-1])
        return torch.cat([result[:-1], extrapolate_guidance(result[-1:], stock_forward(x[-1:], context[-1:]))])

    def wrap_dit(executor, x, time, context, *args, **kwargs):
        with ExitStack() as stack:
            for name, module in executor.class_obj.named_modules():
                if "cross_attn" in name and isinstance(module, comfy.ldm.wan.model.WanSelfAttention):
                    stack.enter_context(patch.object(module, "forward", partial(run_attention, module)))
            extra = nag_negative.repeat(1, context.shape[1] // nag_negative.shape[1], 1)
            return executor(x, time, torch.cat([context, extra]), *args, **kwargs)

    patched = model.clone()
    patched.add_wrapper(WrappersMP.DIFFUSION_MODEL, wrap_dit)
    return patched


def assert_strength_is_proportional(sample_positive, physics):
    """`sample_positive` maps a conditioning to latents, whose distance from strength 0 must be nearly linear."""
    baseline, *others = (sample_positive(apply_physics(TEXT, physics, strength)) for strength in (0.0, 0.001, 0.5, 1.0))
    near_zero, half, full = (float((other - baseline).norm()) for other in others)
    assert full > 1e-3 * baseline.norm()
    assert near_zero / full < 0.005
    assert 0.4 < half / full < 0.6


PATCHES = {
    "custom kernel": partial(patch_attention, forward=run_custom_attention),
    "nag on half of the batch": partial(patch_attention, forward=run_half_batch_nag),
    "nag sampler": partial(patch_nag_sampler, nag_negative=make_seeded_noise("unwanted", 1, 8, 4096)),
    "cache": patch_block_cache,
}


@pytest.mark.parametrize("apply_patch", PATCHES.values(), ids=PATCHES)
@pytest.mark.parametrize(("cfg", "batch_size"), [(1.0, 1), (1.0, 2), (3.5, 1), (3.5, 2)])
def test_strength_is_proportional_under_patch(model, physics, apply_patch, cfg, batch_size):
    assert_strength_is_proportional(
        partial(run_sampler, apply_patch(model), cfg=cfg, shape=(batch_size, 2, 4, 4)), physics
    )


@pytest.mark.parametrize("apply_patch", PATCHES.values(), ids=PATCHES)
def test_only_positive_gets_tokens_under_patch(model, physics, apply_patch):
    sample_positive = partial(run_sampler, apply_patch(model), cfg=1.0)
    assert_same_latents(
        sample_positive(apply_physics(TEXT, physics)),
        sample_positive(append_embeddings(TEXT, EMBEDDINGS)),
        sample_positive(TEXT),
    )


def test_physics_does_not_change_batching(model, physics):
    batches, recording_model = [], model.clone()

    def record_batch(apply, call):
        batches.append(call["cond_or_uncond"])
        return apply(call["input"], call["timestep"], **call["c"])

    recording_model.set_model_unet_function_wrapper(record_batch)
    for positive in (TEXT, apply_physics(apply_physics(TEXT, physics, 0.5), physics)):
        run_sampler(recording_model, positive, steps=1)
    assert batches == [[1, 0], [1, 0]]


def test_control_hint_can_be_cropped(model, physics):
    positive = apply_physics(apply_physics(TEXT, physics), physics, 0.5, 0.2, 0.9)
    ((text, options),) = positive
    control = options["control"]
    cropped = copy = control.copy()
    while control is not None:
        copy.cond_hint_original = F.interpolate(copy.cond_hint_original[:, :, :2, :2], (32, 32))
        control = control.previous_controlnet
        copy = copy.set_previous_controlnet(control and control.copy()).previous_controlnet
    assert torch.equal(run_sampler(model, [[text, {**options, "control": cropped}]]), run_sampler(model, positive))


@pytest.mark.parametrize("is_negative_zeroed", [False, True])
def test_unbatched_dit_class_matches_oracle(model, physics, is_negative_zeroed):
    dit = model.model.diffusion_model
    stock = type(dit)

    def forward(self, x, time, context, transformer_options, **_):
        samples = zip(x.split(1), time.split(1), context.split(1), strict=True)
        return torch.cat([stock._forward(self, *sample, transformer_options={}) for sample in samples])

    def sample_positive(positive):
        negative = [[torch.zeros(1, 40, 4096), positive[0][1]]] if is_negative_zeroed else NEGATIVE
        return run_sampler(model, positive, negative)

    expected = sample_positive(append_embeddings(TEXT, EMBEDDINGS))
    stock_methods = {name: getattr(stock, name) for name in ("forward_orig", "rope_encode", "unpatchify")}
    dit.__class__ = type("OtherWan", (torch.nn.Module,), {**stock_methods, "forward": forward})
    assert_same_latents(sample_positive(apply_physics(TEXT, physics)), expected, sample_positive(TEXT))
    assert_strength_is_proportional(sample_positive, physics)


def test_patch_bypassing_attention_is_rejected(model, physics):
    block, patched = model.model.diffusion_model.blocks[0], model.clone()
    patched.set_model_patch_replace(
        lambda args, _: {"img": run_custom_attention(block.cross_attn, args["img"], args["txt"])},
        "dit",
        "double_block",
        0,
    )
    before = run_sampler(patched, TEXT)
    with pytest.raises(ViperError, match="would lose the physics tokens"):
        run_sampler(patched, apply_physics(TEXT, physics))
    assert torch.equal(run_sampler(patched, TEXT), before)


def test_patch_splitting_batch_is_rejected(model, physics):
    def run_per_sample(args, extra):
        samples = [
            {**args, **{key: args[key][sample : sample + 1] for key in ("img", "txt", "vec")}} for sample in range(2)
        ]
        return {"img": torch.cat([extra["original_block"](sample)["img"] for sample in samples])}

    patched = model.clone()
    patched.set_model_patch_replace(run_per_sample, "dit", "double_block", 0)
    with pytest.raises(ViperError, match="splits the batch"):
        run_sampler(patched, apply_physics(TEXT, physics))


def test_sampler_without_hooks_is_rejected(model, physics):
    guider, noise = comfy.samplers.CFGGuider(model), make_seeded_noise("noise", 1, 16, 2, 4, 4)
    guider.set_conds(apply_physics(TEXT, physics), NEGATIVE)
    guider.conds = guider.original_conds
    with pytest.raises(ViperError, match="skips ComfyUI's hooks"):
        guider.outer_sample(noise, 0 * noise, comfy.samplers.sampler_object("euler"), torch.tensor([1.0, 0.0]))


def test_compiled_blocks_match_eager(model, physics):
    compiled = model.clone()
    set_torch_compile_wrapper(compiled, "eager", keys=[f"diffusion_model.blocks.{index}" for index in range(2)])
    before = run_sampler(compiled, TEXT)
    for positive in (apply_physics(TEXT, physics), apply_physics(TEXT, physics, 0.3)):
        assert_same_latents(run_sampler(compiled, positive), run_sampler(model, positive), before)
    assert torch.equal(run_sampler(compiled, TEXT), before)


def build_core_model(name, kind, **settings):
    sizes = {"dim": 128, "ffn_dim": 256, "num_heads": 1, "num_layers": 2}
    config_class = getattr(comfy.supported_models, name)
    config = config_class({**config_class.unet_config, **sizes, **settings})
    config.set_inference_dtype(torch.float32, None)
    model = config.get_model({})
    model.diffusion_model.load_state_dict(make_dit_weights(kind))
    return comfy.model_patcher.ModelPatcher(model, torch.device("cpu"), torch.device("cpu"))


def test_causal_wan_keeps_strength_and_range():
    model = build_core_model("WAN21_CausalAR_T2V", "t2v")
    physics, noise = project_to_physics(model, EMBEDDINGS), make_seeded_noise("noise", 1, 16, 2, 4, 4)

    @torch.inference_mode()
    def sample_positive(positive):
        sampler, sigmas = comfy.samplers.ksampler("ar_video"), torch.tensor([1.0, 0.7, 0.3, 0.0])
        return comfy.samplers.sample(
            model, noise, positive, NEGATIVE, 1.0, "cpu", sampler, sigmas, {}, 0 * noise, seed=0
        )

    baseline, full = sample_positive(TEXT), sample_positive(apply_physics(TEXT, physics))
    assert_same_latents(full, sample_positive(append_embeddings(TEXT, EMBEDDINGS)), baseline)
    assert_strength_is_proportional(sample_positive, physics)
    for start, end in ((0.0, 0.1), (0.5, 1.0)):
        partial_range = sample_positive(apply_physics(TEXT, physics, 1.0, start, end))
        assert min(compute_relative_error(partial_range, baseline), compute_relative_error(partial_range, full)) > 1e-3


@pytest.mark.parametrize(
    "pose_prompt", [None, make_seeded_noise("pose prompt", 1, 40, 4096)], ids=["shared", "separate"]
)
def test_wan_animate_2_pose_prompt_gets_no_tokens(pose_prompt):
    model = build_core_model("WAN_Animate2", "wan21_i2v")
    physics = project_to_physics(model, EMBEDDINGS)

    def sample_positive(positive, pose_prompt=pose_prompt):
        pose = {"pose_video_latent": make_seeded_noise("pose", 1, 16, 1, 4, 4), "cross_attn_pose": pose_prompt}
        return run_sampler(model, [[text, {**options, **pose}] for text, options in positive], cfg=1.0)

    expected = sample_positive(append_embeddings(TEXT, EMBEDDINGS), TEXT[0][0] if pose_prompt is None else pose_prompt)
    assert_same_latents(sample_positive(apply_physics(TEXT, physics)), expected, sample_positive(TEXT))
    assert_strength_is_proportional(sample_positive, physics)
