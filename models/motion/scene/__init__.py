"""The Scene stage: an image's subject, its support, the obstacles near it and the background behind them.

`analyze_scene` runs the models, and its result does not depend on the video's size. `apply_support_edits` and
`crop_and_resize_scene` run none. `build_scene` is the whole sequence.
"""

from .edits import SceneEdits
from .framing import crop_and_resize_scene, resolve_video_size
from .layout import Scene, SceneAnalysis, Support
from .pipeline import analyze_scene, build_scene
from .support_edits import apply_support_edits

__all__ = [
    "Scene",
    "SceneAnalysis",
    "SceneEdits",
    "Support",
    "analyze_scene",
    "apply_support_edits",
    "build_scene",
    "crop_and_resize_scene",
    "resolve_video_size",
]
