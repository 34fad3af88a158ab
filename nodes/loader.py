"""LoadVIPEREncoder."""

from pathlib import Path

import folder_paths
from comfy_api.latest import io

from ..models.errors import ViperError
from ..models.files import compute_file_fingerprint
from ..models.physics.adapter import Adapter
from .host import mllm_files
from .host.encoder import PLACEMENTS, WEIGHT_DTYPES, Encoder
from .host.model_directories import ADAPTER_DIRECTORY_NAME, list_adapters
from .io_types import CATEGORY, EncoderType

NO_ADAPTER_OPTION = "none"


class LoadVIPEREncoder(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="LoadVIPEREncoder",
            display_name="Load VIPER Encoder",
            category=CATEGORY,
            description="Chooses the MLLM that reads the reference clip. Its weights load on first use.",
            search_aliases=["qwen3-vl", "mllm", "vlm loader", "physics encoder"],
            inputs=[
                io.Combo.Input(
                    "mllm",
                    options=mllm_files.list_names(),
                    tooltip="A directory in models/LLM, or a qwen3vl file in models/text_encoders. A listed model that "
                    "is not on disk is downloaded once. SmolVLM2 fits any machine, but describes motion poorly.",
                ),
                io.Combo.Input(
                    "adapter",
                    options=[NO_ADAPTER_OPTION, *list_adapters()],
                    tooltip="A file in models/viper, made by `viper train` with this MLLM. "
                    "Encode Physics needs one; Describe Physics does not.",
                ),
                io.Combo.Input(
                    "placement",
                    options=list(PLACEMENTS),
                    default="auto",
                    optional=True,
                    advanced=True,
                    tooltip="auto: on the GPU if it fits in free VRAM; if not, encoding streams the weights and only "
                    "describing evicts other models. gpu: always load onto the GPU, evicting if needed. stream: never "
                    "keep weights on the GPU. cpu: never use the GPU.",
                ),
                io.Combo.Input(
                    "weight_dtype",
                    options=list(WEIGHT_DTYPES),
                    default="default",
                    optional=True,
                    advanced=True,
                    tooltip="fp8 halves the memory of the language model's layers. It is for describing. Encode "
                    "Physics refuses it, because it shifts the tokens, and needs little VRAM without it.",
                ),
            ],
            outputs=[EncoderType.Output(display_name="encoder", tooltip="For Describe Physics or Encode Physics.")],
        )

    @classmethod
    def fingerprint_inputs(cls, mllm: str | None = None, adapter: str | None = None, **_: object) -> object:
        # A linked input's value is not known yet, so it includes every adapter.
        names = list_adapters() if adapter is None else [] if adapter == NO_ADAPTER_OPTION else [adapter]
        return mllm_files.compute_mllm_fingerprint(mllm), compute_file_fingerprint(*map(_get_adapter_path, names))

    @classmethod
    def execute(cls, mllm: str, adapter: str, placement: str = "auto", weight_dtype: str = "default") -> io.NodeOutput:
        path = None if adapter == NO_ADAPTER_OPTION else _get_adapter_path(adapter)
        if path:
            Adapter.load(path).check_mllm(mllm_files.get_model_name(mllm))  # before a download of several GB
        directory, checkpoint = mllm_files.resolve_source(mllm)
        return io.NodeOutput(Encoder(directory, path, placement, weight_dtype, checkpoint))


def _get_adapter_path(name: str) -> Path:
    if name not in list_adapters():
        raise ViperError(f"There is no adapter '{name}' in models/viper. Put it there, or choose another.")
    return Path(folder_paths.get_full_path_or_raise(ADAPTER_DIRECTORY_NAME, name))
