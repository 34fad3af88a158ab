"""Each kind is selected for its own motion, with its parameters, and no parameter is claimed for other motion."""

import json

import numpy as np
import pytest

from support.motions import DIAMETER, measure_paths

TIMES = np.arange(0, 3, 1 / 30)
PATHS = {
    "wavy track": ("trajectory", 6 * TIMES + 3j * np.cos(4 * TIMES)),
    "circle": ("trajectory", 5 * np.exp(3j * TIMES)),
    "deflection": ("trajectory", TIMES - 0.6j * np.hypot(TIMES - 1.5, 0.5)),
    "spring": ("oscillation", 3j * np.cos(6 * TIMES)),
    "pendulum": ("oscillation", 8 * np.exp(1j * (np.pi / 2 + 0.8 * np.cos(3 * TIMES)))),
    "slide": ("surface", 9 * TIMES - 1.4 * TIMES**2 + 0j),
    "slope": ("surface", (2 + 1j) * TIMES**2),
}


@pytest.mark.parametrize("name", PATHS)
def test_a_path_with_no_impact_gets_its_kind_and_no_contact(name):
    kind, path = PATHS[name]
    motion = measure_paths(TIMES, path, noise=0.02)
    data = json.loads(json.dumps(motion.to_json(), allow_nan=False))
    assert data["kind"] == kind
    assert (data["contacts"], data["restitution"], data["squash"]) == ([], None, None)
    assert (data["period"] is not None) == (kind == "oscillation")
    assert "rebound" not in motion.format_facts()
    if kind == "trajectory":
        assert (data["parameters"], data["residual"]) == ({}, None)
    else:
        assert data["residual"] < 0.05


def test_a_puck_strikes_a_wall():
    motion = measure_paths(TIMES, -9 * abs(TIMES - 1.21) + 0j, noise=0.02)
    assert motion.contacts == pytest.approx([1.21], abs=0.01)


def test_a_slide_gives_its_speed_and_deceleration_until_it_stops():
    elapsed = (TIMES - 0.5).clip(0, 2)
    motion = measure_paths(TIMES, -(8 * elapsed - 2 * elapsed**2) + 0j, noise=0.02)
    parameters = motion.dynamics.parameters
    assert (parameters.speed, parameters.acceleration) == pytest.approx((8, -4), rel=0.1)
    assert parameters.direction == pytest.approx((-1, 0), abs=0.02)
    assert (motion.start, motion.end) == pytest.approx((0.5, 2.4), abs=0.2)


@pytest.mark.parametrize("fps", [12, 30])
@pytest.mark.parametrize(("period", "angle", "damping"), [(0.8, 0.3, 0.0), (2.6, 0.4, 0.05), (1.3, 1.4, 0.3)])
def test_a_pendulum_is_measured_from_its_release(fps, period, angle, damping):
    times = np.arange(0, 8, 1 / fps)
    elapsed = (times - 1).clip(min=0)
    angles = angle * np.exp(-damping * elapsed) * np.cos(2 * np.pi * elapsed / period)
    motion = measure_paths(times, 10j * np.exp(-1j * angles), noise=0.02)
    parameters = motion.dynamics.parameters
    assert parameters.period == pytest.approx(period, rel=0.01)
    assert parameters.angular_amplitude == pytest.approx(angle, rel=0.1)
    assert parameters.damping == pytest.approx(damping, abs=0.02)
    assert motion.start == pytest.approx(1, abs=0.1)
    assert np.cos(parameters.phase) > 0.9


@pytest.mark.parametrize(("restitution", "mass_ratio"), [(0.95, 1.0), (0.5, 3.0), (0.7, 0.4), (0.0, 1.0)])
@pytest.mark.parametrize("order", [1, -1], ids=["striker first", "struck first"])
def test_a_collision_gives_restitution_and_mass_ratio(restitution, mass_ratio, order):
    before, after = 6 * (TIMES - 1.21).clip(max=0), 6 * (TIMES - 1.21).clip(min=0) / (1 + mass_ratio)
    paths = before + (1 - mass_ratio * restitution) * after + 0j, 1 + (1 + restitution) * after + 0j
    motion = measure_paths(TIMES, *paths[::order], noise=0.01)
    assert motion.kind == "collision"
    assert motion.contacts == pytest.approx([1.21], abs=0.02)
    assert motion.restitution == pytest.approx(restitution, abs=0.03)
    assert motion.dynamics.parameters.mass_ratio == pytest.approx(mass_ratio, rel=0.1)
    assert [entry["size"] for entry in motion.to_json()["objects"]] == [DIAMETER] * 2


def test_objects_that_pass_each_other_do_not_collide():
    motion = measure_paths(TIMES, 4 * TIMES + 0j, 12 - 4 * TIMES + 0.3j, noise=0.02)
    assert (motion.kind, motion.contacts) == ("surface", ())
