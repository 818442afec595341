import numpy as np
import pytest

from glyphline.drift.comparison import MEASURES, compare
from glyphline.images.boxes import rectangle
from glyphline.reading.profile import Measured, Profile, measure, measure_place
from glyphline.reading.result import Reading


def sample(rng, count, shift=0.0):
    """Every measure varies far beyond its tolerance, which is the worst case for false alarms."""
    return [
        Measured(
            {key: 100 * rng.normal(shift * (key == "brightness")) for key in MEASURES}
            | {"found": int(rng.random() < 0.9)},
            frozenset(rng.choice(list("0123456789ABCDEF"), 6)),
        )
        for _ in range(count)
    ]


def share_flagged(known, new, shift):
    rng = np.random.default_rng(0)
    pairs = ((Profile.of(sample(rng, known)), sample(rng, new, shift)) for _ in range(60))
    return np.mean([any(f.drifted for f in compare(*pair, [""] * new)) for pair in pairs])


@pytest.mark.parametrize(("known", "new"), [(20, 200), (100, 200), (200, 30), (25, 600)])
def test_luck_is_seldom_taken_for_drift(known, new):
    assert share_flagged(known, new, 0) <= 0.05


def test_a_shift_of_one_deviation_is_found():
    assert share_flagged(100, 200, 1) >= 0.95


@pytest.mark.parametrize("shape", [(32, 1, 3), (16, 4096, 3), (8, 2, 3)])
def test_every_measure_is_finite_on_a_blank(shape):
    values = measure(np.zeros(shape, np.uint8), Reading("", 0)).values
    values |= measure_place(rectangle(0, 0, 1, 1), shape[1::-1])
    assert values.keys() == MEASURES.keys()
    assert np.isfinite(list(values.values())).all()


@pytest.mark.parametrize(("factor", "drifted"), [(0.5, False), (0.05, False), (-1, True)])
def test_only_an_opposite_skew_is_another_polarity(factor, drifted):
    """Blur and glare shrink the skew."""
    rng = np.random.default_rng(0)
    before, now = (
        [Measured({"polarity": rng.normal(0.56 * each, 0.2)}, frozenset()) for _ in range(100)]
        for each in (1, factor)
    )
    polarity = next(compare(Profile.of(before), now, list(map(str, range(100)))))
    assert polarity.drifted == drifted
    assert (len(polarity.affected) > 80) == drifted
