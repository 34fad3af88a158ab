"""Validates an OpenVision2 directory in the hub's layout, and loads it."""

import pickle
import zipfile
from dataclasses import fields, replace
from pathlib import Path

import torch
from torch import Tensor

from ..devices import select_compute_dtype
from ..errors import ViperError
from ..files import open_safetensors, read_json, require_files
from ..hub import Catalog
from .captioner import Captioner
from .decoder import Decoder, DecoderConfig
from .vision import build_tower

TOWER_FILE = "open_clip_pytorch_model.bin"
DECODER_FILE = "caption_decoder.safetensors"
CONFIG_FILE = "text_decoder_config.json"
VOCABULARY_FILE = "bert_base_vocab_bos_eos.txt"
REQUIRED_FILES = (TOWER_FILE, DECODER_FILE, CONFIG_FILE, VOCABULARY_FILE)
VOCABULARY_SIZE = 30522
SIZES = (
    "large-patch14-224",
    "large-patch14-336",
    "so400m-patch14-384",
    "huge-patch14-224",
    "huge-patch14-336",
    "huge-patch14-448",
    "giant-patch14-224",
)
MODEL_NAMES = tuple(f"openvision2-vit-{size}-vision-only" for size in SIZES)
KNOWN_REPOS = {name: f"UCSC-VLAA/{name}" for name in MODEL_NAMES}


def load_captioner(directory: Path, device: torch.device | None = None) -> Captioner:
    """Loads the captioner in `directory` onto `device`, in that device's compute dtype.

    If `device` is None, the weights keep their stored dtype and stay memory-mapped.
    """
    _validate_directory(directory)
    config, encoder_weights = _read_config(directory), _read_tower_weights(directory / TOWER_FILE)
    with open_safetensors(directory / DECODER_FILE) as file:
        names = file.keys()
        decoder_weights = {name: file.get_tensor(name) for name in names}
    try:
        # Drop the padding rows beyond the vocabulary, so that they cannot be generated.
        for name in ("token_embedding.weight", "lm_head.weight"):
            decoder_weights[name] = decoder_weights[name][:VOCABULARY_SIZE]
        with torch.device("meta"):
            tower, decoder = build_tower(encoder_weights), Decoder(replace(config, vocab_size=VOCABULARY_SIZE))
        if len(encoder_weights["class_embedding"]) != config.vision_width:
            raise ValueError(f"the decoder reads a tower of width {config.vision_width}, and {TOWER_FILE} is another")
        for module, stored in ((tower, encoder_weights), (decoder, decoder_weights)):
            weights = {
                name: weight.to(decoder_weights["lm_head.weight"].dtype).contiguous() for name, weight in stored.items()
            }
            module.requires_grad_(False).load_state_dict(weights, assign=True)
    except (KeyError, ValueError, RuntimeError, AssertionError) as error:
        cause = f"no tensor {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise ViperError(
            f"The files in {directory} are not those of one OpenVision2 model. Download them again. ({cause})"
        ) from error
    captioner = Captioner(tower, decoder, _read_vocabulary(directory)).eval()
    return (
        captioner
        if device is None
        else captioner.to(device).prepare_for_device(device, select_compute_dtype(device, captioner.dtype))
    )


def _read_tower_weights(path: Path) -> dict[str, Tensor]:
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        weights = None
    except RuntimeError as error:
        raise _make_corrupt_file_error(path) from error
    if not isinstance(weights, dict) or not all(isinstance(weight, Tensor) for weight in weights.values()):
        raise ViperError(
            f"{path} contains objects other than tensors, so it was not loaded. Download the published file."
        )
    # A full CLIP checkpoint stores its tower under this prefix.
    tower = {name.removeprefix("visual."): weight for name, weight in weights.items() if name.startswith("visual.")}
    return tower or weights


def _read_config(directory: Path) -> DecoderConfig:
    stored = read_json(directory / CONFIG_FILE)
    values = {field.name: stored.get(field.name, -1) for field in fields(DecoderConfig)}
    for name, value in values.items():
        maximum = 256 if name == "depth" else VOCABULARY_SIZE - 1 if name.endswith("_id") else 1 << 20
        if type(value) is not int or not 0 < value <= maximum:
            raise ViperError(f"{directory / CONFIG_FILE} has no usable '{name}'. Download it again.")
    if values["width"] % values["num_heads"]:
        raise ViperError(
            f"{directory / CONFIG_FILE} has a 'num_heads' that does not divide its 'width'. Download it again."
        )
    return DecoderConfig(**values)


def _read_vocabulary(directory: Path) -> list[str]:
    try:
        tokens = (directory / VOCABULARY_FILE).read_text("utf-8-sig").rstrip("\n").split("\n")
    except UnicodeError as error:
        raise _make_corrupt_file_error(directory / VOCABULARY_FILE) from error
    if len(tokens) != VOCABULARY_SIZE:
        raise _make_corrupt_file_error(directory / VOCABULARY_FILE)
    return tokens


def _make_corrupt_file_error(path: Path) -> ViperError:
    return ViperError(f"{path} is truncated or damaged. Download or copy it again.")


def _validate_directory(directory: Path) -> None:
    require_files(directory, (TOWER_FILE, DECODER_FILE, CONFIG_FILE))
    if not (directory / VOCABULARY_FILE).is_file():
        raise ViperError(
            f"{directory} lacks {VOCABULARY_FILE}. Download it from {KNOWN_REPOS[MODEL_NAMES[0]]}: "
            "all the sizes share it."
        )
    if not zipfile.is_zipfile(directory / TOWER_FILE):
        raise _make_corrupt_file_error(directory / TOWER_FILE)
    open_safetensors(directory / DECODER_FILE)
    _read_config(directory)
    _read_vocabulary(directory)


CATALOG = Catalog(
    known_repos=KNOWN_REPOS,
    patterns=REQUIRED_FILES,
    is_model_directory=lambda directory: any((directory / name).is_file() for name in REQUIRED_FILES),
    validate=_validate_directory,
    fallback_repos={VOCABULARY_FILE: KNOWN_REPOS[MODEL_NAMES[0]]},
)
