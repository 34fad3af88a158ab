"""Prompt tokenization in which user text never produces a special token."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from tokenizers import Tokenizer

from ..errors import ViperError


class PromptTokenizer:
    def __init__(self, path: Path) -> None:
        try:
            self.full_tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # tokenizers raises plain Exception
            raise ViperError(f"{path} is truncated or damaged. Download it again. ({error})") from error
        # The same subwords without the added tokens, so "<|im_end|>" in user text stays literal text.
        self.text_tokenizer = Tokenizer(self.full_tokenizer.model)
        self.text_tokenizer.pre_tokenizer = self.full_tokenizer.pre_tokenizer
        if self.full_tokenizer.normalizer is not None:
            self.text_tokenizer.normalizer = self.full_tokenizer.normalizer

    def get_special_token_id(self, token: str) -> int:
        token_id: int | None = self.full_tokenizer.token_to_id(token)
        if token_id is None:
            raise ViperError(f"The MLLM's tokenizer.json has no {token}. Download the model's own file again.")
        return token_id

    def encode(self, pieces: Iterable[str | int]) -> list[int]:
        """Returns the token ids of `pieces`. A str is tokenized as plain text, and an int is a special token id."""
        ids: list[int] = []
        for is_text, group in groupby(pieces, lambda piece: isinstance(piece, str)):
            group_pieces = list(group)
            ids += (
                self.text_tokenizer.encode("".join(map(str, group_pieces))).ids if is_text else map(int, group_pieces)
            )
        return ids

    def decode(self, ids: list[int]) -> str:
        return str(self.full_tokenizer.decode(ids, skip_special_tokens=True))
