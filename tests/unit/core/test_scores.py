import numpy as np
import pytest

from glyphline.core.scores import score


@pytest.mark.parametrize(("right", "count"), [(0, 10), (10, 10), (1, 1), (93, 100), (4600, 5000)])
def test_the_interval_is_wilsons(right, count):
    result = score([("a", "a")] * right + [("a", "b")] * (count - right))
    # The shares at which the observed one lies 1.96 standard deviations away.
    share, pull = right / count, 1.959963984540054**2 / count
    expected = sorted(np.roots([1 + pull, -2 * share - pull, share**2]))
    assert result.accuracy == right / count
    assert (result.accuracy_low, result.accuracy_high) == pytest.approx(tuple(expected), abs=1e-9)


def test_the_character_error_rate_counts_edits_over_label_characters():
    pairs = [("007", "07"), ("1111", "11111"), ("100", "160"), ("0", ""), ("汉字", "汉字")]
    assert score(pairs).cer == 4 / 13
