"""OV2Caption in a real ComfyUI."""

import gc
import os
import shutil
import weakref

import comfy.model_management as mm
import folder_paths
import pytest
import torch
from comfy.sd1_clip import token_weights
from comfy_extras.nodes_compositing import JoinImageWithAlpha
from comfy_extras.nodes_post_processing import batch_images
from PIL import Image

import nodes
from comfyui_viper.cli import main
from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.image import convert_comfy_image, read_image
from comfyui_viper.models.openvision2 import load_captioner
from comfyui_viper.models.openvision2.detokenize import detokenize
from comfyui_viper.nodes import caption as caption_node
from comfyui_viper.nodes.host.images import composite_on_white
from support.images import IMAGE_CASES, LOAD_IMAGE_LOSSY_CASES, save_image_case
from support.openvision2 import make_random_image, write_openvision2
from support.server import create_node

MODEL_NAME = "模型 é"
IMAGES = torch.stack([make_random_image(seed) for seed in range(3)]) / 255


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_openvision2(tmp_path_factory.mktemp("openvision2") / MODEL_NAME)


@pytest.fixture
def run_caption(model, monkeypatch, tmp_path):
    monkeypatch.setattr(folder_paths, "temp_directory", str(tmp_path))
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "openvision2", ([str(model.parent)], set()))
    with torch.inference_mode():
        yield lambda image, **inputs: caption_node.OV2Caption.execute(image, MODEL_NAME, **inputs).result[0]
    mm.unload_all_models()


@pytest.fixture
def loaded_captioners(monkeypatch):
    """Weak references to each captioner that the node loads."""
    references = []

    def load_and_record(directory):
        references.append(weakref.ref(captioner := load_captioner(directory)))
        return captioner

    monkeypatch.setattr(caption_node, "load_captioner", load_and_record)
    return references


@pytest.fixture(scope="module")
def server(comfy, model):
    shutil.copytree(model, comfy.base / "extra" / "openvision2" / MODEL_NAME)
    return comfy


def load_image(path, monkeypatch):
    monkeypatch.setattr(folder_paths, "input_directory", str(path.parent))
    return nodes.LoadImage().load_image(path.name)


@pytest.mark.parametrize("name", IMAGE_CASES)
def test_node_and_command_decode_similar_pixels(name, tmp_path, monkeypatch):
    """Load Image decodes with FFmpeg and the command with Pillow, and the two round differently."""
    images, masks = load_image(path := save_image_case(tmp_path, name), monkeypatch)
    assert (next(composite_on_white(images, masks)).float() - read_image(path)).abs().mean() < 2.5


@pytest.mark.parametrize("name", ["rgb.png", "rgba.png", "keyed.png", "palette.png", "16-bit.png", "exif-6.png"])
def test_node_and_command_give_identical_pixels_and_captions(name, tmp_path, model, run_caption, monkeypatch, capsys):
    images, masks = load_image(path := save_image_case(tmp_path, name), monkeypatch)
    assert torch.equal(next(composite_on_white(images, masks)), read_image(path))
    assert main(["caption", str(path), "--model", str(model), "--max-tokens", "12"]) == 0
    assert capsys.readouterr().out.splitlines() == run_caption(images, mask=masks, max_tokens=12)[:1]


@pytest.mark.parametrize("name", LOAD_IMAGE_LOSSY_CASES)
def test_load_image_loses_documented_cases(name, tmp_path, monkeypatch):
    images, masks = load_image(path := save_image_case(tmp_path, name), monkeypatch)
    assert not masks.any()
    assert (convert_comfy_image(images[0]).float() - read_image(path)).abs().mean() > 20


def test_rgba_input_needs_no_mask(run_caption, tmp_path, monkeypatch):
    images, masks = load_image(save_image_case(tmp_path, "rgba.png"), monkeypatch)
    assert (
        run_caption(torch.cat([images, 1 - masks[..., None]], 3))
        == run_caption(images, mask=masks)
        != run_caption(images)
    )


def test_single_mask_is_not_broadcast_over_batch(run_caption):
    mask = torch.zeros(1, *IMAGES.shape[1:3])
    mask[:, :30] = 1
    with pytest.raises(ViperError, match=r"its own mask.*Join Image with Alpha"):
        run_caption(IMAGES, mask=mask)
    batch = batch_images([JoinImageWithAlpha.execute(IMAGES[:1], mask).args[0], IMAGES[1:]])
    assert run_caption(batch) == run_caption(IMAGES[:1], mask=mask) + run_caption(IMAGES[1:])


def test_replaced_weights_change_fingerprint(run_caption, model):
    before = caption_node.OV2Caption.fingerprint_inputs(model=MODEL_NAME)
    assert caption_node.OV2Caption.fingerprint_inputs(model=MODEL_NAME) == before
    os.utime(model / "caption_decoder.safetensors")
    assert caption_node.OV2Caption.fingerprint_inputs(model=MODEL_NAME) != before


@pytest.mark.parametrize(
    ("image", "mask", "message"),
    [
        (IMAGES, torch.ones(1, 64, 64), "The mask is 64x64"),
        (IMAGES, torch.ones(2, 72, 100), "a batch of 2"),
        (IMAGES[:0], None, "at least one image"),
        (IMAGES[..., :2], None, "1, 3 or 4 channels"),
    ],
)
def test_invalid_input_is_rejected(run_caption, image, mask, message):
    with pytest.raises(ViperError, match=message):
        run_caption(image, mask=mask)


def test_model_loads_once_and_unload_models_frees_it(run_caption, loaded_captioners):
    first = run_caption(IMAGES)
    assert run_caption(IMAGES) == first
    assert len(loaded_captioners) == 1
    assert [patcher.model.weights for patcher in mm.loaded_models()] == [loaded_captioners[0]()]
    mm.unload_all_models()
    gc.collect()
    assert loaded_captioners[0]() is None
    assert run_caption(IMAGES) == first
    assert len(loaded_captioners) == 2


def test_cancellation_stops_at_next_token_and_does_not_affect_next_run(run_caption, loaded_captioners, monkeypatch):
    expected, steps = run_caption(IMAGES), []
    decode_step = (decoder := loaded_captioners[0]().decoder).decode_step

    def cancel_at_fifth_step(*args):
        steps.append(None)
        mm.interrupt_current_processing(len(steps) == 5)
        return decode_step(*args)

    monkeypatch.setattr(decoder, "decode_step", cancel_at_fifth_step)
    with pytest.raises(mm.InterruptProcessingException):
        run_caption(IMAGES)
    assert len(steps) == 5
    assert run_caption(IMAGES) == expected


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ("a screen ( 16 : 9 )", "A screen [16:9]"),
        ("a dog ( left ) sits", "A dog [left] sits"),
        ("a dog ( a ( small ) one ) sits", "A dog [a [small] one] sits"),
    ],
)
def test_caption_parentheses_do_not_become_prompt_weights(tokens, expected):
    assert any(weight != 1.0 for _, weight in token_weights(tokens, 1.0))
    assert token_weights(detokenize(tokens.split()), 1.0) == [(expected, 1.0)]


def test_batch_gives_one_string_per_image_from_extra_path(server, model):
    images = {f"image-{seed}.png": make_random_image(seed) for seed in range(3)}
    for name, image in images.items():
        Image.fromarray(image.numpy()).save(server.base / "input" / name)
    names, expected = list(images), list(load_captioner(model).caption(list(images.values())))
    graph = {name: create_node("LoadImage", image=name) for name in names} | {
        "two": create_node("ImageBatch", image1=(names[0], 0), image2=(names[1], 0)),
        "three": create_node("ImageBatch", image1=("two", 0), image2=(names[2], 0)),
        "caption": create_node("OV2Caption", image=("three", 0), model=MODEL_NAME),
        # Like CLIPTextEncode, whose model is too large for a test, this takes one plain string per call.
        "joined": create_node("StringConcatenate", string_a=("caption", 0), string_b="!", delimiter=""),
        "shown": create_node("PreviewAny", source=("joined", 0)),
    }
    outputs = server.run(graph)["outputs"]
    assert outputs["caption"]["text"] == expected
    assert len(set(expected)) == 3
    assert outputs["shown"]["text"] == [f"{caption}!" for caption in expected]


def test_missing_model_file_error_names_file_and_remedy(server, model):
    os.remove(shutil.copytree(model, server.base / "models" / "openvision2" / "half") / "caption_decoder.safetensors")
    graph = {
        "image": create_node("EmptyImage", width=8, height=8, batch_size=1, color=0),
        "caption": create_node("OV2Caption", image=("image", 0), model="half"),
        "shown": create_node("PreviewAny", source=("caption", 0)),
    }
    assert "lacks caption_decoder.safetensors. Download" in server.get_error_message(graph)
