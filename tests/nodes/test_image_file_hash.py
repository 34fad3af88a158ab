"""A command computes the hash that RetargetMotion gives a file from the real Load Image."""

import re
import shutil

import folder_paths
import pytest

import nodes
from comfyui_viper.models.image import read_image
from comfyui_viper.models.motion.editing.image_file_hash import compute_workflow_image_hash
from comfyui_viper.models.motion.editing.scene_input import compute_image_hash
from comfyui_viper.nodes.host.images import get_single_image
from support.images import ALL_IMAGE_CASES, save_image_case
from support.pack import ROOT


def compute_node_hash(path, monkeypatch):
    monkeypatch.setattr(folder_paths, "input_directory", str(path.parent))
    images, _ = nodes.LoadImage().load_image(path.name)
    return compute_image_hash(get_single_image("image", images[:1]))


def test_a_jpeg_has_the_hash_of_the_workflow_although_pillow_decodes_other_pixels(tmp_path, monkeypatch):
    path = tmp_path / "duck %03d é.jpg"
    shutil.copy(ROOT / "web" / "samples" / "viper_duck.jpg", path)
    expected = compute_node_hash(path, monkeypatch)
    assert compute_workflow_image_hash(path) == expected != compute_image_hash(read_image(path).numpy())
    assert compute_workflow_image_hash(save_image_case(tmp_path, "rgb.jpg")) != expected


@pytest.mark.parametrize(
    "name", [name for name in ALL_IMAGE_CASES if re.fullmatch(r"(rgba?|progressive|exif-\d)\.(jpg|png)", name)]
)
def test_each_rgb_jpeg_and_png_has_the_hash_of_the_workflow(name, tmp_path, monkeypatch):
    path = save_image_case(tmp_path, name)
    assert compute_workflow_image_hash(path) == compute_node_hash(path, monkeypatch)
