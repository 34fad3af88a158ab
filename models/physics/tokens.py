"""Physics tokens, and their file format."""

import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from ..errors import ViperError
from ..files import MAX_HIDDEN_SIZE, MAX_QUERIES, open_viper_file, serialize_tensors, write_bytes_atomically
from ..wan.compatibility import ANY_MODEL, ModelCompatibility

MAX_NAME_CHARACTERS = 1024
MAX_STRENGTH = 2.0
PASSED, FAILED = "passed", "failed"


@dataclass(frozen=True, eq=False)
class PhysicsTokens:
    tokens: torch.Tensor
    """float32 [1, tokens, token_dim] on the CPU. `token_dim` is the DiT's hidden size."""
    adapter: str
    mllm: str
    """`adapter` and `mllm` name the encoder. Both are empty for fitted tokens."""
    made_for: ModelCompatibility = ANY_MODEL
    verdict: str = ""
    """`PASSED` or `FAILED` for fitted tokens. Empty for encoded tokens, and for a file that records none."""
    file_name: str = ""
    """The name of the file that the tokens were loaded from. It is used in messages, and not saved."""

    @property
    def label(self) -> str:
        """Identifies the tokens at the start of a message."""
        return self.file_name or (f"The physics from {self.adapter}" if self.adapter else "The fitted physics")

    def compute_digest(self) -> str:
        return hashlib.sha256(self.tokens.detach().float().cpu().numpy().tobytes()).hexdigest()

    def check_verdict(self, override_instruction: str) -> None:
        """Raises if the fit failed. `override_instruction` names the option that skips this check."""
        if self.verdict == FAILED:
            raise ViperError(
                f"{self.label} failed its verdict: the tokens did not learn the clip's motion. Fit again with a steady "
                "clip in which the object is large, a prompt that names what the clip shows, or more steps. To use "
                f"these tokens anyway, {override_instruction}."
            )

    def to_bytes(self) -> bytes:
        metadata = {"adapter": self.adapter, "mllm": self.mllm, "made_for": asdict(self.made_for)}
        return serialize_tensors(
            {"tokens": self.tokens}, metadata | ({"verdict": self.verdict} if self.verdict else {})
        )

    def save(self, path: Path) -> None:
        write_bytes_atomically(path, self.to_bytes())

    @classmethod
    def load(cls, path: Path) -> "PhysicsTokens":
        with open_viper_file(path, "physics") as file:
            batch_size, token_count, token_dim = file.get_shape("tokens", 3)
            file.check_integer("batch size", batch_size, 1, 1)
            file.check_integer("token count", token_count, 1, MAX_QUERIES)
            file.check_integer("token width", token_dim, 1, MAX_HIDDEN_SIZE)
            adapter, mllm = file.get_text("adapter", MAX_NAME_CHARACTERS), file.get_text("mllm", MAX_NAME_CHARACTERS)
            tokens = file.read_tensor("tokens")
            if not tokens.any():
                raise file.make_error("its tokens are all zero, as an untrained adapter makes them")
            verdict = file.get_text("verdict", MAX_NAME_CHARACTERS) if "verdict" in file.metadata else ""
            return cls(tokens, adapter, mllm, ModelCompatibility.from_file(file), verdict, path.name)
