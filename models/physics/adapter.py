"""The trainable part of the physics encoder, and its file format."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import nn

from ..errors import ViperError
from ..files import MAX_HIDDEN_SIZE, MAX_QUERIES, open_viper_file, serialize_tensors, write_bytes_atomically
from ..hub import get_model_name
from ..wan.compatibility import ANY_MODEL, ModelCompatibility
from . import prompts
from .tokens import MAX_NAME_CHARACTERS


@dataclass(frozen=True)
class AdapterSettings:
    """The MLLM, prompt and frame sampling used in training, which encoding must reproduce."""

    mllm: str
    system_prompt: str = prompts.SYSTEM_PROMPT
    question: str = prompts.ENCODE_QUESTION
    frames: int = prompts.DEFAULT_FRAME_COUNT
    max_pixels: int = prompts.DEFAULT_MAX_PIXELS


class Connector(nn.Module):
    def __init__(self, feature_dim: int, hidden_dim: int, token_dim: int) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(feature_dim, hidden_dim),
            nn.GELU("tanh"),
            nn.Linear(hidden_dim, hidden_dim),
            nn.GELU("tanh"),
            nn.LayerNorm(hidden_dim),
            nn.Linear(hidden_dim, token_dim),
        )
        for parameter in self.net[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.net(features)


class Adapter(nn.Module):
    """Learned MLLM query tokens, and the connector that maps their hidden states to DiT tokens."""

    feature_mean: torch.Tensor
    feature_std: torch.Tensor

    def __init__(
        self,
        settings: AdapterSettings,
        num_queries: int,
        feature_dim: int,
        token_dim: int,
        hidden_dim: int | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.token_dim = token_dim
        self.made_for = ANY_MODEL
        self.query_tokens = nn.Parameter(torch.empty(num_queries, feature_dim))
        if not self.query_tokens.is_meta:  # normal_ on meta costs a second of imports
            nn.init.normal_(self.query_tokens, std=0.02)
        self.register_buffer("feature_mean", torch.zeros(num_queries, feature_dim))
        self.register_buffer("feature_std", torch.ones(num_queries, feature_dim))
        self.connector = Connector(feature_dim, hidden_dim or token_dim, token_dim)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Maps hidden states, [batch, num_queries, feature_dim], to tokens, [batch, num_queries, token_dim]."""
        return self.connector((features.to(self.feature_mean) - self.feature_mean) / self.feature_std)

    def check_mllm(self, name: str, hidden_size: int | None = None) -> None:
        """Raises unless `name` and `hidden_size` match the MLLM that the adapter was trained with."""
        trained_name = get_model_name(self.settings.mllm)
        if trained_name.casefold() != name.casefold():
            raise ViperError(
                f"This adapter was trained with the MLLM {trained_name}, not {name}. Choose {trained_name}, "
                f"or an adapter trained with {name}. If they are the same model, name its directory {trained_name}."
            )
        if hidden_size not in (None, self.query_tokens.shape[1]):
            raise ViperError(
                f"This adapter is for an MLLM of width {self.query_tokens.shape[1]}, but {name} has {hidden_size}. "
                "Choose the MLLM that it was trained with."
            )

    def save(self, path: Path) -> None:
        write_bytes_atomically(
            path, serialize_tensors(self.state_dict(), asdict(self.settings) | {"made_for": asdict(self.made_for)})
        )

    @classmethod
    def load(cls, path: Path) -> "Adapter":
        """Loads and validates a trained adapter, in float32 on the CPU."""
        with open_viper_file(path, "adapter") as file:
            num_queries, feature_dim = file.get_shape("query_tokens", 2)
            token_dim, hidden_dim = file.get_shape("connector.net.5.weight", 2)
            file.check_integer("query count", num_queries, 1, MAX_QUERIES)
            for label, size in (
                ("MLLM width", feature_dim),
                ("connector width", hidden_dim),
                ("token width", token_dim),
            ):
                file.check_integer(label, size, 1, MAX_HIDDEN_SIZE)
            settings = AdapterSettings(
                mllm=file.get_text("mllm", MAX_NAME_CHARACTERS),
                system_prompt=file.get_text("system_prompt", prompts.MAX_TEXT_CHARACTERS),
                question=file.get_text("question", prompts.MAX_TEXT_CHARACTERS),
                frames=file.check_integer("frame count", file.metadata.get("frames"), *prompts.FRAME_LIMITS),
                max_pixels=file.check_integer("max_pixels", file.metadata.get("max_pixels"), *prompts.PIXEL_LIMITS),
            )
            with torch.device("meta"):
                adapter = cls(settings, num_queries, feature_dim, token_dim, hidden_dim)
            adapter.made_for = ModelCompatibility.from_file(file)
            expected = {name: tuple(tensor.shape) for name, tensor in adapter.state_dict().items()}
            for name, shape in expected.items():
                if file.get_shape(name, len(shape)) != shape:
                    raise file.make_error(f"'{name}' has the shape {list(file.shapes[name])}, not {list(shape)}")
            tensors = {name: file.read_tensor(name) for name in expected}
            if (tensors["feature_std"] <= 0).any():
                raise file.make_error("'feature_std' is not positive throughout")
        if not tensors["connector.net.5.weight"].any():
            raise ViperError(
                f"{path.name} is an untrained adapter: its output layer is all zeros, so it ignores the clip. "
                "Train it with `viper train`, or use DescribePhysics, which needs no adapter."
            )
        adapter.load_state_dict(tensors, assign=True)
        return adapter
