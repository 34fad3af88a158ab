"""Qwen3-VL directories with random weights in the hub's layout, and adapters for them."""

import json
import zlib

import numpy as np
import torch
from safetensors.torch import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

from comfyui_viper.models.physics.adapter import Adapter, AdapterSettings
from comfyui_viper.models.sampled_frames import SampledFrames

SMOL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
SPECIAL_TOKENS = ["endoftext", "im_start", "im_end", "vision_start", "vision_end", "image_pad", "video_pad"]
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for c in m.content %}"
    "{% if c.type == 'text' %}{{ c.text }}{% elif c.type == 'video' %}<|video_pad|>"
    "{% else %}<|vision_start|><|image_pad|><|vision_end|>{% endif %}"
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n{{ '' }}"
)
TINY = (
    {"hidden_size": 64, "num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    | {"intermediate_size": 128, "vocab_size": 1024, "mrope": [4, 2, 2]},
    {"hidden_size": 32, "depth": 3, "num_heads": 2, "intermediate_size": 64, "deepstack_visual_indexes": [0, 1]},
)
QWEN_4B = (
    {"hidden_size": 2560, "num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128}
    | {"intermediate_size": 9728, "vocab_size": 151936, "mrope": [24, 20, 20]},
    {"hidden_size": 1024, "depth": 24, "num_heads": 16, "intermediate_size": 4096}
    | {"deepstack_visual_indexes": [5, 11, 17]},
)


def make_shallow_4b_size(divisor):
    """Returns the 4B model's text and vision configs, with the layer counts divided by `divisor`."""
    text, vision = QWEN_4B
    depth = vision["depth"] // divisor
    return (
        text | {"num_hidden_layers": text["num_hidden_layers"] // divisor},
        vision | {"depth": depth, "deepstack_visual_indexes": [depth * i // 4 for i in (1, 2, 3)]},
    )


def make_seeded_noise(name, *shape):
    """Returns normal noise seeded by `name`, identical on every machine. Large tensors repeat one block, for speed."""
    count = int(np.prod(shape))
    noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(min(count, 1_000_003))
    return torch.from_numpy(np.resize(noise.astype(np.float32), shape))


def write_qwen(directory, size=TINY, dtype=torch.float32, tied=True):
    from transformers import Qwen3VLConfig, Qwen3VLForConditionalGeneration

    directory.mkdir(parents=True)
    ids = _write_tokenizer(directory, size[0]["vocab_size"])
    text, vision = dict(size[0]), size[1]
    rope = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": text.pop("mrope")}
    config = {
        "architectures": ["Qwen3VLForConditionalGeneration"],
        "model_type": "qwen3_vl",
        "tie_word_embeddings": tied,
        "text_config": text
        | {"model_type": "qwen3_vl_text", "rope_scaling": rope, "rope_theta": 5_000_000, "rms_norm_eps": 1e-6}
        | {"max_position_embeddings": 262144, "tie_word_embeddings": tied, "eos_token_id": ids["im_end"]},
        "vision_config": vision
        | {"model_type": "qwen3_vl", "out_hidden_size": text["hidden_size"], "num_position_embeddings": 2304}
        | {"patch_size": 16, "spatial_merge_size": 2, "temporal_patch_size": 2},
        **{f"{name.removesuffix('_pad')}_token_id": ids[name] for name in SPECIAL_TOKENS[3:]},
    }
    processing = {"patch_size": 16, "temporal_patch_size": 2, "merge_size": 2, "processor_class": "Qwen3VLProcessor"}
    processing |= {
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        "size": {"shortest_edge": 4096, "longest_edge": 2**24},
    }
    for name, content in {
        "config": config,
        "chat_template": {"chat_template": CHAT_TEMPLATE},
        "preprocessor_config": processing | {"image_processor_type": "Qwen2VLImageProcessorFast"},
        "video_preprocessor_config": processing | {"video_processor_type": "Qwen3VLVideoProcessor"},
        "tokenizer_config": {
            "tokenizer_class": "Qwen2Tokenizer",
            "eos_token": "<|im_end|>",
            "pad_token": "<|endoftext|>",
        },
    }.items():
        (directory / f"{name}.json").write_text(json.dumps(content))

    with torch.device("meta"):
        shapes = Qwen3VLForConditionalGeneration(Qwen3VLConfig.from_pretrained(directory)).state_dict()
    names = sorted(name for name in shapes if not (tied and name == "lm_head.weight"))
    weight_map = {
        name: f"model-0000{1 + 2 * index // len(names)}-of-00002.safetensors" for index, name in enumerate(names)
    }
    for shard in set(weight_map.values()):
        tensors = {
            name: _make_weight(name, shapes[name].shape).to(dtype) for name in names if weight_map[name] == shard
        }
        save_file(tensors, directory / shard, {"format": "pt"})
    (directory / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    return directory


def _make_weight(name, shape):
    noise = make_seeded_noise(name, *shape)
    if "q_norm" in name:
        return 3 + noise  # sharp attention, without which a random model repeats one token
    if len(shape) == 1:
        return 0.1 * noise + (1 if name.endswith("weight") else 0)
    return noise.mul_(float(np.prod(shape[1:])) ** -0.5)


def _write_tokenizer(directory, size):
    """Writes a BPE tokenizer of bytes and letter pairs, padded to `size`. Returns the special token ids."""
    letters = "etaoinshrdlcumwfgy"
    merges = [("Ġ", a) for a in letters] + [(prefix + a, b) for prefix in ("Ġ", "") for a in letters for b in letters]
    words = sorted(pre_tokenizers.ByteLevel.alphabet()) + [a + b for a, b in merges]
    words += [*(f"<|{name}|>" for name in SPECIAL_TOKENS), "<tool_call>"]
    words += [f"Ġw{index}" for index in range(len(words), size)]
    tokenizer = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, merges))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in SPECIAL_TOKENS])
    tokenizer.add_tokens([AddedToken("<tool_call>", special=False)])
    tokenizer.save(str(directory / "tokenizer.json"))
    return {name: tokenizer.token_to_id(f"<|{name}|>") for name in SPECIAL_TOKENS}


def make_random_adapter(mllm, feature_dim=64, token_dim=128, num_queries=8, hidden_dim=None, seed="", **settings):
    """Returns an adapter with seeded weights, and identity feature normalization."""
    adapter = Adapter(AdapterSettings(mllm, **settings), num_queries, feature_dim, token_dim, hidden_dim)
    for name, parameter in adapter.named_parameters():
        parameter.data = _make_weight(seed + name, parameter.shape)
    return adapter


def make_noise_clip(frames=5, height=64, width=96, fps=4):
    pixels = (make_seeded_noise("clip", frames, height, width, 3) * 60 + 128).clamp(0, 255).to(torch.uint8)
    return SampledFrames(pixels, tuple(index / fps for index in range(frames)))


def build_processor_inputs(processor, clip, system_prompt, question, image=None, queries=0):
    """Returns transformers' processor output for the same frames and text, padded by `queries` tokens."""
    from transformers.video_utils import VideoMetadata

    content = [{"type": "video"}, {"type": "text", "text": question}]
    if image is not None:
        content[1:1] = [
            {"type": "text", "text": "\nThe still picture: "},
            {"type": "image"},
            {"type": "text", "text": "\n"},
        ]
    messages = [
        {"role": "system", "content": [{"type": "text", "text": system_prompt}]},
        {"role": "user", "content": content},
    ]
    milliseconds = [round(time * 1000) for time in clip.times]
    inputs = processor(
        text=[processor.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)],
        videos=[clip.frames.numpy()],
        images=None if image is None else [image.numpy()],
        video_metadata=[VideoMetadata(total_num_frames=milliseconds[-1] + 1, fps=1000, frames_indices=milliseconds)],
        do_sample_frames=False,
        do_resize=False,
        return_tensors="pt",
    )
    for key, value in (
        ("input_ids", processor.tokenizer.pad_token_id),
        ("attention_mask", 1),
        ("mm_token_type_ids", 0),
    ):
        if key in inputs:
            inputs[key] = torch.nn.functional.pad(inputs[key], (0, queries), value=value)
    return dict(inputs)


def build_reference_encoder(module, model, adapter):
    """Returns the encoder of the reference implementation `module`, with the weights of `adapter`."""
    width = adapter.connector.net[-1].out_features
    encoder = module.VisualPhysicsEncoder(model, len(adapter.query_tokens), width)
    encoder.query_tokens.data = adapter.query_tokens.data.clone()
    encoder.connector.load_state_dict(adapter.connector.state_dict())
    return encoder
