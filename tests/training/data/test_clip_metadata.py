import torch

from comfyui_viper.models.mllm import load_mllm
from comfyui_viper.models.mllm.loading import load_meta_mllm
from comfyui_viper.models.physics.adapter import AdapterSettings
from comfyui_viper.models.physics.encode import build_encoder_prompt
from comfyui_viper.training.data.clip_metadata import ClipMetadata
from comfyui_viper.training.data.references import ReferenceClip
from support.clips import write_bouncing_ball


def test_meta_frames_give_the_token_ids_of_real_frames(tmp_path, tiny_qwen, smol_directory):
    clip, settings = write_bouncing_ball(tmp_path / "a.mp4"), AdapterSettings("", "Watch.", "How?", 7, 65536)
    for directory in (tiny_qwen, smol_directory):
        meta_segment, _ = build_encoder_prompt(
            load_meta_mllm(str(directory)), settings, ClipMetadata.from_file(clip).create_meta_frames
        )
        assert torch.equal(
            meta_segment.token_ids,
            build_encoder_prompt(load_mllm(directory), settings, ReferenceClip(clip).read_frames)[0].token_ids,
        )
