"""WordPiece detokenization."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers.pre_tokenizers import BertPreTokenizer

from comfyui_viper.models.openvision2.detokenize import detokenize


def pre_tokenize(text):
    return [word for word, _ in BertPreTokenizer().pre_tokenize_str(text.lower())]


@pytest.mark.parametrize(
    "text",
    [
        "A close-up of a dog's bowl [3.5 inches].",
        "It isn't red; they're blue, and we've seen them. It's 5 o'clock! Is it? Yes.",
        'A sign reads "open 24/7" above a door. A second says "closed." The street is empty.',
        "A shirt with the words 'best friends' on it.",
        "The letter 's' on a wall, next to the word 'cats'.",
        "The dogs' bowls and the cats' toys lie in the players' room.",
        'A 55" screen beside a sign that says "sale".',
        "It costs $1,299.99, or 20% less than #2, for 1,000,000 people.",
        "The digits 1, 2, 3 and the years 2019, 2020.",
        "It was built in 1999. 3 towers remain.",
        "A clock shows 10:30 a.m. in the u.s. capital.",
        "A flag of the u.s. a man holds up.",
        "Mr. smith holds fruit, e.g. apples, pears, etc. in a bag.",
        "A black-and-white, 3-by-4 grid: salt & pepper and r&b records.",
        "A card with www.example.com, info@example.org and @name on it.",
        "A dial shows 20°c. A tag reads ~5 kg... or so.",
        'A mug reads "I love tea" and "I\'m late".',
        "A pole. Net of a goal behind it.",
        "A caption that was cut off in the [middle of",
        "",
    ],
)
def test_sentence_round_trip(text):
    assert detokenize(pre_tokenize(text)) == text


def test_word_pieces_are_joined_and_special_tokens_removed():
    assert (
        detokenize(["##a", "tram", "##pol", "##ine", "[UNK]", "[unused5]", "mat", ".", "[PAD]"]) == "A trampoline mat."
    )


def test_parentheses_become_square_brackets():
    assert detokenize(pre_tokenize("a screen (16:9) and a clock (time: 12) (left)")) == (
        "A screen [16:9] and a clock [time: 12] [left]"
    )


@settings(deadline=None)
@given(st.lists(st.sampled_from([*"astio1.,'\"-:/&@$!?(", "000", "com", "##s", "dogs"]), max_size=30))
def test_only_spaces_case_and_parentheses_change(tokens):
    text = detokenize(tokens)
    expected = "".join(tokens).replace("##", "").replace("(", "[")
    assert text.lower().replace(" ", "").replace("\u2014", "--") == expected
    assert text == " ".join(text.split())
