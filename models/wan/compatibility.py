"""The model, noise range and LoRAs that physics tokens, an adapter or a LoRA require."""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import ViperError
from ..files import ViperFile

FULL_NOISE_RANGE = (0.0, 1.0)
HASHED_LAYER = "diffusion_model.blocks.0.cross_attn.v"
MAX_CHARACTERS, MAX_LORAS = 1024, 2


@dataclass(frozen=True)
class RequiredLora:
    name: str
    """The file name when it was written. It is used only in error messages."""
    mark: str
    """The result of `compute_lora_hash`."""


@dataclass(frozen=True)
class ModelCompatibility:
    """A file's `made_for` metadata, whose keys are the field names. The defaults impose no restriction."""

    model_type: str = ""
    noise_range: tuple[float, float] = FULL_NOISE_RANGE
    """The minimum and maximum sigma at which the tokens apply."""
    loras: tuple[RequiredLora, ...] = ()
    """One LoRA for each expert in `noise_range`, from high noise to low."""

    @classmethod
    def from_file(cls, file: ViperFile) -> "ModelCompatibility":
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            entry = file.metadata.get("made_for", {})
            name, (low, high) = entry.get("model_type", ""), entry.get("noise_range", FULL_NOISE_RANGE)
            loras = tuple(RequiredLora(lora["name"], lora["mark"]) for lora in entry.get("loras", ()))
            texts = [name, *(text for lora in loras for text in (lora.name, lora.mark))]
            is_valid = all(isinstance(text, str) and len(text) <= MAX_CHARACTERS for text in texts)
            if is_valid and 0 <= low < high <= 1 and len(loras) <= MAX_LORAS:
                return cls(name, (float(low), float(high)), loras)
        raise file.make_error("its 'made_for' is not a model type, a noise range within 0 to 1 and a list of LoRAs")

    def check_model(self, label: str, model_type: str) -> None:
        """Raises unless `model_type` is the required one. `label` names the file or tokens in the message."""
        if self.model_type not in ("", model_type):
            raise ViperError(
                f"{label} was made for {self.model_type}, and this model is {model_type}. Load {self.model_type}, or "
                "fit or train for this model."
            )

    def check_loras(
        self, label: str, lora_hashes: Collection[str], remedy: str, expert_indices: Sequence[int] = ()
    ) -> None:
        """Raises unless `lora_hashes`, those of one loaded expert, include the LoRA that it requires.

        `expert_indices` are the experts that it may be (default: any). `label` and `remedy` go into the message.
        """
        required = [lora for index, lora in enumerate(self.loras) if not expert_indices or index in expert_indices]
        if required and not any(lora.mark in lora_hashes for lora in required):
            raise ViperError(
                f"{label} needs the LoRA that was trained with it, {' or '.join(lora.name for lora in required)}, and "
                f"the model does not have it. {remedy}"
            )


ANY_MODEL = ModelCompatibility()


def compute_lora_hash(down: Tensor, up: Tensor) -> str:
    """Identifies a LoRA by its `down` and `up` factors at `HASHED_LAYER`, independently of its file name."""
    values = torch.cat([factor.detach().cpu().flatten() for factor in (down, up)]).bfloat16()
    return hashlib.sha256(values.view(torch.int16).numpy().tobytes()).hexdigest()[:16]
