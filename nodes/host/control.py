"""Passes physics tokens to the sampler in a conditioning's `control` slot, so that the node needs no MODEL input.

The control's hook registers two wrappers. The OUTER_SAMPLE wrapper replaces the guider's internal `conds` for the run,
because ComfyUI batches prompts only if they have the same control.
"""

from collections.abc import Iterator
from dataclasses import asdict
from operator import mul
from typing import Any, NamedTuple

import torch
from comfy.conds import CONDRegular
from comfy.controlnet import ControlBase
from comfy.hooks import HookGroup, TransformerOptionsHook
from comfy.ldm.wan.model import WanModel
from comfy.model_base import WAN21
from comfy.patcher_extension import WrappersMP
from torch import Tensor

from ...models.errors import ViperError
from ...models.physics.tokens import PhysicsTokens
from ...models.wan.compatibility import ModelCompatibility, RequiredLora
from .injection import SampleStrengths, disable_cross_attention_cache, inject_tokens
from .pickling import register_unpickler
from .schedule import Schedule
from .tagged_embedding import strip_tags
from .wan import compute_lora_hashes, detect_wan_config

PHYSICS_KEY = "viper_physics"
FULL_NOISE_SIGMA = 0.99
"""A sampler that starts above this sigma runs the first expert."""

_applied_keys: set[str] = set()
"""The controls that a sampler has applied. By key, because ComfyUI may cache that sampler but recreate the control."""


class ScheduledTokens(NamedTuple):
    """One reference in `transformer_options[PHYSICS_KEY]`, with the inclusive sigma range in which it applies."""

    tokens: Tensor
    max_sigma: float
    min_sigma: float


class PhysicsControl(ControlBase):
    """A control with no output. Its hook makes the sampler call `_wrap_outer_sample`, which collects the tokens."""

    def __init__(self, physics: PhysicsTokens, is_blank_prompt: bool) -> None:
        super().__init__()
        self.physics = physics
        self.is_blank_prompt = is_blank_prompt
        self.cond_hint_original = torch.zeros(1, 3, 64, 64)  # tiling packs crop every control's hint image
        self.extra_hooks = HookGroup()
        self.extra_hooks.add(WRAPPER_HOOK)

    def __reduce__(self) -> tuple[Any, ...]:
        """Stores plain data only. The base class's attributes include a lambda, and the hook holds functions."""
        settings = self.is_blank_prompt, self.strength, self.timestep_percent_range, self.previous_controlnet
        return restore_physics_control, (asdict(self.physics), *settings)

    def compute_key(self) -> str:
        """Equal for controls with the same tokens and settings, in any process."""
        return " ".join(
            [self.physics.compute_digest(), *map("{:g}".format, (self.strength, *self.timestep_percent_range))]
        )

    def copy(self) -> "PhysicsControl":
        control = PhysicsControl(self.physics, self.is_blank_prompt)
        self.copy_to(control)
        return control

    def deepclone_multigpu(self, load_device: torch.device, autoregister: bool = False) -> "PhysicsControl":
        control = self.copy()
        if autoregister:
            self.multigpu_clones[load_device] = control
        return control

    def get_extra_hooks(self) -> list[Any]:
        """Omits the run-wide `WRAPPER_HOOK`. As a per-prompt hook, it would disable batching and dynamic VRAM."""
        return [hooks for hooks in super().get_extra_hooks() if hooks is not self.extra_hooks]

    def get_control(
        self, x: Tensor, sigma: Tensor, cond: dict[str, Any], batch_count: int, transformer_options: dict[str, Any]
    ) -> Any:
        if PHYSICS_KEY not in transformer_options:
            raise ViperError("This sampler skips ComfyUI's hooks, which physics tokens need. Use a stock sampler.")
        previous = self.previous_controlnet
        return None if previous is None else previous.get_control(x, sigma, cond, batch_count, transformer_options)

    def check_model(self, patcher: Any, first_sigma: float) -> None:
        """Raises unless `patcher` has the model type, token dimension and LoRAs that the tokens were made for."""
        model, compatibility, token_dim = patcher.model, self.physics.made_for, self.physics.tokens.shape[-1]
        if not isinstance(model, WAN21):
            raise ViperError(
                f"Physics tokens steer only Wan models, and this one is {type(model).__name__}. "
                "Load a Wan model, or bypass PhysicsConditioning."
            )
        wan_config = detect_wan_config(model)
        compatibility.check_model(self.physics.label, wan_config.name if wan_config else "another Wan")
        if (model_dim := model.diffusion_model.dim) != token_dim:
            raise ViperError(
                f"These physics tokens are {token_dim} wide, but this Wan model needs {model_dim} (14B is 5120, 5B is "
                f"3072). {self.physics.label} is for another model: load that one, or fit or encode tokens for this "
                "one."
            )
        if first_sigma >= compatibility.noise_range[0]:
            compatibility.check_loras(
                self.physics.label,
                compute_lora_hashes(patcher),
                remedy="Add it with LoraLoaderModelOnly, before this sampler.",
                expert_indices=[0] if first_sigma > FULL_NOISE_SIGMA else [],
            )


@register_unpickler
def restore_physics_control(
    physics: dict[str, Any], is_blank_prompt: bool, strength: float, percent_range: tuple[float, float], previous: Any
) -> PhysicsControl:
    """Users' files store these arguments, with the field names of the three dataclasses as keys of `physics`."""
    loras = tuple(RequiredLora(**lora) for lora in physics["made_for"]["loras"])
    compatibility = ModelCompatibility(**{**physics["made_for"], "loras": loras})
    control = PhysicsControl(PhysicsTokens(**{**physics, "made_for": compatibility}), is_blank_prompt)
    control.strength, control.timestep_percent_range = strength, percent_range
    control.set_previous_controlnet(previous)
    return control


class _Prompt(NamedTuple):
    name: str
    """The guider's input, such as "positive"."""
    cond: dict[str, Any]
    controls: list[PhysicsControl]


def _wrap_outer_sample(
    executor: Any, noise: Tensor, latent: Tensor, sampler: Any, sigmas: Tensor, *args: Any, **kwargs: Any
) -> Any:
    """Validates and schedules the tokens, and gives each prompt its strengths for the duration of the run."""
    guider = executor.class_obj
    original_conds, patcher = guider.conds, guider.model_patcher
    prompts = [
        _Prompt(name, cond, list(_iterate_active_controls(cond, name)))
        for name, conds in original_conds.items()
        for cond in conds
    ]
    if not any(prompt.controls for prompt in prompts if not _is_negative(prompt.name)):
        raise ViperError(
            "The physics does not reach the sampler's positive prompt. Put PhysicsConditioning on the positive, and "
            "not before a ConditioningZeroOut."
        )
    controls = list(dict.fromkeys(control for prompt in prompts for control in prompt.controls))
    for control in controls:
        control.check_model(patcher, float(sigmas[0]))
    schedule = Schedule(patcher.get_model_object("model_sampling"), sigmas.tolist())
    guider.model_options["transformer_options"][PHYSICS_KEY] = tuple(
        _schedule_tokens(control, schedule, prompts, adds_noise=bool(noise.any())) for control in controls
    )
    # Another pack's DiT class may run a batch sample by sample. There the control stays, which prevents batching.
    dit = patcher.get_model_object("diffusion_model")
    supports_batching = isinstance(getattr(dit, "_orig_mod", dit), WanModel)
    guider.conds = {
        name: [_attach_strengths(prompt, controls, supports_batching) for prompt in prompts if prompt.name == name]
        for name in original_conds
    }
    try:
        return executor(noise, latent, sampler, sigmas, *args, **kwargs)
    finally:
        guider.conds = original_conds


def _schedule_tokens(
    control: PhysicsControl, schedule: Schedule, prompts: list[_Prompt], adds_noise: bool
) -> ScheduledTokens:
    """Computes the sigma range in which `control`'s tokens apply. Raises if they would apply in no step."""
    physics, key = control.physics, control.compute_key()
    max_sigma, min_sigma = schedule.compute_sigma_range(physics, *control.timestep_percent_range)
    conds = [prompt.cond for prompt in prompts if control in prompt.controls]
    schedule.check_timestep_ranges(physics, max_sigma, min_sigma, conds)
    if schedule.has_step(max_sigma, min_sigma):
        _applied_keys.add(key)
    # A sampler that adds no noise continues another's latent, as the low-noise expert's does.
    elif min_sigma > schedule.sigmas[0] and (adds_noise or key not in _applied_keys):
        raise schedule.create_late_start_error(physics, min_sigma, adds_noise)
    return ScheduledTokens(physics.tokens, max_sigma, min_sigma)


def _is_negative(name: str) -> bool:
    return "negative" in name


def _iterate_active_controls(cond: dict[str, Any], name: str) -> Iterator[PhysicsControl]:
    """Skips a prompt that ConditioningZeroOut has zeroed, which keeps its control but must not get the tokens."""
    control = cond.get("control")
    while control is not None:
        if isinstance(control, PhysicsControl) and (
            cond["cross_attn"].any() or (control.is_blank_prompt and not _is_negative(name))
        ):
            yield control
        control = control.previous_controlnet


def _attach_strengths(prompt: _Prompt, controls: list[PhysicsControl], supports_batching: bool) -> dict[str, Any]:
    """Returns a copy of `prompt.cond` with the model cond [[text_length, *strengths]], which batches like the text."""
    strengths = [control.strength * (control in prompt.controls) for control in controls]
    cond = {key: strip_tags(value) for key, value in prompt.cond.items()}
    text_length = cond["cross_attn"].shape[1]
    cond["model_conds"] = {**cond["model_conds"], PHYSICS_KEY: CONDRegular(torch.tensor([[text_length, *strengths]]))}
    while (supports_batching or not any(strengths)) and isinstance(cond.get("control"), PhysicsControl):
        if (previous := cond.pop("control").previous_controlnet) is not None:
            cond["control"] = previous
    return cond


def _wrap_apply_model(
    executor: Any,
    x: Tensor,
    sigma: Tensor,
    concat: Tensor | None,
    text: Tensor,
    control: Any,
    transformer_options: dict[str, Any],
    **kwargs: Any,
) -> Any:
    """Injects the tokens whose sigma range contains `sigma`, for one model call."""
    references, current_sigma = transformer_options[PHYSICS_KEY], float(sigma[0])
    is_active = [reference.min_sigma <= current_sigma <= reference.max_sigma for reference in references]
    batch = [
        SampleStrengths(tuple(map(mul, strengths, is_active)), repeat_count=max(1, text.shape[1] // int(text_length)))
        for text_length, *strengths in kwargs.pop(PHYSICS_KEY, torch.zeros(0)).tolist()
    ]
    if not any(any(sample.strengths) for sample in batch):
        return executor(x, sigma, concat, text, control, transformer_options, **kwargs)
    tokens = [reference.tokens for reference in references]
    with inject_tokens(executor.class_obj.diffusion_model, tokens, batch, x.device):
        return executor(x, sigma, concat, text, control, disable_cross_attention_cache(transformer_options), **kwargs)


WRAPPER_HOOK = TransformerOptionsHook(
    {
        "wrappers": {
            WrappersMP.OUTER_SAMPLE: {PHYSICS_KEY: [_wrap_outer_sample]},
            WrappersMP.APPLY_MODEL: {PHYSICS_KEY: [_wrap_apply_model]},
        }
    }
)
