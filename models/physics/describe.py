"""Generates a text description of a clip's physics."""

import re

import torch.nn.functional as F
from torch import Tensor

from ..errors import ViperError, check_range
from ..mllm import MLLM, PrefixKVCache, PromptSegment
from ..progress import Progress, no_op_progress
from . import prompts
from .reference import ReadClipFn, ReserveMemoryFn, read_reference_frames

RETRY_TEMPERATURE = 0.7
"""Qwen's recommended temperature. A greedy reply that only repeats is regenerated once at it, with seed 0."""
RETRY_ADVICE = "Try a larger MLLM, or a temperature above 0 and another seed."
REPEAT_LENGTH = 80
"""The length, in characters, of a repeated substring that marks a reply as looping."""
NGRAM_SIZE = 4
"""The length, in words, of the n-grams that detect an echo of the instructions."""
SENTENCE_PATTERN = re.compile(r"\S.*?(?:[.!?](?= |$)|$)")


class Describer:
    """Describes one clip. Its KV cache is computed once, and reused for every target and seed."""

    def __init__(self, mllm: MLLM, read_clip: ReadClipFn, frame_count: int, max_pixels: int) -> None:
        if "thinking" in mllm.name.casefold():
            raise ViperError(
                f"{mllm.name} outputs reasoning before its answer. Choose an Instruct model for descriptions."
            )
        self.mllm, self.clip = mllm, read_reference_frames(mllm, read_clip, frame_count, max_pixels)
        self.prefix: PrefixKVCache | None = None

    def describe(
        self,
        image: Tensor | None = None,
        prompt: str = "",
        *,
        max_tokens: int = prompts.DEFAULT_DESCRIPTION_TOKENS,
        temperature: float = 0.0,
        seed: int = 0,
        progress: Progress = no_op_progress,
        reserve_memory: ReserveMemoryFn | None = None,
        facts: str = "",
        instruction: str = "",
    ) -> str:
        """Returns a description of the clip's physics or, given `image` or `prompt`, a Wan prompt for that subject.

        `image` is uint8 [height, width, 3]. `facts` states the tracker's measurements. `instruction` replaces the
        default question.
        """
        mllm = self.mllm
        video_prompt = mllm.build_video_prompt(prompts.SYSTEM_PROMPT, self.clip)
        request = build_request_prompt(mllm, image, prompt, facts=facts, instruction=instruction)
        if reserve_memory:
            lengths = len(video_prompt), len(request)
            reserve_memory(mllm.estimate_working_memory(max(lengths), cached_tokens=sum(lengths) + max_tokens))
        self.prefix = self.prefix or mllm.prefill(video_prompt, progress)
        attempts = [(temperature, seed)] if temperature else [(0.0, 0), (RETRY_TEMPERATURE, 0)]
        for attempt_temperature, attempt_seed in attempts:
            reply = mllm.generate(
                self.prefix, request, max_tokens, temperature=attempt_temperature, seed=attempt_seed, progress=progress
            )
            decoded = mllm.tokenizer.decode(reply)
            if text := postprocess_description(decoded, is_truncated=len(reply) == max_tokens):
                return text
            if not decoded.strip():
                raise ViperError(f"{mllm.name} generated no text for this clip. {RETRY_ADVICE}")
        raise ViperError(f"{mllm.name} only repeated itself or its instructions. {RETRY_ADVICE}")


def build_request_prompt(
    mllm: MLLM, image: Tensor | None = None, prompt: str = "", *, facts: str = "", instruction: str = ""
) -> PromptSegment:
    """Returns the prompt segment that follows the clip. `image` is uint8 [height, width, 3]."""
    check_range("The prompt's length", len(prompt), 0, prompts.MAX_TEXT_CHARACTERS)
    check_range("The instruction's length", len(instruction), 0, prompts.MAX_TEXT_CHARACTERS)
    if image is not None:
        size = mllm.compute_frame_size(image.shape[0], image.shape[1], prompts.DEFAULT_MAX_PIXELS)
        image = F.interpolate(image.permute(2, 0, 1)[None], size, mode="bicubic", antialias=True)
        image = image[0].permute(1, 2, 0)
    measurement_text = prompts.MEASUREMENT_TEMPLATE.format(facts=facts) if facts else ""
    return mllm.build_question_prompt(
        measurement_text + prompts.build_description_question(image is not None, prompt, instruction), image
    )


def postprocess_description(reply: str, is_truncated: bool) -> str:
    """Returns `reply` as one paragraph for a text encoder, or "" if it is mostly repetition or echoed instructions.

    Removes a preamble, Markdown, enclosing quotes, loops and echoed instructions. If `is_truncated`, also removes an
    incomplete last sentence.
    """
    text = re.sub(r"(?m)^#+ .*$|\*\*", "", reply).strip()
    text = re.sub(r"(?i)^(?:(?:sure|certainly|here is|here.s)\b[^:\n]*|(?:\w+ )?(?:prompt|description)):", "", text)
    text = " ".join(text.split())
    if quoted := re.fullmatch(r'["“]([^"“”]*)["”]?', text):
        text = quoted[1]
    text = _remove_instruction_echo(_truncate_at_repetition(text))
    if is_truncated and (sentences := re.match(r".*[.!?](?= |$)", text)):
        text = sentences[0]
    # CLIP Text Encode parses parentheses as prompt weights: "(at 0:03)" is "at 0" with weight 3.
    return text.replace("(", "[").replace(")", "]")


def _truncate_at_repetition(text: str) -> str:
    """Returns the sentences before the first repetition, excluding one that extends into the loop."""
    first_indices: dict[str, int] = {}
    for index in range(len(text) - REPEAT_LENGTH + 1):
        if first_indices.setdefault(text[index : index + REPEAT_LENGTH], index) != index:
            preceding = (match for match in SENTENCE_PATTERN.finditer(text) if match.start() < index)
            return " ".join(match[0] for match in preceding if match.end() < index + REPEAT_LENGTH)
    return text


def _remove_instruction_echo(text: str) -> str:
    instruction_ngrams = set(_extract_ngrams(prompts.INSTRUCTIONS))

    def is_echo(sentence: str) -> bool:
        ngrams = _extract_ngrams(sentence)
        return 2 * sum(ngram in instruction_ngrams for ngram in ngrams) > len(ngrams)

    remaining = " ".join(sentence for sentence in SENTENCE_PATTERN.findall(text) if not is_echo(sentence))
    return remaining if 2 * len(remaining) >= len(text) else ""


def _extract_ngrams(text: str) -> list[tuple[str, ...]]:
    words = re.findall(r"\w+", text.casefold())
    return [tuple(words[start : start + NGRAM_SIZE]) for start in range(len(words) - NGRAM_SIZE + 1)]
