"""SAM under ComfyUI's model management."""

from comfy_api.latest import io

from ...models.motion.config import SAM
from ...models.motion.sam import CATALOG, WORKING_MEMORY, Sam, load_sam
from .model_directories import ModelDirectories
from .small_models import load_small_model

MODELS = ModelDirectories("sam2", CATALOG)


def create_sam_input() -> io.Input:
    return io.Combo.Input(
        "sam",
        options=MODELS.list_names(),
        default=SAM,
        optional=True,
        advanced=True,
        tooltip="A folder in models/sam2. The default (156 MB) is downloaded once if it is not on disk.",
    )


def load_managed_sam(name: str) -> Sam:
    return load_small_model(MODELS, name, load_sam, WORKING_MEMORY)
