"""Small simulated clips' specifications."""

from comfyui_viper.training.simulation.pairs import SimulationConfig


def sample_specs(event, count):
    return [SimulationConfig(0, (event,), 96 * 64).sample_pair(index)[0] for index in range(count)]
