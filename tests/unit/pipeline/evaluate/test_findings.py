import pytest

from glyphline.core.scores import score
from glyphline.model_info import ModelInfo, Pretrained
from glyphline.pipeline.evaluate.findings import Confusion, by_length, confusions_among, findings
from glyphline.pipeline.evaluate.suspects import Suspect
from glyphline.reading.result import Reading
from glyphline.report.evaluation import Evaluation, Tenfold
from glyphline.report.readings import Scored


def as_tests(pairs):
    return [Suspect(str(at), *pair, 0, "test") for at, pair in enumerate(pairs)]


def test_a_glyph_counts_once_both_as_misread_and_among_all():
    keys = [f"test-{at:06}:bad+{other}" for at, other in enumerate(["a", "a", "b", "c"])]
    rows = [Suspect(key, "11", "71", 0, "test") for key in keys]
    assert confusions_among(rows) == [Confusion("1", "7", 1, 1 / 4)]


@pytest.mark.parametrize(
    ("label", "reading", "errors"),
    [
        ("1234.5", "12345", 1),
        ("91234", "1234", 1),
        ("0.3", "3", 1),
        ("12345", "2345", 0),
        ("00123", "123", 0),
        ("0", "0", 0),
        ("12", "", 0),
    ],
)
def test_errors_that_change_a_number_tenfold_are_counted(label, reading, errors):
    rows = [Scored("", label, Reading(reading, each), "misread") for each in (0.2, 0.9)]
    assert Tenfold.of(rows, 0.5) == Tenfold(errors=2 * errors, unchecked=errors, count=2)
    assert Tenfold.of([row._replace(text="AB12") for row in rows], 0.5) is None


def test_confusions_come_from_aligned_edits():
    pairs = [("1234", "234"), ("107", "1O7"), ("00", "O0"), ("55", "555"), ("0", "0")]
    assert confusions_among(as_tests(pairs)) == [
        Confusion("0", "O", 2, 2 / 4),
        Confusion("1", "", 1, 1 / 2),
        Confusion("", "5", 1, None),
    ]


def test_many_lengths_share_rows():
    assert list(by_length([("a", "a"), ("abc", "")])) == ["1", "3"]
    rows = by_length([("a" * length, "a" * 2) for length in range(1, 49)])
    assert (len(rows), next(iter(rows)), rows["1 to 4"].accuracy) == (12, "1 to 4", 1 / 4)


@pytest.mark.parametrize(
    ("wrong", "trained_reading", "expected"),
    [
        ("abc", "abc", []),
        ("aBc", "abc", ["Overfitting", "Case"]),
        ("axc", "axc", ["Underfitting", "Look-alikes"]),
        ("ab", "abc", ["Overfitting", "Known length"]),
    ],
)
def test_the_advice_follows_the_errors(wrong, trained_reading, expected):
    pairs = [("abc", "abc")] * 1800 + [("abc", wrong)] * 200
    evaluation = Evaluation(model_sha256="", data_hash="", score=score(pairs))
    suspects = [Suspect("key", "abc", trained_reading, 0.1, "train")]
    found = findings(
        evaluation,
        pairs,
        confusions_among(as_tests(pairs)),
        suspects,
        True,
        ModelInfo.model_construct(),
    )
    assert [heading for heading, _ in found] == expected


DISTILLED = {"start": "builtin", "pretrained": Pretrained(origin="rec", sha256="", licence="")}


@pytest.mark.parametrize(
    ("right", "origin", "expected"),
    [
        (70, {"start": "builtin"}, "Set train.start_from=hf://"),
        (95, {"start": "builtin"}, None),
        (70, DISTILLED, "Name some in convert.unlabelled"),
        (70, DISTILLED | {"model_labelled": 500}, None),
        (70, {}, None),
    ],
)
def test_a_poor_result_from_the_base_gets_a_next_step(right, origin, expected):
    pairs = [("abc", "abc")] * right + [("abc", "abd")] * (100 - right)
    evaluation = Evaluation(model_sha256="", data_hash="", score=score(pairs))
    info = ModelInfo.model_construct(**origin)
    step = dict(findings(evaluation, pairs, [], [], True, info)).get("Start")
    assert expected in step if expected else step is None


@pytest.mark.parametrize(
    ("right", "wrong", "probability", "expected"),
    [
        (180, 20, 0.99, ["Check labels first", "Check labels"]),
        (180, 20, 0.5, ["Check labels"]),
        (4, 5, 0.5, ["Suspect labels"]),
        (8, 1, 0.99, ["Suspect labels"]),
    ],
)
def test_labels_are_flagged_only_by_a_model_that_is_known_to_be_good_or_is_sure(
    right, wrong, probability, expected
):
    pairs = [("abc", "abc")] * right + [("abc", "abd")] * wrong
    evaluation = Evaluation(model_sha256="", data_hash="", score=score(pairs))
    suspects = [Suspect("key", a, b, 9 * (a != b), "test", probability) for a, b in pairs]
    found = findings(evaluation, pairs, [], suspects, True, ModelInfo.model_construct())
    assert [heading for heading, _ in found if "labels" in heading] == expected
