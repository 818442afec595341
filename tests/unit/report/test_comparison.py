import pytest

from glyphline.report.comparison import Difference


def difference(gained, lost, same=8):
    theirs = [("ab", "xb")] * gained + [("ab", "ab")] * (lost + same)
    ours = [("ab", "ab")] * gained + [("ab", "xb")] * lost + [("ab", "ab")] * same
    return Difference.of(theirs, ours)


@pytest.mark.parametrize(
    ("gained", "lost", "p", "words"),
    [
        (0, 0, 1, "cannot decide"),
        (1, 0, 1 / 2, "cannot decide"),
        (5, 0, 1 / 32, "is better"),
        (5, 1, 7 / 64, "cannot decide"),
        (0, 6, 1, "is worse"),
    ],
)
def test_a_gain_counts_only_if_luck_would_seldom_give_it(gained, lost, p, words):
    found = difference(gained, lost)
    assert (found.gained, found.lost, found.p_better) == (gained, lost, pytest.approx(p))
    assert words in found.verdict()


def test_fewer_edits_decide_between_models_that_both_misread():
    assert "is better" in Difference.of([("abc", "xyz")] * 6, [("abc", "abx")] * 6).verdict()
