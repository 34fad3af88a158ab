"""What holds for every kind of motion in every scene."""

import numpy as np
import pytest

from comfyui_viper.models.motion.animation.collision import simulate_collision
from comfyui_viper.models.motion.animation.flight import simulate_flight
from comfyui_viper.models.motion.animation.oscillation import simulate_oscillation
from comfyui_viper.models.motion.animation.replay import replay_trajectory
from comfyui_viper.models.motion.animation.surface import simulate_surface_motion
from comfyui_viper.models.motion.parameters import (
    BallisticParameters,
    CollisionParameters,
    OscillationParameters,
    SurfaceParameters,
    Trajectory,
)
from support.animations import (
    FLOOR_Y,
    HEIGHT,
    WIDTH,
    compute_max_overlap,
    make_box,
    make_disc,
    make_scene,
    transform_pixels,
)

TIMES = np.arange(81) / 16


def draw_object(rng, x, bottom):
    width, height = rng.integers(8, 25, 2) * 2
    return (
        make_disc(x, bottom - width / 2, width / 2)
        if rng.random() < 0.5
        else make_box(x, bottom - height / 2, width, height)
    )


def draw_scene(rng):
    kind, x = rng.choice(["resting", "airborne", "hanging"]), int(rng.integers(25, WIDTH - 25))
    bottom = FLOOR_Y if kind == "resting" else int(rng.integers(70, 150))
    masks = [draw_object(rng, x, bottom)]
    for obstacle_x in rng.integers(25, WIDTH - 25, rng.integers(4)):
        obstacle = draw_object(rng, obstacle_x, bottom if kind == "hanging" else FLOOR_Y)
        masks += [] if (obstacle & np.any(masks, 0)).any() else [obstacle]
    return make_scene(masks[0], kind, masks[1:], pivot=(x, -20) if kind == "hanging" else None)


def simulate_random_flight(rng, scene):
    gravity, velocity = rng.uniform(5, 300), rng.normal(0, 8, 2)
    first_contact = max(-velocity[1] / gravity, 0) + rng.uniform(0.1, 0.6)
    contacts = tuple(first_contact + np.append(0, rng.uniform(0.1, 0.8, 3)).cumsum())[: rng.integers(5)]
    restitution, friction, spin = (rng.choice([None, rng.uniform(0, high)]) for high in (1, 1, 20))
    speeds = tuple(rng.uniform(0, 20, max(len(contacts) - 1, 0)))
    duration = max((first_contact, *contacts))
    parameters = BallisticParameters(duration, gravity, tuple(velocity), contacts, speeds, restitution, friction, spin)
    return simulate_flight(parameters, scene, TIMES)


def simulate_random_slide(rng, scene):
    direction, speed = (rng.choice([-1, 1]), 0), rng.choice([0, rng.uniform(1, 30)])
    acceleration = rng.normal(0, 10) if speed else rng.uniform(1, 10)
    parameters = SurfaceParameters(rng.uniform(0.3, 3), direction, speed, acceleration, rolls=rng.random() < 0.5)
    return simulate_surface_motion(parameters, scene, TIMES)


def simulate_random_oscillation(rng, scene):
    axis, angle = [((1, 0), rng.uniform(0.02, 1.5)), ((1, 0), None), ((0.1, 0.995), None)][rng.integers(3)]
    values = rng.uniform((0.3, 0.1, 0, -3), (3, 8, 1, 3))
    return simulate_oscillation(OscillationParameters(5, *values, axis, angle), scene, TIMES)


def simulate_random_collision(rng, scene):
    before, after = rng.normal(0, 5, (2, 2, 2))
    restitution, mass_ratio = (rng.choice([None, rng.uniform(0.1, high)]) for high in (1, 5))
    parameters = CollisionParameters(2, rng.uniform(0, 1.5), before, after, restitution, mass_ratio)
    return simulate_collision(parameters, scene, TIMES)


def replay_random_walk(rng, scene):
    walk = rng.normal(0, (0.4, 0.4, 0.1), (30, 3)).cumsum(0)
    return replay_trajectory(Trajectory(np.arange(30) / 15, walk[:, :2], walk[:, 2]), scene, TIMES)


@pytest.mark.parametrize("seed", [*range(10), 23, 53, 59])
@pytest.mark.parametrize(
    "simulate",
    [
        simulate_random_flight,
        simulate_random_slide,
        simulate_random_oscillation,
        simulate_random_collision,
        replay_random_walk,
    ],
)
def test_subject_keeps_its_initial_pose_stays_in_the_frame_and_penetrates_nothing(simulate, seed):
    rng = np.random.default_rng(seed)
    scene = draw_scene(rng)
    animation = simulate(rng, scene)
    for poses in (animation.subject, *animation.obstacles):
        assert poses.compute_matrices()[0] == pytest.approx(np.eye(2, 3), abs=1e-6)
    pixels = transform_pixels(scene.subject_mask, animation.subject)
    floor_y = HEIGHT if scene.support.kind == "hanging" else FLOOR_Y
    assert pixels.min() > -2 and pixels[..., 0].max() < WIDTH + 2 and pixels[..., 1].max() < floor_y + 2
    assert compute_max_overlap(scene, animation) < 0.1
