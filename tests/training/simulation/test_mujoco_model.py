import numpy as np
import pytest

from support.simulation import sample_specs

pytestmark = pytest.mark.usefixtures("renderer")


def simulate_states(spec, seconds=2.0, **physics):
    """Returns the positions and velocities at every 5 ms. A flexible body's positions are its vertices'."""
    from comfyui_viper.training.simulation.mujoco_model import build_model
    from comfyui_viper.training.simulation.rendering import advance_simulation

    (model, data), states = build_model(spec.conditions, spec.physics | physics, spec.appearance), []
    for timestamp in np.arange(0, seconds, 0.005):
        advance_simulation(model, data, timestamp)
        states.append(((data.flexvert_xpos if model.nflex else data.qpos).copy(), data.qvel.copy()))
    return map(np.array, zip(*states, strict=True))


def test_bounce_has_the_specified_restitution_and_gravity():
    for spec in sample_specs("bounce", 8):
        positions, velocities = simulate_states(spec)
        rebound_index = np.argmax(velocities[:, 2] > 0)
        assert velocities[rebound_index:, 2].max() / -velocities[:, 2].min() == pytest.approx(
            spec.physics["restitution"], abs=0.03
        )
        assert positions[0, 2] - positions[40, 2] == pytest.approx(spec.physics["gravity"] * 0.2**2 / 2, rel=0.01)


@pytest.mark.parametrize(
    ("event", "parameter", "factor"), [("slide", "friction", 1), ("roll", "rolling_resistance", 0.68)]
)
def test_deceleration_matches_the_specified_friction(event, parameter, factor):
    """Rotational inertia lowers a rolling body's deceleration: to 5/7 for a ball, and 2/3 for a cylinder."""
    for spec in [spec for spec in sample_specs(event, 6) if not spec.conditions.fixtures]:
        _, velocities = simulate_states(spec, 0.25)
        deceleration = abs(velocities[0, 0] - velocities[40, 0]) / 0.2
        assert deceleration == pytest.approx(factor * spec.physics[parameter] * spec.physics["gravity"], rel=0.1)


def test_collision_has_the_specified_restitution_and_mass_ratio():
    for spec in sample_specs("collide", 5):
        _, velocities = simulate_states(spec)
        contact_index = np.argmax(abs(velocities[:, 6]) > 0.02)
        before, (first, second) = velocities[contact_index - 1, 0], velocities[contact_index + 3, [0, 6]]
        assert (second - first) / before == pytest.approx(spec.physics["restitution"], abs=0.05)
        assert first + spec.physics["mass_ratio"] * second == pytest.approx(before, rel=0.05)


def test_tipped_block_falls():
    for spec in sample_specs("topple", 3):
        positions, _ = simulate_states(spec)
        assert positions[-1, 2] < 0.7 * positions[0, 2]


def test_softer_body_compresses_more_and_stiffer_sheet_droops_less():
    (soft,), sheet = (
        sample_specs("soft", 1),
        next(spec for spec in sample_specs("cloth", 9) if spec.conditions.fixtures),
    )
    min_heights = [np.ptp(next(simulate_states(soft, 1.0, young=young))[..., 2], axis=1).min() for young in (8e3, 1e5)]
    droop = [
        np.ptp(next(simulate_states(sheet, 1.0, bending=bending, density=0.3))[-1, :, 2]) for bending in (0.03, 1e-5)
    ]
    assert min_heights[0] < 0.8 * min_heights[1]
    assert droop[0] < 0.7 * droop[1]
