"""Image captioning with OpenVision2."""

from .captioner import MAX_TOKENS, Captioner
from .loading import CATALOG, load_captioner

__all__ = ["CATALOG", "MAX_TOKENS", "Captioner", "load_captioner"]
