"""DINOv2 under ComfyUI's model management."""

from ...models.motion.scene.dino import CATALOG, DINO, WORKING_MEMORY, Dino, load_dino
from .model_directories import ModelDirectories
from .small_models import load_small_model

MODELS = ModelDirectories("dinov2", CATALOG)


def load_managed_dino() -> Dino:
    """Downloads 88 MB to models/dinov2 if no copy is on disk."""
    return load_small_model(MODELS, DINO, load_dino, WORKING_MEMORY)
