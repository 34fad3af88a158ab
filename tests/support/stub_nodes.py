"""Custom nodes for the test server."""

import zlib

import torch


class SeededText:
    """umT5's size is fixed in ComfyUI, so seeded noise replaces its output."""

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"text": ("STRING", {})}}

    RETURN_TYPES = ("CONDITIONING",)
    FUNCTION = "encode"
    CATEGORY = "tests"

    def encode(self, text):
        generator = torch.Generator().manual_seed(zlib.crc32(text.encode()))
        return ([[torch.randn(1, 512, 4096, generator=generator), {}]],)


class AnyValue(SeededText):
    """Outputs text with the wildcard type, which links to any input, as many packs' nodes do."""

    RETURN_TYPES = ("*",)

    def encode(self, text):
        return (text,)


class CountUses(SeededText):
    """Counts this node's executions on the MLLM instance that is now in RAM."""

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"encoder": ("VIPER_ENCODER", {}), "text": ("STRING", {})}}

    RETURN_TYPES = ("INT",)

    def encode(self, encoder, text):
        mllm = encoder.managed.model
        mllm.use_count = getattr(mllm, "use_count", 0) + 1
        return (mllm.use_count,)


NODE_CLASS_MAPPINGS = {"SeededText": SeededText, "AnyValue": AnyValue, "CountUses": CountUses}
