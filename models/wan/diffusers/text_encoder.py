"""umT5, which encodes a prompt to the DiT's text embeddings."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor
from transformers import UMT5Config, UMT5EncoderModel

from .checkpoint_reader import CheckpointReader

TextEncoder = Callable[[str], Tensor]
"""Maps a prompt to embeddings [tokens, dim] on the CPU, without padding."""


class TextEncoderFile:
    """A umT5 checkpoint whose headers and tokenizer are validated and whose weights are not yet loaded."""

    def __init__(self, path: Path, setting: str) -> None:
        self.reader = reader = CheckpointReader(path, setting)
        description = "umT5 as ComfyUI or diffusers store it (umt5_xxl_fp8_e4m3fn_scaled.safetensors)"
        self._build_meta_model = partial(reader.build_meta_model, description, self._build_model)
        self.dim: int = self._build_meta_model().config.d_model
        tokenizer_path = path.parent / "tokenizer" / "spiece.model"
        has_tokenizer = "spiece_model" in reader.shapes
        if not has_tokenizer and not tokenizer_path.is_file():
            raise reader.make_error(f"holds no tokenizer, and there is no {tokenizer_path}", "Download that file.")
        try:
            model_proto = (
                reader.read_tensor("spiece_model").numpy().tobytes() if has_tokenizer else tokenizer_path.read_bytes()
            )
            self.tokenizer = SentencePieceProcessor(model_proto=model_proto, add_eos=True)
        except RuntimeError:
            raise reader.make_error("has a damaged tokenizer", "Download it again.") from None

    def load(self, device: torch.device, dtype: torch.dtype) -> TextEncoder:
        model = self._build_meta_model()
        embedding_table = self.reader.read_tensor("shared.weight")  # 2 GB, so it stays on the CPU
        model.shared = model.encoder.embed_tokens = torch.nn.Identity()
        self.reader.load_into(model, device, lambda _: dtype)

        @torch.no_grad()
        def encode_prompt(prompt: str) -> Tensor:
            embeddings = embedding_table[self.tokenizer.encode(prompt)][None].to(device, dtype)
            states: Tensor = model(inputs_embeds=embeddings).last_hidden_state[0]
            return states.cpu()

        return encode_prompt

    def _build_model(self) -> torch.nn.Module:
        shapes, prefix = self.reader.shapes, "encoder.block.0.layer"
        vocab_size, dim = shapes["shared.weight"]
        heads = shapes[f"{prefix}.0.SelfAttention.relative_attention_bias.weight"][1]
        config = UMT5Config(
            vocab_size=vocab_size,
            d_model=dim,
            d_kv=shapes[f"{prefix}.0.SelfAttention.q.weight"][0] // heads,
            d_ff=shapes[f"{prefix}.1.DenseReluDense.wo.weight"][1],
            num_layers=self.reader.count_keys(r"encoder\.block\.\d+\.layer\.0\.layer_norm\.weight"),
            num_heads=heads,
            feed_forward_proj="gated-gelu",
        )
        model = UMT5EncoderModel(config)
        model.encoder.embed_tokens = model.shared
        return model
