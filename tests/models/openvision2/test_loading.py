"""Loading valid, incomplete and corrupt OpenVision2 directories."""

import json
import os
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.openvision2 import CATALOG, load_captioner
from comfyui_viper.models.openvision2.loading import (
    CONFIG_FILE,
    DECODER_FILE,
    REQUIRED_FILES,
    TOWER_FILE,
    VOCABULARY_FILE,
)
from support.openvision2 import TINY, VOCABULARY_SIZE, make_random_image, write_openvision2


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    return write_openvision2(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def directory(original_directory, tmp_path):
    return shutil.copytree(original_directory, tmp_path / "模型 é")


def generate_caption(directory):
    return next(load_captioner(directory, torch.device("cpu")).caption([make_random_image(0)], 12))


def update_decoder_weights(directory, update):
    weights = {name: weight.clone() for name, weight in load_file(directory / DECODER_FILE).items()}
    update(weights)
    save_file(weights, directory / DECODER_FILE)


def test_the_seven_published_models_are_known_and_their_code_is_not_fetched():
    assert len(CATALOG.known_repos) == 7
    assert next(iter(CATALOG.known_repos.values())) == "UCSC-VLAA/openvision2-vit-large-patch14-224-vision-only"
    assert not any(pattern.endswith((".py", "*")) for pattern in CATALOG.patterns)


def test_tower_loads_from_a_full_clip_checkpoint(original_directory, directory):
    weights = {f"visual.{name}": weight for name, weight in torch.load(directory / TOWER_FILE).items()}
    torch.save(weights | {"logit_scale": torch.ones(())}, directory / TOWER_FILE)
    assert generate_caption(directory) == generate_caption(original_directory)


def test_catalog_files_suffice_in_a_directory_with_any_name(original_directory, directory):
    for path in directory.iterdir():
        if path.name not in CATALOG.patterns:
            path.unlink()
    assert generate_caption(directory) == generate_caption(original_directory)


def test_vocabulary_with_bom_and_crlf_loads(original_directory, directory):
    (directory / VOCABULARY_FILE).write_bytes(
        b"\xef\xbb\xbf" + (original_directory / VOCABULARY_FILE).read_bytes().replace(b"\n", b"\r\n")
    )
    assert generate_caption(directory) == generate_caption(original_directory)
    assert "ü" in generate_caption(directory)


def test_padding_logits_are_never_selected(original_directory, directory):
    update_decoder_weights(directory, lambda weights: weights["lm_head.weight"][VOCABULARY_SIZE:].normal_(std=100))
    assert generate_caption(directory) == generate_caption(original_directory)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_weights_generate_captions(directory, dtype):
    update_decoder_weights(
        directory, lambda weights: weights.update({name: weight.to(dtype) for name, weight in weights.items()})
    )
    assert load_captioner(directory, torch.device("cpu")).dtype != torch.float16
    assert len(set(generate_caption(directory).split())) > 3


@pytest.mark.parametrize("name", REQUIRED_FILES)
def test_missing_file_error_names_the_file(directory, name):
    (directory / name).unlink()
    assert CATALOG.is_model_directory(directory)
    with pytest.raises(ViperError, match=f"lacks {name}. Download"):
        CATALOG.validate(directory)


@pytest.mark.parametrize("name", REQUIRED_FILES)
@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_truncated_file_error_names_the_file(directory, name, kept_fraction):
    os.truncate(directory / name, int((directory / name).stat().st_size * kept_fraction))
    with pytest.raises(ViperError, match=f"{name} is truncated or damaged. Download"):
        CATALOG.validate(directory)


def test_code_in_the_bin_file_is_not_run(directory, tmp_path):
    class ExecutablePickle:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"proj": ExecutablePickle()}, directory / TOWER_FILE)
    with pytest.raises(ViperError, match="contains objects other than tensors"):
        load_captioner(directory)
    assert not (tmp_path / "ran").exists()


def test_mismatched_tower_is_rejected(directory, tmp_path):
    other = write_openvision2(tmp_path / "other", replace(TINY, tower=(32, 1, 64)))
    shutil.copy(other / TOWER_FILE, directory)
    with pytest.raises(ViperError, match=r"not those of one OpenVision2 model.*width 64"):
        load_captioner(directory)


@pytest.mark.parametrize("name", ["lm_head.weight", "blocks.1.attn.in_proj_weight"])
def test_missing_tensor_error_names_the_tensor(directory, name):
    update_decoder_weights(directory, lambda weights: weights.pop(name))
    with pytest.raises(ViperError, match=name):
        load_captioner(directory)


@pytest.mark.parametrize(
    "change", [{"num_heads": None}, {"num_heads": 5}, {"depth": 10**9}, {"eos_id": VOCABULARY_SIZE}]
)
def test_invalid_config_error_names_the_key(directory, change):
    (directory / CONFIG_FILE).write_text(json.dumps(json.loads((directory / CONFIG_FILE).read_text()) | change))
    with pytest.raises(ViperError, match=next(iter(change))):
        load_captioner(directory)
