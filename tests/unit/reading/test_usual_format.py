import re
import string
import tracemalloc

import numpy as np
import pytest

from glyphline.ctc.alphabet import Alphabet
from glyphline.reading.constraints import allowed_texts
from glyphline.reading.search import Search
from glyphline.reading.usual_format import usual_format

READINGS = ["0123.4", "99999", "5555.5"] * 30


def test_the_format_is_the_labels_lengths_and_punctuation():
    usual = usual_format([*READINGS, "皖A-1", "[a\\ ^"])
    assert usual.odds == pytest.approx(91 / 3, abs=0.1)
    for text in "7777.7", "12345", "京B-X", "[7\\ ^":
        assert re.fullmatch(usual.pattern, text)
    for text in "17.8.6", "7038.", "AB-X", "223456":
        assert not re.fullmatch(usual.pattern, text)


def test_a_number_may_be_negative_and_may_roll_over_unless_it_has_leading_zeros():
    free, padded = (usual_format([label] * 30).pattern for label in ("9876.5", "0987.6"))
    assert re.fullmatch(free, "-1234.5")
    assert re.fullmatch(free, "10234.5")
    assert not re.fullmatch(free, "20234.5")
    assert not re.fullmatch(padded, "10234.5")
    assert re.fullmatch(usual_format(["123456"] * 30, ["9876.5"]).pattern, "1234.5")


def test_labels_of_many_shapes_have_none():
    assert usual_format(f"{'1' * a}-{'1' * b}" for a in range(5) for b in range(5)) is None


@pytest.mark.parametrize(
    ("dot", "expected"), [(0.9, ["12345", "12345."]), (0.999, ["12345.", "12345"])]
)
def test_an_unusual_text_is_read_only_if_it_is_far_likelier(dot, expected):
    alphabet, usual = Alphabet("12345."), usual_format(READINGS)
    chances = np.eye(7)[1:] + 1e-9
    chances[-1, [0, 6]] = 1 - dot, dot
    search = Search(alphabet.topology, None, None, 2)
    search.prefer(allowed_texts(alphabet, usual.pattern), usual.odds)
    assert [alphabet.text(found.labels) for found in search.best([np.log(chances)])] == expected


def test_an_illegible_image_costs_little():
    alphabet = Alphabet(string.ascii_letters + string.digits)
    usual = usual_format(["a" * length for length in range(1, 9)] * 9)
    search = Search(alphabet.topology, None, None, 1)
    search.prefer(allowed_texts(alphabet, usual.pattern), usual.odds)
    log_probs = np.log(np.random.default_rng(0).dirichlet(np.ones(63), 14))
    tracemalloc.start()
    search.best([log_probs])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6
