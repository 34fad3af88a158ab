"""A custom node for the browser tests' server, with which the templates run through their own loaders.

ComfyUI fixes the sizes of umT5, CLIP-H and the 5B VAE, whatever the file holds. This makes them small.
It also keeps the texts that were encoded, and can hold up the queue.
"""

import json
import time
import zlib
from pathlib import Path
from types import SimpleNamespace

import comfy.clip_vision
import comfy.ldm.wan.vae2_2
import comfy.sd
import folder_paths
import torch

WanVAE = comfy.ldm.wan.vae2_2.WanVAE


class SeededClip:
    def tokenize(self, text):
        with Path(folder_paths.get_output_directory(), "encoded").open("a") as log:
            print(json.dumps(text), file=log)
        return zlib.crc32(text.encode())

    def encode_from_tokens_scheduled(self, seed):
        return [[torch.randn(1, 16, 4096, generator=torch.Generator().manual_seed(seed)), {}]]


class WaitWhileThere:
    RETURN_TYPES, FUNCTION, CATEGORY, OUTPUT_NODE = (), "wait", "tests", True

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"path": ("STRING", {})}}

    def wait(self, path):
        while Path(path).exists():
            time.sleep(0.05)
        return ()


NODE_CLASS_MAPPINGS = {"WaitWhileThere": WaitWhileThere}
comfy.clip_vision.load = lambda path: SimpleNamespace(encode_image=lambda image, crop=True: None)
comfy.sd.load_clip = lambda *args, **options: SeededClip()
comfy.ldm.wan.vae2_2.WanVAE = lambda **config: WanVAE(**config | {"dim": 8, "dec_dim": 8})
