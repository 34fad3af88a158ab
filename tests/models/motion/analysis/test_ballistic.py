"""The ballistic kind, from exact or noisy masks."""

import json
from itertools import pairwise

import numpy as np
import pytest

from support.motions import DIAMETER, compute_bounce, measure_drop, measure_paths

TIMES = np.arange(0, 3, 1 / 30)


@pytest.mark.parametrize("fps", [12, 24, 30, 60])
@pytest.mark.parametrize("restitution", [0.35, 0.6, 0.85])
def test_a_bounce_is_measured_between_its_frames(fps, restitution):
    times = np.arange(0, 3, 1 / fps)
    heights, contacts = compute_bounce(times, restitution, fall=0.47)
    motion = measure_paths(times, -1j * heights, noise=0.02)
    assert motion.restitution == pytest.approx(restitution, abs=0.02)
    assert motion.contacts[:2] == pytest.approx(contacts[:2], abs=0.25 / fps)
    assert motion.start == pytest.approx(0.3, abs=0.05)
    assert not motion.dynamics.squash and motion.turn is None


def test_a_hand_that_lifts_the_object_afterwards_is_left_out():
    times = np.arange(0, 4, 1 / 30)
    motion = measure_paths(times, -1j * (compute_bounce(times, 0.5)[0] + 6 * (times - 2.8).clip(min=0)))
    assert motion.restitution == pytest.approx(0.5, abs=0.02) and motion.end < 2.8


def test_a_phone_on_its_side_is_turned_upright():
    motion = measure_paths(TIMES, compute_bounce(TIMES)[0] + 0j)
    assert motion.restitution == pytest.approx(0.7, abs=0.02) and "to the left" in motion.notes[0]
    assert motion.analysis.objects[0].positions[0, 1] == pytest.approx(-8, abs=0.1)


def test_an_object_that_stays_down_has_a_contact_and_no_restitution():
    motion = measure_drop(restitution=1e-3)
    assert motion.contacts == pytest.approx([0.8], abs=0.01) and motion.restitution is None


def test_kicks_have_contacts_and_no_restitution():
    kicks = np.array([0, 0.5, 1.2, 1.75, 2.45, 3.0])
    heights = np.max([20 * (TIMES - start) * (end - TIMES) for start, end in pairwise(kicks)], 0)
    motion = measure_paths(TIMES, -1j * heights, noise=0.02)
    assert motion.kind == "ballistic"
    assert motion.contacts == pytest.approx(kicks[1:-1], abs=0.01)
    assert motion.restitution is None
    assert motion.dynamics.parameters.rebound_speeds == pytest.approx(20 * np.diff(kicks)[1:], rel=0.05)


def test_a_throw_gives_gravity_and_launch_velocity():
    times = TIMES[:25]
    parameters = measure_paths(times, 10 * times - 1j * (20 * times - 25 * times**2), noise=0.02).dynamics.parameters
    assert (parameters.gravity, *parameters.launch_velocity) == pytest.approx((50, 10, -20), rel=0.03)
    assert parameters.contact_times == ()


def test_a_bounce_is_measured_after_a_deflection():
    heights, contacts = compute_bounce(TIMES, hold=0.7)
    elapsed = (TIMES - 0.7).clip(max=0)
    path = -40 * elapsed + 3 * TIMES - 1j * (heights - 30 * elapsed - 32 * elapsed**2)
    motion = measure_paths(TIMES, path, noise=0.02)
    assert motion.restitution == pytest.approx(0.7, abs=0.02)
    assert motion.contacts[:2] == pytest.approx(contacts[:2], abs=0.01)


def test_an_oblique_bounce_gives_friction():
    heights, contacts = compute_bounce(TIMES, hold=0)
    x = 20 * TIMES - 0.1 * 1.7 * 32 * (TIMES - contacts[0]).clip(min=0)
    assert measure_paths(TIMES, x - 1j * heights).dynamics.parameters.friction == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("hold", [0.3, 0.33, 0.36, 0.4])
def test_eight_frames_a_second_give_only_true_figures(hold):
    times = np.arange(0, 3, 1 / 8)
    heights, contacts = compute_bounce(times, 0.68, height=20, hold=hold)
    motion = measure_paths(times, -1j * heights, noise=0.02)
    assert motion.restitution == pytest.approx(0.68, abs=0.02)
    assert len(motion.contacts) >= 3
    assert motion.contacts == pytest.approx(contacts[: len(motion.contacts)], abs=1 / 16)


@pytest.mark.parametrize(("first", "last", "ramp"), [(0.6, 1.7, 0.0), (0.7, 1.2, 0.0), (1.0, 1.9, 0.3)])
def test_slow_motion_in_a_part_of_the_clip_is_undone(first, last, ramp):
    real_times = [0.0]
    while real_times[-1] < 2.5:
        distance = max(first - real_times[-1], real_times[-1] - last)
        real_times.append(real_times[-1] + np.interp(distance, [0, ramp / 2 + 1e-9], [1 / 8, 1]) / 30)
    heights, contacts = compute_bounce(np.array(real_times), 0.68, height=20)
    motion = measure_paths(np.arange(len(heights)) / 30, -1j * heights, noise=0.02)
    assert motion.restitution == pytest.approx(0.68, abs=0.02)
    assert motion.dynamics.parameters.contact_times[:4] == pytest.approx(contacts[:4] - 0.3, abs=0.07)
    assert "real time" in motion.format_summary()


@pytest.mark.parametrize(("wide", "high", "squash"), [(1.2, 0.7, 0.3), (1, 1.6, 0), (1.6, 1, 0), (1, 0.7, 0)])
def test_squash_is_told_from_blur_and_from_a_hidden_part(wide, high, squash):
    heights, _ = compute_bounce(TIMES)
    covariances = [
        np.diag([wide**2, high**2] if frame == 24 else [1, 1]) * DIAMETER**2 / 16 for frame in range(len(TIMES))
    ]
    heights[24] -= squash / 2
    assert measure_paths(TIMES, -1j * heights, covariances=covariances).dynamics.squash == pytest.approx(
        squash, abs=0.01
    )


def test_a_soft_object_that_stays_long_on_the_floor_is_timed_at_the_middle_of_its_contact():
    pressed = ((TIMES - 0.8) / 0.1).clip(0, 1)
    squash = 0.35 * np.sin(np.pi * pressed)
    heights = compute_bounce(TIMES - 0.1 * pressed, 0.6, height=14)[0] - squash / 2
    covariances = [np.diag([1 / (1 - lost), (1 - lost) ** 2]) * DIAMETER**2 / 16 for lost in squash]
    motion = measure_paths(TIMES, -1j * heights, covariances=covariances)
    assert (motion.contacts[0], motion.restitution, motion.dynamics.squash) == pytest.approx((0.85, 0.6, 0.3), abs=0.01)


def test_a_long_object_shows_its_turn():
    axes = [np.array([[np.cos(a), -np.sin(a)], [np.sin(a), np.cos(a)]]) for a in 2 * TIMES]
    motion = measure_paths(TIMES, 4 * TIMES + 0j, covariances=[turn @ np.diag([100, 9]) @ turn.T for turn in axes])
    assert motion.turn == pytest.approx(np.degrees(2 * (motion.end - motion.start)), abs=1)


def test_the_json_and_the_facts_hold_the_figures():
    motion = measure_drop()
    data = json.loads(json.dumps(motion.to_json(), allow_nan=False))
    assert len(data["times"]) == len(data["centres"]) == 90 and data["centres"][0] == [0, -8 * DIAMETER]
    assert (data["start"], data["contacts"][0], data["restitution"]) == pytest.approx((0.3, 0.8, 0.7), abs=0.005)
    assert "about 49% of the height" in motion.format_facts() and "after 0.50, 1.20" in motion.format_facts()
