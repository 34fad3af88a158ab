import pytest

from comfyui_viper.demo import WEIGHTS_DIRECTORY
from comfyui_viper.demo.pretrain import pretrain_dit, save_dit


@pytest.mark.slow
def test_pretrained_dit_has_the_shapes_and_metadata_of_the_shipped_one(tmp_path):
    from comfyui_viper.models.wan.diffusers.checkpoint_reader import CheckpointReader

    save_dit(pretrain_dit(2), tmp_path / "dit.safetensors")
    new, shipped = (
        CheckpointReader(directory / "dit.safetensors", "dit") for directory in (tmp_path, WEIGHTS_DIRECTORY)
    )
    assert (new.shapes, new.metadata) == (shipped.shapes, shipped.metadata)
    assert new.read_tensor("head.head.weight").any()
