"""Restores the case and spacing of uncased WordPiece tokens."""

import re
from collections.abc import Iterable

SPECIAL_TOKEN_PATTERN = re.compile(r"\[\w+\]")
"""Matches tokens such as [PAD], [UNK] and [unused7]."""
ABBREVIATIONS = ("mr", "mrs", "ms", "dr", "st", "mt", "jr", "vs", "etc", "approx", "inc", "oz", "ft", "lb", "lbs")

# Applied in order to text that has a space on both sides of every word and punctuation mark.
JOIN_RULES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=[\w.]) (['\u2019]) (s|t|d|m|re|ve|ll|clock)(?= )(?! ['\u2019] )", r"\1\2"),
        (r"(?<= [od]) ' (?=\w\w)", "'"),
        (r"(?<= \d) , (?=\d{3} )|(?<= \d\d) , (?=\d{3} )|(?<=[ ,]\d{3}) , (?=\d{3} )", ","),
        (r"(?<=\d)(?<!\d{4}) \. (?=\d)", "."),
        (r"(?<=\d) : (?=\d)", ":"),
        (r"(?<=\w) \. (?=(?:com|org|net|edu|gov|io|uk|jpg|png) )(?!net of)|(?<= www) \. ", "."),
        (r"(?<=\w) \. (?=co\.uk )", "."),
        (r"(?<= )[a-z] \.(?: (?!a [^.])[a-z] \.)+", lambda initials: initials[0].replace(" ", "")),
        (r" - - ", " \u2014 "),
        (r"(?<=[\w.%]) ([-\u2013/_]) (?=\w)", r"\1"),
        (r"(?<=\w) @ (?=\w+\.\w)", "@"),
        (r"(?<= [a-z]) & (?=[a-z] )", "&"),
        (r"(?<=\d) ?\u00b0 (?=[cf] )", "\u00b0"),
    )
)
OPENING_PUNCTUATION = frozenset("([{$#@~\u00a3\u20ac\u00a5\u201c\u2018\u00bf\u00a1")
CLOSING_PUNCTUATION = frozenset(".,;:!?%)]}\u201d\u2019\u2026\u00b0")


def detokenize(pieces: Iterable[str]) -> str:
    text = f" {' '.join(piece for piece in pieces if not SPECIAL_TOKEN_PATTERN.fullmatch(piece))} ".replace(" ##", "")
    text = f" {text.strip()} "
    for pattern, replacement in JOIN_RULES:
        text = pattern.sub(replacement, text)
    text = _capitalize_sentences(_attach_punctuation(text.split()))
    # CLIPTextEncode parses parentheses as prompt weights: "(left)" has weight 1.1, and "(16:9)" is "16" with weight 9.
    return text.replace("(", "[").replace(")", "]")


def add_affixes(caption: str, prefix: str, suffix: str) -> str:
    """Joins the parts with spaces. A `suffix` that starts with punctuation replaces the caption's final full stop."""
    prefix, suffix = prefix.strip(), suffix.strip()
    if suffix.startswith(tuple(",;:.!?")):
        caption, suffix = caption.removesuffix(".") + suffix, ""
    return " ".join(filter(None, (prefix, caption, suffix)))


def _attach_punctuation(words: list[str]) -> str:
    text, omit_space = "", True
    open_quotes: set[str] = set()
    for index, word in enumerate(words):
        is_opening, is_closing = word in OPENING_PUNCTUATION, word in CLOSING_PUNCTUATION
        if word in open_quotes:
            open_quotes.remove(word)
            is_closing = True
        elif word in ("'", '"'):
            is_opening = _is_opening_quote(text, word, words[index + 1 :])
            is_closing = not is_opening
            open_quotes.update(word * is_opening)
        text += word if omit_space or is_closing else f" {word}"
        omit_space = is_opening
    return text


def _is_opening_quote(before: str, quote: str, after: list[str]) -> bool:
    """Returns whether `quote` opens a quotation, given the text `before` it and the words `after` it.

    Otherwise it is a plural possessive or a feet or inches mark, and an even number of such quotes follows.
    """
    could_be_suffix = before[-1:].isdigit() or (quote == "'" and before.endswith("s"))
    if not could_be_suffix:
        return bool(after)
    if after.count(quote) % 2 == 0:
        return False
    # "dogs' bowls and cats' toys" also has a second quote, but that one could itself be a possessive.
    closing_index = after.index(quote)
    return quote == '"' or not after[closing_index - 1].endswith("s") or before.endswith(("reads", "says", "words"))


def _capitalize_sentences(text: str) -> str:
    words = text.split(" ")
    for index, word in enumerate(words):
        if not index or _is_sentence_end(words[index - 1]) or re.fullmatch(r"\W?i(?:'\w+)?,?", word):
            words[index] = re.sub(r"^\W*\w", lambda match: match[0].upper(), word)
    return " ".join(words)


def _is_sentence_end(word: str) -> bool:
    word = word.lstrip("(\"'").lower()
    is_abbreviation = word[:-1] in ABBREVIATIONS or re.fullmatch(r"(?:[a-z]\.){2,}|.*\.\.", word)
    return not is_abbreviation and bool(re.search(r"(?:[!?]|\.[\"'\u201d)]*)$", word))
