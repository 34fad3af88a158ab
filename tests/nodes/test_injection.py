"""PhysicsConditioning in the stock sampler, against the oracle."""

import copy
from itertools import pairwise

import comfy.clip_vision
import comfy.model_management
import comfy.sampler_helpers
import comfy.samplers
import comfy.sd
import pytest
import torch
from comfy.controlnet import ControlBase
from comfy_extras.nodes_context_windows import WanContextWindowsManualNode
from comfy_extras.nodes_custom_sampler import DualCFGGuider
from comfy_extras.nodes_torch_compile import TorchCompileModel

import nodes as stock
from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.physics.tokens import PhysicsTokens
from comfyui_viper.nodes.host.injection import STOCK_FORWARDS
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
from support.wan import load_dit

TEXT, NEGATIVE = make_conditioning("text"), make_conditioning("negative")
EMBEDDINGS, OTHER_EMBEDDINGS = make_raw_embeddings(), make_raw_embeddings("other", 5)


@pytest.fixture(scope="module")
def model():
    return load_dit()


@pytest.fixture(scope="module")
def physics(model):
    return project_to_physics(model, EMBEDDINGS)


def assert_matches_oracle(model, text=TEXT, **options):
    injected = run_sampler(model, apply_physics(text, project_to_physics(model, EMBEDDINGS)), NEGATIVE, **options)
    assert_same_latents(
        injected,
        run_sampler(model, append_embeddings(text, EMBEDDINGS), NEGATIVE, **options),
        run_sampler(model, text, NEGATIVE, **options),
    )


def make_image_conditioning(length=257):
    output = comfy.clip_vision.Output()
    output.penultimate_hidden_states = make_seeded_noise("clip vision", 1, length, 1280)
    return make_conditioning("text", clip_vision_output=output)


def patch_lerp_attention(model, strength, token_count=EMBEDDINGS.shape[1]):
    """The oracle for a fractional strength: interpolates each cross-attention with and without the last tokens."""
    patched = model.clone()
    for name, module in model.model.named_modules():
        if name.endswith(".cross_attn"):

            def forward(x, context, module=module, **options):
                text_only, with_tokens = (
                    type(module).forward(module, x, c, **options) for c in (context[:, :-token_count], context)
                )
                return torch.lerp(text_only, with_tokens, strength)

            patched.add_object_patch(f"{name}.forward", forward)
    return patched


@pytest.mark.parametrize(
    "options", [{"cfg": 3.5}, {"cfg": 1.0}, {"shape": (2, 2, 4, 4)}], ids=["cfg", "cfg 1", "batch 2"]
)
def test_sampler_settings_match_oracle(model, options):
    assert_matches_oracle(model, **options)


@pytest.mark.parametrize("kind", ["5b", "t2v", "vace", "wan21_i2v"])
def test_other_wan_variants_match_oracle(kind):
    assert_matches_oracle(load_dit(kind=kind), make_image_conditioning() if kind == "wan21_i2v" else TEXT)


def test_long_prompt_matches_oracle(model):
    assert_matches_oracle(model, make_conditioning("long", 600))


@pytest.mark.parametrize("length", [20, 80])
def test_negative_of_another_length_does_not_dilute_tokens(model, physics, length):
    negative = make_conditioning("negative", length)
    assert_same_latents(
        run_sampler(model, apply_physics(TEXT, physics), negative),
        run_sampler(model, append_embeddings(TEXT, EMBEDDINGS), negative),
    )


def test_lora_matches_oracle(model):
    lora = {}
    for layer in ("text_embedding.2", "blocks.0.cross_attn.k", "blocks.1.cross_attn.v"):
        lora[f"diffusion_model.{layer}.lora_up.weight"] = 0.1 * make_seeded_noise(layer + "up", 128, 4)
        lora[f"diffusion_model.{layer}.lora_down.weight"] = 0.1 * make_seeded_noise(layer + "down", 4, 128)
    patched, _ = comfy.sd.load_lora_for_models(model, None, lora, 1.0, 0.0)
    assert len(patched.patches) == 3
    assert_matches_oracle(patched)


def test_fp8_weights_match_oracle():
    model = load_dit({"dtype": torch.float8_e4m3fn})
    assert model.model.diffusion_model.blocks[0].cross_attn.k.weight.dtype == torch.float8_e4m3fn
    assert_matches_oracle(model)


def test_conditioning_combine_matches_oracle(model, physics):
    second = make_conditioning("second")
    combined, expected = (
        stock.ConditioningCombine().combine(first, second)[0]
        for first in (apply_physics(TEXT, physics), append_embeddings(TEXT, EMBEDDINGS))
    )
    assert_same_latents(
        run_sampler(model, combined, NEGATIVE),
        run_sampler(model, expected, NEGATIVE),
        run_sampler(model, TEXT + second, NEGATIVE),
    )


def test_context_windows_match_oracle(model):
    windowed = WanContextWindowsManualNode.execute(model, 9, 4, "standard_static", 1, False, "pyramid", False).result[0]
    shape = (1, 6, 4, 4)
    assert (
        compute_relative_error(run_sampler(windowed, TEXT, shape=shape), run_sampler(model, TEXT, shape=shape)) > 1e-3
    )
    assert_matches_oracle(windowed, shape=shape)


def test_block_patch_matches_oracle(model):
    patched = model.clone()
    patched.set_model_patch_replace(
        lambda args, extra: {"img": 1.1 * extra["original_block"](args)["img"]}, "dit", "double_block", 0
    )
    assert compute_relative_error(run_sampler(patched, TEXT), run_sampler(model, TEXT)) > 1e-3
    assert_matches_oracle(patched)


def test_torch_compile_matches_oracle():
    model = load_dit(layers=1)
    physics, compiled = project_to_physics(model, EMBEDDINGS), TorchCompileModel.execute(model, "inductor").result[0]
    before = run_sampler(compiled, TEXT, NEGATIVE)
    assert_same_latents(
        run_sampler(compiled, apply_physics(TEXT, physics), NEGATIVE),
        run_sampler(model, append_embeddings(TEXT, EMBEDDINGS), NEGATIVE),
        before,
    )
    for conditioning in (
        apply_physics(TEXT, physics, 0.3),
        apply_physics(TEXT, project_to_physics(model, -EMBEDDINGS), 0.6),
    ):
        assert_same_latents(
            run_sampler(compiled, conditioning, NEGATIVE), run_sampler(model, conditioning, NEGATIVE), before
        )
    assert torch.equal(run_sampler(compiled, TEXT, NEGATIVE), before)


def test_zero_strength_equals_stock_sampling(model, physics):
    assert torch.equal(run_sampler(model, apply_physics(TEXT, physics, 0.0)), run_sampler(model, TEXT))


def test_strength_is_continuous(model, physics):
    baseline, full = run_sampler(model, TEXT), run_sampler(model, apply_physics(TEXT, physics))
    strengths = (0.001, 0.25, 0.5, 0.75, 0.999)
    fractions = [
        float((run_sampler(model, apply_physics(TEXT, physics, s)) - baseline).norm() / (full - baseline).norm())
        for s in strengths
    ]
    assert fractions[0] < 0.005
    assert fractions[-1] > 0.995
    assert all(0.15 < after - before < 0.35 for before, after in pairwise(fractions))


@pytest.mark.parametrize(
    ("kind", "text", "shape", "strength"),
    [
        ("i2v", TEXT, (1, 2, 4, 4), 1.5),
        ("i2v", TEXT, (2, 3, 8, 8), 0.4),
        ("vace", TEXT, (1, 2, 4, 4), 0.4),
        ("wan21_i2v", make_image_conditioning(), (1, 2, 4, 4), 0.4),
        ("wan21_i2v", make_image_conditioning(48), (1, 2, 4, 4), 0.4),
        ("wan21_i2v", TEXT, (1, 2, 4, 4), 0.4),
    ],
    ids=["over 1", "as many patches as tokens", "vace", "image attention", "image as long as the text", "no image"],
)
def test_fractional_strength_affects_only_text_attention(kind, text, shape, strength):
    model, options = load_dit(kind=kind), {"cfg": 1.0, "shape": shape}
    injected = run_sampler(model, apply_physics(text, project_to_physics(model, EMBEDDINGS), strength), **options)
    assert_same_latents(
        injected,
        run_sampler(patch_lerp_attention(model, strength), append_embeddings(text, EMBEDDINGS), **options),
        run_sampler(model, text, **options),
    )


def test_attention_override_still_runs(model, physics):
    patched = model.clone()
    patched.model_options["transformer_options"]["optimized_attention_override"] = lambda f, *a, **k: 0.5 * f(*a, **k)
    injected = run_sampler(patched, apply_physics(TEXT, physics, 0.4), cfg=1.0)
    assert_same_latents(
        injected,
        run_sampler(patch_lerp_attention(patched, 0.4), append_embeddings(TEXT, EMBEDDINGS), cfg=1.0),
        run_sampler(model, apply_physics(TEXT, physics, 0.4), cfg=1.0),
    )


def limit_timestep_range(conditioning, start, end):
    return stock.ConditioningSetTimestepRange().set_range(conditioning, start, end)[0]


def test_percent_range_limits_steps(model, physics):
    expected = (
        limit_timestep_range(TEXT, 0.0, 0.3)
        + limit_timestep_range(append_embeddings(TEXT, EMBEDDINGS), 0.3, 0.6)
        + limit_timestep_range(TEXT, 0.6, 1.0)
    )
    injected = run_sampler(model, apply_physics(TEXT, physics, 1.0, 0.3, 0.6), steps=4)
    assert_same_latents(
        injected, run_sampler(model, expected, steps=4), run_sampler(model, apply_physics(TEXT, physics), steps=4)
    )


@pytest.mark.parametrize(
    ("sampler", "start", "end", "step_start"),
    [
        *(("euler", *case) for case in [(0.05, 0.2, 0.0), (0.3, 0.45, 0.25), (0.6, 0.6, 0.5), (0.8, 1.0, 0.75)]),
        *(("uni_pc", *case) for case in [(0.05, 0.1, 0.0), (0.25, 0.3, 0.2), (0.45, 0.5, 0.4), (0.8, 1.0, 0.6)]),
    ],
)
def test_range_inside_one_step_applies_to_that_step(model, physics, start, end, step_start, sampler):
    """`step_start` is that step's percent. UniPC's four steps are five with the last two merged."""

    def run_two_samplers(positive):
        latent = {"samples": torch.zeros(1, 16, 2, 4, 4)}
        for add_noise, first, last in (("enable", 0, 2), ("disable", 2, 4)):
            arguments = 0, 4, 3.5, sampler, "simple", positive, NEGATIVE, latent, first, last, add_noise
            (latent,) = stock.KSamplerAdvanced().sample(model, add_noise, *arguments)
        return latent["samples"]

    before, after = step_start - 0.01, step_start + 0.01
    expected = limit_timestep_range(append_embeddings(TEXT, EMBEDDINGS), before, after) + limit_timestep_range(
        TEXT, after, 1.0
    )
    expected += limit_timestep_range(TEXT, 0.0, before) if step_start else []
    with torch.inference_mode():
        assert_same_latents(*map(run_two_samplers, (apply_physics(TEXT, physics, 1.0, start, end), expected, TEXT)))


@pytest.mark.parametrize("cfg", [1.0, 3.5])
def test_physics_missing_from_positive_is_rejected(model, physics, cfg):
    zeroed = stock.ConditioningZeroOut().zero_out(apply_physics(TEXT, physics))[0]
    for positive, negative in ((TEXT, apply_physics(NEGATIVE, physics)), (zeroed, NEGATIVE)):
        with pytest.raises(ViperError, match="Put PhysicsConditioning on the positive"):
            run_sampler(model, positive, negative, cfg=cfg)


def test_each_batched_prompt_gets_its_own_reference(model, physics):
    injected = run_sampler(
        model, apply_physics(TEXT, physics), apply_physics(NEGATIVE, project_to_physics(model, OTHER_EMBEDDINGS))
    )
    expected = run_sampler(model, append_embeddings(TEXT, EMBEDDINGS), append_embeddings(NEGATIVE, OTHER_EMBEDDINGS))
    assert_same_latents(injected, expected, run_sampler(model, append_embeddings(TEXT, EMBEDDINGS), NEGATIVE))


def test_negative_first_guider_matches_oracle(model, physics):
    @torch.inference_mode()
    def run_guider(positive):
        guider = DualCFGGuider.execute(
            model, positive, make_conditioning("middle"), NEGATIVE, 3.0, 2.0, "regular"
        ).result[0]
        noise = make_seeded_noise("noise", 1, 16, 2, 4, 4)
        return guider.sample(noise, 0 * noise, comfy.samplers.sampler_object("euler"), torch.tensor([1.0, 0.5, 0.0]))

    assert_same_latents(
        run_guider(apply_physics(TEXT, physics)), run_guider(append_embeddings(TEXT, EMBEDDINGS)), run_guider(TEXT)
    )


COMBINERS = {
    "concat": lambda destination, source: stock.ConditioningConcat().concat(destination, source)[0],
    "average": lambda destination, source: stock.ConditioningAverage().addWeighted(destination, source, 0.5)[0],
}


@pytest.mark.parametrize("combine", COMBINERS.values(), ids=COMBINERS)
@pytest.mark.parametrize("length", [30, 40, 50])
def test_physics_on_conditioning_from_is_rejected(model, physics, combine, length):
    source = apply_physics(make_conditioning("source", length), physics)
    for destination in (
        TEXT,
        apply_physics(TEXT, project_to_physics(model, OTHER_EMBEDDINGS)),
        apply_physics(TEXT, physics, 0.5),
    ):
        for dropped in (source, combine(source, TEXT), limit_timestep_range(source, 0.0, 0.5)):
            with pytest.raises(ViperError, match="Put PhysicsConditioning after it"):
                combine(destination, dropped)


@pytest.mark.parametrize("combine", COMBINERS.values(), ids=COMBINERS)
def test_physics_on_conditioning_to_is_applied(model, physics, combine):
    second = make_conditioning("second")
    expected = run_sampler(model, append_embeddings(combine(TEXT, second), EMBEDDINGS), NEGATIVE)
    for source in (second, apply_physics(second, physics)):
        assert_same_latents(run_sampler(model, combine(apply_physics(TEXT, physics), source), NEGATIVE), expected)


def test_tagged_embedding_behaves_as_tensor(physics):
    text = apply_physics(TEXT, physics)[0][0]
    for duplicate in (copy.deepcopy(text), text.to("cpu"), text.clone(), torch.cat([TEXT[0][0], text])[1:]):
        assert torch.equal(duplicate, TEXT[0][0])


def test_control_does_not_disable_dynamic_vram(physics):
    assert not comfy.sampler_helpers.cond_has_hooks(apply_physics(apply_physics(TEXT, physics), physics))


def test_chained_references_are_all_appended(model, physics):
    chained = apply_physics(apply_physics(TEXT, physics), project_to_physics(model, OTHER_EMBEDDINGS))
    assert_same_latents(
        run_sampler(model, chained),
        run_sampler(model, append_embeddings(TEXT, EMBEDDINGS, OTHER_EMBEDDINGS), NEGATIVE),
        run_sampler(model, apply_physics(TEXT, physics)),
    )


def test_each_chained_reference_keeps_its_strength(model, physics):
    other = project_to_physics(model, OTHER_EMBEDDINGS)
    expected = run_sampler(
        patch_lerp_attention(model, 0.3), append_embeddings(TEXT, OTHER_EMBEDDINGS, EMBEDDINGS), cfg=1.0
    )
    assert_same_latents(run_sampler(model, apply_physics(apply_physics(TEXT, physics, 0.3), other), cfg=1.0), expected)
    assert_same_latents(run_sampler(model, apply_physics(apply_physics(TEXT, other), physics, 0.3), cfg=1.0), expected)


def test_each_chained_reference_keeps_its_range(model, physics):
    chained = apply_physics(
        apply_physics(TEXT, physics, 1.0, 0.0, 0.4), project_to_physics(model, OTHER_EMBEDDINGS), 1.0, 0.4, 1.0
    )
    set_range = stock.ConditioningSetTimestepRange().set_range
    expected = (
        set_range(append_embeddings(TEXT, EMBEDDINGS), 0.0, 0.4)[0]
        + set_range(append_embeddings(TEXT, OTHER_EMBEDDINGS), 0.4, 1.0)[0]
    )
    assert_same_latents(run_sampler(model, chained), run_sampler(model, expected, NEGATIVE))


@pytest.mark.parametrize("is_blank", [False, True], ids=["prompt", "blank prompt"])
@pytest.mark.parametrize("batch_size", [1, 2])
def test_zeroed_negative_gets_no_tokens(model, physics, is_blank, batch_size):
    zero_out = stock.ConditioningZeroOut().zero_out
    text, shape = zero_out(TEXT)[0] if is_blank else TEXT, (batch_size, 2, 4, 4)
    positive = apply_physics(text, physics)
    expected = run_sampler(model, append_embeddings(text, EMBEDDINGS), zero_out(text)[0], shape=shape)
    assert_same_latents(
        run_sampler(model, positive, zero_out(positive)[0], shape=shape),
        expected,
        run_sampler(model, text, zero_out(text)[0], shape=shape),
    )


def test_previous_control_is_still_called(model, physics):
    calls = []

    class RecordingControl(ControlBase):
        def get_control(self, *args):
            calls.append(self.timestep_range)

    run_sampler(model, apply_physics(make_conditioning("text", control=RecordingControl()), physics), steps=2)
    assert len(calls) == 2
    assert None not in calls


@pytest.mark.parametrize("error_type", [RuntimeError, comfy.model_management.InterruptProcessingException])
def test_model_is_restored_after_error_or_cancellation(model, physics, error_type):
    def raise_in_block(args, extra):
        if error_type is RuntimeError:
            raise error_type
        comfy.model_management.interrupt_current_processing()
        return extra["original_block"](args)

    before, failing = run_sampler(model, TEXT), model.clone()
    failing.set_model_patch_replace(raise_in_block, "dit", "double_block", 1)
    with pytest.raises(error_type):
        run_sampler(failing, apply_physics(TEXT, physics, 0.5), cfg=1.0)
    assert torch.equal(run_sampler(model, TEXT), before)


def test_token_dim_mismatch_is_rejected(model):
    with pytest.raises(ViperError, match=r"5120 wide.*needs 128.*big\.safetensors"):
        run_sampler(model, apply_physics(TEXT, PhysicsTokens(torch.ones(1, 4, 5120), "big.safetensors", "")))


def test_non_wan_model_is_rejected(physics):
    import comfy.model_patcher
    import comfy.supported_models

    sizes = {
        "in_channels": 16,
        "num_layers": 1,
        "attention_head_dim": 32,
        "num_attention_heads": 1,
        "cross_attention_dim": 32,
    }
    config = comfy.supported_models.LTXV({"image_model": "ltxv", **sizes})
    config.set_inference_dtype(torch.float32, None)
    cpu = torch.device("cpu")
    with pytest.raises(ViperError, match="only Wan models, and this one is LTXV"):
        run_sampler(comfy.model_patcher.ModelPatcher(config.get_model({}), cpu, cpu), apply_physics(TEXT, physics))


def test_reversed_percent_range_is_rejected(physics):
    with pytest.raises(ViperError, match="after end_percent"):
        apply_physics(TEXT, physics, 1.0, 0.8, 0.2)


@pytest.mark.parametrize("kind", ["i2v", "wan21_i2v"])
def test_stock_attention_is_recognized(kind):
    """An unrecognized attention gives the same result, but computes every term for the whole batch."""
    attention = load_dit(kind=kind, layers=1).model.diffusion_model.blocks[0].cross_attn
    assert attention.forward.__func__ in STOCK_FORWARDS
