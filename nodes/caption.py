"""The OV2Caption node."""

import comfy.model_management as mm
import torch
from comfy_api.latest import io

from ..models.openvision2 import CATALOG, MAX_TOKENS, Captioner, load_captioner
from ..models.openvision2.detokenize import add_affixes
from .host.images import composite_on_white
from .host.model_directories import ModelDirectories
from .host.offload import ManagedModel, select_device_dtype
from .host.previews import create_thumbnail_preview
from .host.progress import create_node_progress
from .io_types import CATEGORY, create_advanced_int_input

MODEL_DIRECTORIES = ModelDirectories("openvision2", CATALOG)


class OV2Caption(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="OV2Caption",
            display_name="Caption Image (OpenVision2)",
            category=CATEGORY,
            description="Writes one caption for each image, ready for CLIP Text Encode or Describe Physics.",
            search_aliases=["caption", "image to text", "describe image", "image to prompt", "openvision"],
            inputs=[
                io.Image.Input("image", tooltip="One image or a batch. The model sees the central square of each."),
                io.Combo.Input(
                    "model",
                    options=MODEL_DIRECTORIES.list_names(),
                    tooltip="A directory in models/openvision2. A listed model that is not on disk is downloaded once.",
                ),
                io.Mask.Input(
                    "mask",
                    optional=True,
                    tooltip="Load Image's MASK, its transparency: one for each image. Masked parts are seen as white.",
                ),
                create_advanced_int_input(
                    "max_tokens",
                    MAX_TOKENS,
                    (1, MAX_TOKENS),
                    "Truncates a caption after this many tokens. The default is the trained length.",
                ),
                io.String.Input(
                    "prefix", default="", optional=True, tooltip="Goes before each caption, such as a trigger word."
                ),
                io.String.Input(
                    "suffix",
                    default="",
                    optional=True,
                    tooltip="Goes after each caption. One that starts with a comma replaces the final period.",
                ),
            ],
            outputs=[io.String.Output("caption", is_output_list=True, tooltip="One caption per image, in order.")],
            has_intermediate_output=True,
        )

    @classmethod
    def fingerprint_inputs(cls, model: str | None = None, **_: object) -> object:
        return MODEL_DIRECTORIES.compute_fingerprint(model)

    @classmethod
    def execute(
        cls,
        image: torch.Tensor,
        model: str,
        mask: torch.Tensor | None = None,
        max_tokens: int = MAX_TOKENS,
        prefix: str = "",
        suffix: str = "",
    ) -> io.NodeOutput:
        rgb_images, thumbnails = composite_on_white(image, mask), []
        directory, device = MODEL_DIRECTORIES.resolve_directory(model), mm.get_torch_device()

        def load_model() -> tuple[Captioner, Captioner]:
            captioner = load_captioner(directory)
            return captioner.prepare_for_device(device, select_device_dtype(device, captioner.dtype)), captioner

        def record_thumbnail(rgb_image: torch.Tensor) -> torch.Tensor:
            thumbnails.append(create_thumbnail_preview(rgb_image))
            return rgb_image

        managed = ManagedModel.get_or_create(MODEL_DIRECTORIES.kind, directory, load_model, device)
        managed.load_to_device(managed.model.estimate_working_memory(len(image), max_tokens), force_full_load=True)
        raw_captions = managed.model.caption(
            map(record_thumbnail, rgb_images), max_tokens, create_node_progress(), len(image)
        )
        captions = [add_affixes(caption, prefix, suffix) for caption in raw_captions]
        return io.NodeOutput(captions, ui={"text": captions, "thumbnail": thumbnails})
