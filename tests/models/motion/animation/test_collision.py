"""One object strikes another."""

from dataclasses import replace

import numpy as np
import pytest

from comfyui_viper.models.motion.animation.collision import simulate_collision
from comfyui_viper.models.motion.parameters import CollisionParameters
from support.animations import FPS, TIMES, assert_at_rest, compute_max_overlap, make_disc, make_scene


def make_collision(restitution=0.9, mass_ratio=1.0):
    struck_speed = 3 * (1 + restitution) / (1 + mass_ratio)
    after = (struck_speed - 3 * restitution, 0), (struck_speed, 0)
    return CollisionParameters(2, 1, ((3, 0), (0, 0)), after, restitution, mass_ratio)


@pytest.mark.parametrize(("restitution", "mass_ratio"), [(0.9, 1), (0.3, 1), (0.9, 4)])
@pytest.mark.parametrize("direction", [1, -1])
def test_strike_keeps_contact_time_restitution_and_mass_ratio(restitution, mass_ratio, direction):
    target = make_disc(160, 176)
    scene = make_scene(make_disc(160 - 80 * direction, 176), obstacles=[target])
    animation = simulate_collision(make_collision(restitution, mass_ratio), scene, TIMES)
    striker, struck = (np.diff(poses.offsets[:, 0]) * direction for poses in (animation.subject, *animation.obstacles))
    assert np.argmax(struck > 0.01) == pytest.approx(FPS, abs=1)
    before, after = striker[FPS - 3], FPS + 1
    assert (struck[after] - striker[after]) / before == pytest.approx(restitution, abs=0.05)
    assert struck[after] / before == pytest.approx((1 + restitution) / (1 + mass_ratio), abs=0.05)
    assert compute_max_overlap(scene, animation) < 0.03
    assert_at_rest(target, animation.obstacles[0])


def test_subject_with_nothing_to_strike_moves_alone():
    scene = make_scene(make_disc(60, 176), obstacles=[make_disc(160, 60)])
    animation = simulate_collision(make_collision(), scene, TIMES)
    assert animation.subject.offsets[-1, 0] > 50 and animation.obstacles[0].is_static
    assert "no second object" in animation.notes[0]


def test_direction_selects_the_further_obstacle():
    scene = make_scene(make_disc(160, 176), obstacles=[make_disc(200, 176), make_disc(80, 176)])
    near, far = simulate_collision(make_collision(), replace(scene, direction=-1), TIMES).obstacles
    assert near.is_static and far.offsets[-1, 0] < -10
