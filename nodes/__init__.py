"""The ComfyUI side: the only package that imports ComfyUI."""

from comfy_api.latest import ComfyExtension, io

from ..models.errors import ViperError
from .caption import OV2Caption
from .conditioning import PhysicsConditioning
from .fitting import FitPhysics
from .guidance import MotionGuidance
from .host.descriptions import register_prompt_handler
from .host.errors import wrap_node_errors
from .host.model_directories import create_user_directories
from .host.pickling import register_global
from .host.templates import register_template_sorting
from .loader import LoadVIPEREncoder
from .motion import CompareMotion, TrackMotion
from .physics_io import LoadPhysics, SavePhysics
from .reference import DescribePhysics, EncodePhysics, PreviewClip
from .retarget import RetargetMotion

NODES: list[type[io.ComfyNode]] = [
    OV2Caption,
    LoadVIPEREncoder,
    PreviewClip,
    DescribePhysics,
    EncodePhysics,
    FitPhysics,
    PhysicsConditioning,
    SavePhysics,
    LoadPhysics,
    TrackMotion,
    RetargetMotion,
    MotionGuidance,
    CompareMotion,
]


class ViperExtension(ComfyExtension):
    async def on_load(self) -> None:
        register_global(ViperError)  # ComfyUI reports an exception's module, whose name would be the pack's path
        create_user_directories()
        register_prompt_handler()
        register_template_sorting()

    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return [wrap_node_errors(node) for node in NODES]
