import pytest

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.motion.frame_grid import LTX_2, MINIMAX_H3, WAN


@pytest.mark.parametrize(
    ("grid", "expected"), [(WAN, range(5, 41, 4)), (LTX_2, [9, 17, 25, 33]), (MINIMAX_H3, [5, 22, 39])]
)
def test_valid_lengths(grid, expected):
    assert [length for length in range(41) if grid.round_length_down(length) == length] == list(expected)


@pytest.mark.parametrize(
    ("grid", "length", "expected"),
    [(WAN, 13, [0, 1, 5, 9]), (LTX_2, 25, [0, 1, 9, 17]), (MINIMAX_H3, 22, [0, 1, 5, 9, 13, 17, 18])],
)
def test_first_frame_of_each_latent_frame(grid, length, expected):
    assert grid.get_first_frame_indices(length) == expected


def test_an_invalid_length_is_refused_with_its_valid_neighbours():
    with pytest.raises(ViperError, match=r"length is 81, but MiniMax H3 takes 17n\+5 frames\. Use 73 or 90\."):
        MINIMAX_H3.check_length(81)


def test_an_invalid_size_is_refused_with_the_nearest_valid_one():
    with pytest.raises(ViperError, match=r"height is 720, but LTX-2 takes multiples of 64\. Use 704\."):
        LTX_2.check_size(0, 720)
