import shutil

import pytest
import torch

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.progress import no_op_progress
from comfyui_viper.models.wan.diffusers.loader import WanLoader
from comfyui_viper.training.config import load_config
from comfyui_viper.training.data.cache import EncodingCache, compute_file_hash
from comfyui_viper.training.data.clip_metadata import ClipMetadata
from comfyui_viper.training.data.windows import plan_windows
from comfyui_viper.training.processes import SINGLE_PROCESS
from comfyui_viper.training.wan_loading import open_wan
from support.clips import decode_frame_numbers, write_bouncing_ball, write_numbered_clip
from support.openvision2 import write_openvision2
from support.training import prepare_test_run


def fill_cache(config):
    """Fills the cache. Returns it, its examples, and the progress stage of each entry that was written."""
    context, stages = prepare_test_run(config), []
    context.cache.progress = lambda stage, *_: stages.append(stage)
    context.cache.fill_missing(context.training + context.validation)
    return context.cache, context.training + context.validation, stages


@pytest.fixture
def clips(tmp_path, grouped_clips):
    return shutil.copytree(grouped_clips, tmp_path / "clips")


def test_only_changed_inputs_are_encoded_again(tmp_path, write_test_config, clips):
    config = write_test_config(tmp_path, data={"path": clips})
    assert fill_cache(config)[2].count("Encoding the clips") == 6
    (clips / "group0").rename(clips / "renamed")
    assert fill_cache(config)[2] == []
    (clips / "group1" / "0.txt").write_text("A dog")
    assert fill_cache(config)[2] == ["Encoding the prompts"]
    write_bouncing_ball(clips / "group1" / "1.mp4", seconds=0.5, size=(32, 32))
    assert fill_cache(config)[2] == ["Encoding the clips"]
    for file in (tmp_path / "run" / "cache").glob("text-*"):
        file.write_bytes(file.read_bytes()[:-1])
    assert fill_cache(config)[2] == ["Encoding the prompts"] * 5


def test_missing_prompt_is_the_caption_of_the_first_frame(tmp_path, write_test_config, clips):
    from comfyui_viper.models.openvision2 import load_captioner
    from comfyui_viper.models.video import first_frame

    (clips / "group0" / "1.txt").unlink()
    write_openvision2(tmp_path / "captioner")
    cache, examples, stages = fill_cache(write_test_config(tmp_path, data={"path": clips, "captioner": "captioner"}))
    (uncaptioned,) = [example for example in examples if not example.prompt]
    (expected,) = load_captioner(tmp_path / "captioner", torch.device("cpu")).caption([first_frame(uncaptioned.video)])
    assert stages.count("Captioning") == 1
    assert cache.get_prompt(uncaptioned) == expected != ""


@pytest.mark.parametrize("fps", [16, 48, 64])
def test_clips_are_encoded_at_the_models_frame_rate(tmp_path, write_test_config, monkeypatch, fps):
    encoded_frame_numbers = []

    class RecordingVae:
        def encode(self, frames):
            encoded_frame_numbers.append(decode_frame_numbers(frames))
            return torch.zeros(1)

        def encode_image_condition(self, image, frame_count):
            return torch.zeros(1)

    monkeypatch.setattr(WanLoader, "load_vae", lambda self: RecordingVae())
    config = load_config(write_test_config(tmp_path, data={"frames": 81}))
    clip = write_numbered_clip(tmp_path / "clip.mp4", 11 * fps // 16, fps=fps)
    content_hashes, wan = {clip: compute_file_hash(clip)}, open_wan(config.model, torch.device("cpu"))
    windows = plan_windows([clip], {clip: ClipMetadata.from_file(clip)}, {}, content_hashes, config)
    EncodingCache(config.data, wan, SINGLE_PROCESS, content_hashes, windows, no_op_progress)._load_latent_builder()(
        clip
    )
    assert encoded_frame_numbers == [[frame * fps // 16 for frame in range(9)]]


def test_clip_edited_after_the_check_is_not_cached_under_its_old_hash(tmp_path, write_test_config, clips):
    config, clip = write_test_config(tmp_path, data={"path": clips}), clips / "group0" / "0.mp4"
    context, original = prepare_test_run(config), clip.read_bytes()
    write_bouncing_ball(clip, seconds=0.5)
    with pytest.raises(ViperError, match=r"0.mp4 changed"):
        context.cache.fill_missing(context.training + context.validation)
    clip.write_bytes(original)
    assert [
        context.cache.is_encoded(example) for example in context.training + context.validation if example.video == clip
    ] == [False]
