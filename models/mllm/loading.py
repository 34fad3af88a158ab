"""Validates an MLLM directory, and loads it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..devices import select_compute_dtype
from ..errors import ViperError
from ..files import open_safetensors, read_json, read_shard_index, require_files
from ..hub import Catalog, get_model_name, resolve
from ..pretrained import load_pretrained, suppress_transformers_logging
from ..progress import Progress, no_op_progress
from .base import MLLM
from .qwen import Qwen3VL
from .single_file import SingleFileCheckpoint
from .smolvlm import SmolVLM
from .tokenizer import PromptTokenizer

MODEL_CLASSES: dict[str, type[Qwen3VL] | type[SmolVLM]] = {"qwen3_vl": Qwen3VL, "smolvlm": SmolVLM}
KNOWN_REPOS = (
    "Qwen/Qwen3-VL-4B-Instruct",
    "Qwen/Qwen3-VL-2B-Instruct",
    "Qwen/Qwen3-VL-8B-Instruct",
    "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
    "HuggingFaceTB/SmolVLM2-500M-Video-Instruct",
)


def load_mllm(
    directory: Path,
    device: torch.device | None = None,
    *,
    with_lm_head: bool = True,
    weights: SingleFileCheckpoint | None = None,
) -> MLLM:
    """Loads the MLLM in `directory` onto `device`, in that device's compute dtype.

    If `device` is None, the weights keep their stored dtype and stay memory-mapped. `with_lm_head=False` drops the LM
    head, which only generation needs and which is a tenth of Qwen3-VL-4B. If `weights` is given, `directory` needs only
    the config and the tokenizer.
    """
    from transformers import AutoModelForImageTextToText

    if weights:
        model = weights.load_into(_build_meta_model(directory))
    else:
        _validate_directory(directory)
        model = load_pretrained(AutoModelForImageTextToText, directory, dtype=_read_stored_dtype(directory))
    # A separate parameter on the same storage lets the head move to the GPU while the tied embedding stays on the CPU.
    model.lm_head.weight = nn.Parameter(model.lm_head.weight.detach())
    _fuse_norms(model)
    # The tokenizer loads last. Otherwise the imports above interleave with its small allocations and pin those pages.
    mllm = _wrap_model(model.requires_grad_(False), directory)
    if not with_lm_head:
        mllm.layers.pop("head")
    return mllm if device is None else mllm.to(device, select_compute_dtype(device, mllm.dtype))


def load_meta_mllm(model: str, progress: Progress = no_op_progress) -> MLLM:
    """Returns `model` on the meta device, for building prompts and counting tokens. Downloads no weights."""
    directory = resolve(model, CONFIG_ONLY_CATALOG, progress)
    return _wrap_model(_build_meta_model(directory), directory)


def _wrap_model(model: Any, directory: Path) -> MLLM:
    return MODEL_CLASSES[model.config.model_type](
        get_model_name(directory), PromptTokenizer(directory / "tokenizer.json"), model
    )


def _build_meta_model(directory: Path) -> Any:
    from transformers import AutoConfig, AutoModelForImageTextToText

    with suppress_transformers_logging(), torch.device("meta"):
        config = AutoConfig.from_pretrained(directory, local_files_only=True, trust_remote_code=False)
        return AutoModelForImageTextToText.from_config(config, attn_implementation="sdpa").eval()


def _is_mllm_directory(directory: Path) -> bool:
    try:
        return read_json(directory / "config.json").get("model_type") in MODEL_CLASSES
    except ViperError:
        return False


def _list_shards(directory: Path) -> dict[str, set[str]]:
    index = directory / "model.safetensors.index.json"
    return (index.exists() and read_shard_index(index)) or {"model.safetensors": set()}


def _read_stored_dtype(directory: Path) -> torch.dtype:
    """Reads the dtype from the weights, because transformers' versions disagree on which config key defines it."""
    with open_safetensors(directory / min(_list_shards(directory))) as file:
        stored = file.get_slice(file.keys()[0]).get_dtype()
    return {"BF16": torch.bfloat16, "F16": torch.float16}.get(stored, torch.float32)


def _validate_config_files(directory: Path) -> None:
    config = read_json(directory / "config.json")
    if config.get("model_type") not in MODEL_CLASSES:
        raise ViperError(f"{directory} contains a {config.get('model_type')} model. Choose a Qwen3-VL or a SmolVLM2.")
    if config.get("quantization_config"):
        raise ViperError(
            f"{directory} is a quantised copy, which VIPER cannot read. Use the original weights; "
            "LoadVIPEREncoder's weight_dtype stores them as fp8."
        )
    require_files(directory, ["tokenizer.json"])


def _validate_directory(directory: Path) -> None:
    _validate_config_files(directory)
    shards = _list_shards(directory)
    require_files(directory, sorted(shards))
    for shard, names in shards.items():
        # transformers 4.57 trusts the index, and would leave these tensors uninitialized.
        with open_safetensors(directory / shard) as file:
            if missing := names - set(file.keys()):
                raise ViperError(f"{directory / shard} lacks the tensor {min(missing)}. Download it again.")


CATALOG = Catalog(
    known_repos={get_model_name(repo): repo for repo in KNOWN_REPOS},
    patterns=("config.json", "tokenizer.json", "model*.safetensors", "model.safetensors.index.json"),
    is_model_directory=_is_mllm_directory,
    validate=_validate_directory,
)
CONFIG_ONLY_CATALOG = replace(CATALOG, patterns=("config.json", "tokenizer.json"), validate=_validate_config_files)


def _fuse_norms(model: nn.Module) -> None:
    """Replaces transformers' RMSNorm with PyTorch's, which is one GPU kernel and which ComfyUI can offload."""
    for name, module in list(model.named_modules()):
        if type(module).__name__.endswith("RMSNorm"):
            norm = nn.RMSNorm(module.weight.shape, module.variance_epsilon, device="meta")
            norm.weight = module.weight
            model.set_submodule(name, norm)
