"""Regenerates encoder_expected.safetensors with the reference encoder, from the directory VIPER_REFERENCE."""

import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from support.pack import REFERENCE_DIRECTORY, import_from_path, load_pack


def compute_smolvlm_features():
    """Uses transformers' own forward pass. Needs version 5: 4.57 misindexes the patch position embeddings."""
    import torch
    from transformers import AutoModel

    from comfyui_viper.models import hub, mllm
    from support.mllms import SMOL, make_noise_clip, make_seeded_noise

    directory, clip = hub.resolve(SMOL, mllm.CATALOG), make_noise_clip(2, 192, 192)
    loaded_mllm, model = mllm.load_mllm(directory), AutoModel.from_pretrained(directory, dtype=torch.float32)
    ids = torch.nn.functional.pad(
        (loaded_mllm.build_video_prompt("Watch.", clip) + loaded_mllm.build_question_prompt("And?")).token_ids, (0, 4)
    )[None]
    queries = 0.02 * make_seeded_noise("queries", 1, 4, 576)
    model.get_input_embeddings().register_forward_hook(lambda _, __, out: torch.cat([out[:, :-4], queries], 1))
    model.image_seq_len = 9
    with torch.no_grad():
        states = model(input_ids=ids, pixel_values=clip.frames.permute(0, 3, 1, 2)[None] / 127.5 - 1)
    return states.last_hidden_state[:, -4:].contiguous()


def main():
    load_pack()
    from safetensors.torch import save_file
    from transformers import AutoModelForImageTextToText, AutoProcessor

    from support.mllms import (
        build_processor_inputs,
        build_reference_encoder,
        make_noise_clip,
        make_random_adapter,
        make_seeded_noise,
        write_qwen,
    )

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = write_qwen(Path(temporary_directory, "tiny"))
        module = import_from_path("viper_encoder", REFERENCE_DIRECTORY / "viper_encoder.py")
        encoder = build_reference_encoder(
            module, AutoModelForImageTextToText.from_pretrained(directory), make_random_adapter("tiny")
        )
        processor = AutoProcessor.from_pretrained(directory)
        tokens = encoder(
            build_processor_inputs(processor, make_noise_clip(), "Watch closely.", "What happens?", queries=8)
        )
        (tokens * make_seeded_noise("direction", *tokens.shape)).sum().backward()
    expected = {"tokens": tokens.detach(), "query_gradient": encoder.query_tokens.grad}
    expected["smol_features"] = compute_smolvlm_features()
    save_file(expected, Path(__file__).with_name("encoder_expected.safetensors"))


if __name__ == "__main__":
    main()
