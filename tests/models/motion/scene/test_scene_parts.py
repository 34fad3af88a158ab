import numpy as np
import pytest

from comfyui_viper.models.motion.scene.appearance import convert_to_lab
from comfyui_viper.models.motion.scene.dino import PatchEncoding
from comfyui_viper.models.motion.scene.parts import select_parts
from comfyui_viper.models.motion.scene.regions import compute_iou
from comfyui_viper.models.motion.scene.segmentation import Proposal
from support.scenes import RED, draw_room, make_ellipse, make_rectangle

BODY = make_rectangle(300, 200, 420, 340)
HANDLE = make_ellipse(300, 270, 50) & ~make_ellipse(300, 270, 35) & ~BODY


def make_proposal(mask, predicted_iou):
    return Proposal(np.where(mask, 9, -9).astype(np.float32), predicted_iou)


def complete_body(addition=HANDLE, affinity=0.4, attention=2.0, predicted_iou=0.92, is_visible=True):
    image = draw_room()
    image[BODY | (addition & is_visible)] = RED
    candidates = [make_proposal(BODY, 0.98), make_proposal(BODY | addition, predicted_iou)]
    maps = np.where(addition, affinity, -1.0), np.where(addition, attention, 0.5)
    return BODY | select_parts(convert_to_lab(image), BODY, candidates, *maps)


def test_a_handle_is_attached_without_a_gap():
    assert np.array_equal(complete_body(), BODY | HANDLE)


@pytest.mark.parametrize(
    "arguments",
    [
        {"affinity": -0.3},
        {"attention": 0.4},
        {"predicted_iou": 0.6},
        {"is_visible": False},
        {"addition": make_ellipse(200, 270, 30)},
    ],
    ids=["dissimilar", "unattended", "low quality", "no outline", "disconnected"],
)
def test_an_addition_that_fails_one_criterion_is_not_attached(arguments):
    assert np.array_equal(complete_body(**arguments), BODY)


def test_affinity_extends_to_similar_patches_outside_the_mask():
    mask, part = np.zeros((2, 12, 12), bool)
    mask[3:9, 3:9], part[5:7, 9:11] = True, True
    features = np.where((mask | part)[..., None], (1, 0), (0, 1)).astype(np.float32)
    encoding = PatchEncoding(np.where(mask | part, 3, 0.2).astype(np.float32), features)
    assert compute_iou(encoding.compute_affinity(mask) > 0, mask | part) == 1
