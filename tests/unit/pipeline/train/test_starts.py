import string
from collections import Counter

import pytest

from glyphline.ctc.alphabet import Alphabet
from glyphline.pipeline.train.ppocr import log_prior
from glyphline.pipeline.train.starts import missing_symbols


@pytest.mark.parametrize(
    ("symbols", "labels", "missing"),
    [
        (string.ascii_uppercase.replace("Q", "") * 20, 100, "Q"),
        ("012345689." * 50, 100, "7"),
        ("etaoinshr" * 5 + "d", 25, "bcfgjklmpquvwxyz"),
        ("0123456789ABCDEF" * 40, 100, ""),
        ("01" * 300, 100, ""),
        ("0123456789" * 50 + "E", 100, ""),
        ("2345678bcdefgmnpwxy" * 200, 1000, ""),
        ("皖京沪" * 3, 9, ""),
    ],
)
def test_a_series_is_completed_only_where_chance_explains_its_gaps(symbols, labels, missing):
    assert missing_symbols(Counter(symbols), labels) == missing


def test_ppocr_starts_by_doubting_only_the_symbols_that_the_labels_hardly_have():
    blank, zero, one, letter, absent = log_prior(
        Alphabet("01AO"), Counter("0" * 900 + "1" * 7 + "A")
    )
    assert (blank, zero, one) == (0, 0, 0)
    assert -4 < absent < letter < -1
