import numpy as np
import pytest

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.motion.scene.mask_prompt import extract_marks, is_cutout
from support.scenes import HEIGHT, WIDTH, draw_room, make_ellipse, make_rectangle, make_rounded_corners

SCRIBBLE = make_rectangle(300, 200, 340, 204)


@pytest.mark.parametrize(
    "mask",
    [
        np.zeros((64, 64)),
        make_rectangle(50, 50, 51, 51) * 5 / 255,
        make_rectangle(50, 50, 51, 51),
        np.full((HEIGHT, WIDTH), 1 / 255),
        make_rounded_corners(24),
        make_rounded_corners(120),
        ~make_rectangle(12, 12, WIDTH - 12, HEIGHT - 12),
    ],
    ids=["blank", "alpha 250", "transparent pixel", "alpha 254", "small corners", "large corners", "margin"],
)
def test_incidental_transparency_marks_nothing(mask):
    image = draw_room()
    if mask.shape == image.shape[:2]:
        image[mask == 1] = 0
    assert extract_marks(mask.astype(np.float32), image) is None


@pytest.mark.parametrize("opacity", [0.1, 0.7, 1.0])
def test_a_scribble_is_kept_beside_rounded_corners(opacity):
    mask = np.maximum(SCRIBBLE * opacity, make_rounded_corners(30)).astype(np.float32)
    assert np.array_equal(extract_marks(mask, draw_room()), SCRIBBLE)


@pytest.mark.parametrize("radii", [(60, 60), (WIDTH / 2, HEIGHT / 2)], ids=["loose", "trimmed"])
def test_a_cutout_may_be_black_where_it_is_transparent(radii):
    image, surround = draw_room(), ~make_ellipse(WIDTH / 2, HEIGHT / 2, *radii)
    image[surround] = 0
    marks = extract_marks(surround.astype(np.float32), image)
    assert is_cutout(marks) and np.array_equal(marks, surround)


@pytest.mark.parametrize(
    ("shape", "message"), [((64, 32), "mask is 32x64 and the image 720x480"), ((HEIGHT, WIDTH), "whole image")]
)
def test_an_unusable_mask_is_refused(shape, message):
    with pytest.raises(ViperError, match=message):
        extract_marks(np.ones(shape, np.float32), draw_room())
