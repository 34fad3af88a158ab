"""Fits tokens outside ComfyUI, with one model in memory at a time."""

from collections.abc import Sequence

from ...models.devices import release_memory
from ...models.progress import Progress, no_op_progress
from ...models.wan.diffusers.loader import WanLoader
from ...models.wan.diffusers.lora import LoraFile
from .clips import FitClip
from .data import encode_fit_data
from .fit import FitResult, fit_tokens
from .settings import FitSettings


def fit_from_files(
    wan: WanLoader,
    clips: Sequence[FitClip],
    prompts: Sequence[str],
    settings: FitSettings,
    loras: Sequence[LoraFile] = (),
    progress: Progress = no_op_progress,
) -> FitResult:
    """Fits through the first expert of `wan`, with the first of `loras` applied and frozen."""
    progress("Encoding the prompt", 0, 1)
    texts = list(map(wan.load_text_encoder(), prompts))
    release_memory()
    data = encode_fit_data(clips, texts, wan.load_vae(), wan.wan_config, settings.seed, progress)
    release_memory()
    progress("Loading the DiT", 0, 1)
    backend = wan.load_backend(1)
    for lora in loras[:1]:
        lora.apply_to(backend.experts[0])
        backend.experts[0].requires_grad_(False)
    return fit_tokens(backend, data, settings, progress)
