from types import SimpleNamespace

import numpy as np

from comfyui_viper.models.motion.scene.dino import PatchEncoding
from comfyui_viper.models.motion.scene.peers import find_peers, is_group
from comfyui_viper.models.motion.scene.segmentation import Proposal
from comfyui_viper.models.motion.scene.selection import select_free_peer, select_salient_proposal
from support.scenes import BLUE, RED, draw_room, make_ellipse, make_rectangle


def make_proposal(mask, predicted_iou=0.95):
    return Proposal(np.where(mask, 9, -9).astype(np.float32), predicted_iou)


def make_block(left, top):
    return make_proposal(make_rectangle(left, top, left + 50, top + 50))


def test_the_top_block_of_a_pile_is_chosen():
    blocks = [make_block(*corner) for corner in [(150, 300), (100, 300), (200, 300), (150, 250), (150, 200)]]
    assert select_free_peer([blocks[0], *blocks[3:], make_block(150, 350)]) is blocks[4]
    assert is_group(make_proposal(np.any([block.mask for block in blocks], axis=0), 0.7), blocks)


def test_one_similar_shape_above_the_subject_does_not_replace_it():
    subject = make_block(150, 300)
    assert select_free_peer([subject, make_block(150, 250)]) is subject


def test_a_square_is_no_peer_of_a_ball():
    image, ball, square = draw_room(), make_ellipse(300, 200, 25), make_block(100, 100)
    image[ball], image[square.mask] = RED, BLUE
    assert find_peers(None, image, ball, [square]) == []


def select_attended(masks):
    """Every mask has the same attention and features, and box prompts add no proposal."""
    image, union = draw_room(), np.any(masks, axis=0)
    image[union] = RED
    attention = np.where(union, 4, 0.2).astype(np.float32)[5::10, 5::10]
    encoding = PatchEncoding(attention / attention.mean(), np.ones((*attention.shape, 1), np.float32))
    segmenter = SimpleNamespace(segment_boxes=lambda *_: [])
    return select_salient_proposal(segmenter, image, [make_proposal(mask) for mask in masks], encoding).mask


def test_a_whole_object_is_preferred_to_a_larger_one_that_the_frame_cuts():
    whole = make_rectangle(100, 200, 220, 280)
    assert np.array_equal(select_attended([make_rectangle(400, 0, 500, 170), whole]), whole)


def test_a_mask_around_an_object_whose_peer_is_outside_is_not_the_subject():
    inside, outside = make_ellipse(200, 200, 50), make_ellipse(500, 200, 49)
    assert np.array_equal(select_attended([inside | make_rectangle(150, 240, 250, 330), inside, outside]), inside)
