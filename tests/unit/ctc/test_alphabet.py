from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest
from support import probability

from glyphline.ctc.alphabet import BLANK, Alphabet, frames_needed


@pytest.mark.parametrize(
    ("path", "text"),
    [("1-1", "11"), ("11", "1"), ("--", ""), ("0", "0"), ("00-0-77-", "007"), ("10-0", "100")],
)
def test_greedy_decoding_merges_repeats_before_it_drops_blanks(path, text):
    alphabet = Alphabet("017")
    classes = [alphabet.classes.get(symbol, BLANK) for symbol in path]
    assert alphabet.decode(np.eye(alphabet.class_count)[classes]) == text


@pytest.mark.parametrize(("text", "frames"), [("0", 1), ("007", 4), ("1111", 7), ("abab", 4)])
def test_doubled_characters_need_a_frame_between_them(text, frames):
    assert frames_needed(text) == frames


@pytest.mark.parametrize("frames", [1, 2, 3, 5])
def test_probability_equals_the_sum_over_every_path(frames):
    probs = np.random.default_rng(frames).dirichlet(np.ones(3), frames)
    expected = defaultdict(float, {"a" * frames + "a": 0.0})
    for path in product(range(3), repeat=frames):
        text = "".join("-ab"[index] for index, _ in groupby(path) if index)
        expected[text] += probs[range(frames), path].prod()
    for text, total in expected.items():
        assert probability(Alphabet("ab"), text, np.log(probs)) == pytest.approx(total)
