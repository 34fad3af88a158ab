"""OpenVision2 directories in the hub's layout with seeded random weights, and test images."""

import itertools
import json
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from support.pack import REFERENCE_DIRECTORY, import_from_path

VOCABULARY_SIZE, LOGIT_COUNT, EOS = 30522, 32000, 2


@dataclass(frozen=True)
class ModelSize:
    image: int
    tower: tuple[int, int, int]
    """Width, layers and MLP width."""
    decoder: tuple[int, int, int, int]
    """Width, layers, MLP width and heads."""

    def reduce_depth(self, layers=2, image=56):
        return replace(
            self,
            image=image,
            tower=(self.tower[0], layers, self.tower[2]),
            decoder=(self.decoder[0], layers, *self.decoder[2:]),
        )


TINY = ModelSize(56, (64, 2, 128), (32, 2, 64, 4))
SIZES = {
    "L/14-224": ModelSize(224, (1024, 24, 4096), (768, 12, 3072, 12)),
    # So400m's decoder is a guess, chosen for its unusual head width.
    "So400m/14-384": ModelSize(384, (1152, 27, 4304), (1152, 27, 4304, 16)),
    "H/14-448": ModelSize(448, (1280, 32, 5120), (1024, 24, 4096, 16)),
    "g/14-224": ModelSize(224, (1408, 40, 6144), (1024, 24, 4096, 16)),
}

CASES = {name.partition("/")[0]: size.reduce_depth() for name, size in SIZES.items()} | {
    "long": TINY.reduce_depth(image=336)
}
"""Each published width at two layers, and an image with enough patches for the other attention kernel."""
CASE_TOKENS, STORED_LOGITS = 20, slice(2, VOCABULARY_SIZE, 1500)


def write_openvision2(directory, size=TINY, seed=0, eos_gain=2.2):
    """Writes a model and returns `directory`. A larger `eos_gain` shortens captions, and 0 disables EOS."""
    rng = np.random.default_rng(seed)

    def make_noise(*shape, std):
        return torch.from_numpy(rng.random(shape, np.float32)).sub_(0.5).mul_(std * 12**0.5)

    def make_matrix(rows, columns, gain=1.0):
        return make_noise(rows, columns, std=gain * columns**-0.5)

    def make_norm_weights(name, width):
        return {f"{name}.weight": 1 + make_noise(width, std=0.1), f"{name}.bias": make_noise(width, std=0.05)}

    def make_block_weights(prefix, width, layers, mlp_dim):
        weights = {}
        for layer in range(layers):
            weights |= make_norm_weights(f"{prefix}.{layer}.ln_1", width) | make_norm_weights(
                f"{prefix}.{layer}.ln_2", width
            )
            for name, rows, columns, gain in (
                ("attn.in_proj_", 3 * width, width, 1.5),
                ("attn.out_proj.", width, width, layers**-0.5),
                ("mlp.c_fc.", mlp_dim, width, 1),
                ("mlp.c_proj.", width, mlp_dim, layers**-0.5),
            ):
                weights[f"{prefix}.{layer}.{name}weight"] = make_matrix(rows, columns, gain)
                weights[f"{prefix}.{layer}.{name}bias"] = make_noise(rows, std=0.02)
        return weights

    directory.mkdir(parents=True, exist_ok=True)
    vision_width, (width, depth, mlp_dim, heads) = size.tower[0], size.decoder
    tower = {
        "conv1.weight": make_matrix(vision_width, 3 * 14 * 14).view(vision_width, 3, 14, 14),
        "class_embedding": make_noise(vision_width, std=1),
        "positional_embedding": make_noise((size.image // 14) ** 2 + 1, vision_width, std=0.5),
        "proj": make_matrix(vision_width, vision_width),
    }
    tower |= make_block_weights("transformer.resblocks", *size.tower) | make_norm_weights("ln_post", vision_width)
    torch.save(tower, directory / "open_clip_pytorch_model.bin")
    del tower

    head = make_matrix(LOGIT_COUNT, width)
    head[EOS] *= eos_gain
    head[VOCABULARY_SIZE:] = 0  # the reference could otherwise generate these padding ids
    decoder = {
        "token_embedding.weight": make_noise(LOGIT_COUNT, width, std=1),
        "image_projection.weight": make_matrix(width, vision_width),
        "lm_head.weight": head,
    }
    decoder |= make_block_weights("blocks", width, depth, mlp_dim) | make_norm_weights("ln_final", width)
    save_file(decoder, directory / "caption_decoder.safetensors")

    # As in the published L/14-336, the flags that the tower needs are absent.
    vision = {
        "layers": size.tower[1],
        "width": vision_width,
        "patch_size": 14,
        "image_size": size.image,
        "pool_type": "avg",
    }
    text = {"width": width, "depth": depth, "num_heads": heads, "mlp_dim": mlp_dim, "vision_width": vision_width}
    text |= {"fusion_style": "concat", "vocab_size": LOGIT_COUNT, "pad_id": 0, "bos_id": 1, "eos_id": EOS}
    (directory / "open_clip_config.json").write_text(
        json.dumps({"model_cfg": {"embed_dim": vision_width, "vision_cfg": vision}})
    )
    (directory / "text_decoder_config.json").write_text(json.dumps(text))
    (directory / "modeling_openvision2_decoder.py").write_text("raise SystemExit('code from a model folder was run')\n")
    (directory / "bert_base_vocab_bos_eos.txt").write_text("\n".join(make_vocabulary()) + "\n", "utf-8")
    return directory


def make_vocabulary():
    syllables = [first + second for first in "bdfgklmnprstvz" for second in "aeio\u00fc"]
    words = map("".join, itertools.product(syllables, repeat=3))
    return ["[PAD]", "[bos]", "[eos]", *itertools.islice(words, VOCABULARY_SIZE - 3)]


def make_random_image(seed, height=72, width=100, channels=3):
    """Returns smooth random colors as uint8 [height, width, channels]."""
    coarse = np.random.default_rng(seed).integers(0, 256, (channels, 3, 4), np.uint8)
    planes = [Image.fromarray(plane).resize((width, height), Image.Resampling.BICUBIC) for plane in coarse]
    return torch.from_numpy(np.stack(planes, axis=2))


def build_reference_model(directory, module):
    """Returns (encode, decoder) as the authors build them: stock open_clip and torchvision, and `module`'s decoder."""
    from open_clip.transformer import VisionTransformer
    from torchvision import transforms

    vision = json.loads((directory / "open_clip_config.json").read_text())["model_cfg"]["vision_cfg"]
    text = json.loads((directory / "text_decoder_config.json").read_text())
    del text["fusion_style"]
    weights = torch.load(directory / "open_clip_pytorch_model.bin", weights_only=True)
    side, width = vision["image_size"], vision["width"]
    ratio = len(weights["transformer.resblocks.0.mlp.c_fc.bias"]) / width + 1e-6
    flags = {"no_ln_pre": True, "pool_type": "avg", "final_ln_after_pool": True, "output_tokens": True}
    with torch.device("meta"):
        tower = VisionTransformer(side, 14, width, vision["layers"], 16, ratio, output_dim=width, **flags)
        decoder = module.OpenVision2TextDecoder(module.OpenVision2TextDecoderConfig(**text))
    tower.load_state_dict(weights, assign=True)
    decoder.load_state_dict(load_file(directory / "caption_decoder.safetensors"), assign=True)
    for layer in tower.modules():
        if isinstance(layer, torch.nn.LayerNorm):
            layer.eps = 1e-6

    def resize_and_crop(image):
        """The authors' rounding, which differs from that of torchvision's Resize and CenterCrop."""
        shape = [round(length * side / min(image.size)) for length in (image.height, image.width)]
        top, left = ((length - side) // 2 for length in shape)
        return transforms.functional.crop(transforms.Resize(shape)(image), top, left, side, side)

    steps = [transforms.ToPILImage(), resize_and_crop, transforms.ToTensor()]
    preprocess = transforms.Compose([*steps, transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])

    @torch.inference_mode()
    def encode(images):
        return tower.eval()(torch.stack([preprocess(image.numpy()) for image in images]))[1]

    return encode, decoder.requires_grad_(False)


def make_case(directory, name):
    shapes = ((72, 100), (131, 64), (56, 56), (30, 45), (480, 832), (57, 60))
    return write_openvision2(directory, CASES[name], seed=1, eos_gain=3.5), [
        make_random_image(seed, *shape) for seed, shape in enumerate(shapes)
    ]


@torch.inference_mode()
def run_reference(directory, images):
    """Returns the reference's greedy tokens, [batch, steps], zero-padded after EOS, and their logits."""
    encode, decoder = build_reference_model(
        directory, import_from_path("openvision2_decoder", REFERENCE_DIRECTORY / "openvision2_decoder.py")
    )
    patches = encode(images)
    tokens = decoder.generate(patches, CASE_TOKENS)
    return tokens[:, 1:], decoder(patches, tokens[:, :-1])[..., :VOCABULARY_SIZE]
