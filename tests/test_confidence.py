import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from support import read_json, render, succeeds

from glyphline import Reader
from glyphline.learning.calibrate import fit_curve
from glyphline.reading.confidence import from_log_odds, is_noise, log_odds
from glyphline.review.trust import Kept, Outcome, Trust, calibration_error, threshold_for

pytestmark = pytest.mark.usefixtures("empty_store")


def overconfident(count, seed):
    """A model's claims, and outcomes whose log-odds are half as large, less one."""
    rng = np.random.default_rng(seed)
    claims = rng.normal(8, 4, count)
    right = rng.random(count) < from_log_odds(claims / 2 - 1)
    return list(zip(from_log_odds(claims), right, strict=True))


def calibrated(curve, outcomes):
    return [Outcome(float(curve(claim)), bool(right)) for claim, right in outcomes]


def test_with_much_data_the_curve_is_that_of_logistic_regression():
    outcomes = overconfident(20_000, 0)
    claims, right = np.array(outcomes).T
    expected = LogisticRegression(C=1e9).fit(log_odds(claims)[:, None], right)
    curve = fit_curve(outcomes)
    assert (curve.slope, curve.shift) == pytest.approx(
        (expected.coef_[0, 0], expected.intercept_[0]), abs=0.02
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_calibration_and_threshold_hold_on_other_data(seed):
    val, test = overconfident(2000, seed), overconfident(20_000, seed + 100)
    curve = fit_curve(val)
    trust = Trust.of(calibrated(curve, test), calibrated(curve, val), 0.99)
    assert trust.ece < 0.02 < calibration_error([Outcome(*one) for one in test])
    assert trust.chosen.accuracy >= 0.985
    assert trust.chosen.coverage > 0.1


@pytest.mark.parametrize("count", [0, 1, 10, 1000])
def test_a_faultless_validation_split_does_not_make_a_guess_certain(count):
    guess, likely, sure = fit_curve([(0.999, True)] * count)([0.3, 0.9, 0.999])
    assert guess < 0.6 < likely < 0.995
    assert likely < sure < 1


def test_a_validation_split_with_only_errors_keeps_the_order():
    low, high = fit_curve([(0.999, False)] * 500)([0.5, 0.999])
    assert low < high < 0.05


def test_the_calibration_error_is_the_weighted_gap_of_each_bin():
    outcomes = [Outcome(0.9, True)] * 6 + [Outcome(0.9, False)] * 2 + [Outcome(0.1, True)] * 2
    assert calibration_error(outcomes) == pytest.approx(0.8 * 0.15 + 0.2 * 0.9)


def test_the_threshold_leaves_out_the_readings_that_spoil_the_accuracy():
    outcomes = [Outcome(0.9991, True)] * 500 + [Outcome(0.8, True), Outcome(0.8, False)] * 20
    assert Kept.of(outcomes, threshold_for(outcomes, 0.99)).coverage == 500 / 540
    assert threshold_for(outcomes, 0.9) == 0.8
    assert threshold_for([Outcome(0.99, False)] * 9, 0.99) is None


def test_a_few_faultless_images_give_a_threshold_and_a_caution():
    outcomes = [Outcome(0.9999, True)] * 10
    trust = Trust.of(outcomes, outcomes, 0.99)
    assert trust.chosen.threshold == 0.99
    assert "10 validation images are too few" in trust.advice()
    assert "needs a validation split" in Trust.of(outcomes, [], 0.99).advice()


def test_the_report_states_what_its_threshold_keeps(project):
    metrics = read_json(project, "report/metrics.json")
    lines = (project / "report/readings.jsonl").read_text().splitlines()
    kept = [row for row in map(json.loads, lines) if row["confidence"] >= metrics["threshold"]]
    assert metrics["threshold_coverage"] == len(kept) / len(lines)
    assert metrics["threshold_accuracy"] == np.mean([row["text"] == row["reading"] for row in kept])
    assert read_json(project, "report/evaluation.json")["trust"]["curve"][-1]["coverage"] == 1


@pytest.mark.parametrize("shape", [(16, 60), (32, 128), (200, 700, 3)])
def test_blank_and_noise_images_have_no_confidence(model, shape):
    rng = np.random.default_rng(0)
    empty = [np.full(shape, level, np.uint8) for level in (0, 128, 255)]
    empty += [rng.integers(0, 256, shape, np.uint8) for _ in range(20)]
    empty += [(rng.random(shape) < 0.3).astype(np.uint8) * 255 for _ in range(20)]
    for reader in Reader(model), Reader(model, length=3):
        assert {reading.confidence for reading in reader.read_many(empty)} == {0}


def test_text_under_noise_is_not_taken_for_noise():
    clean = np.asarray(render("007"))[..., None]
    noisy = clean + np.random.default_rng(0).normal(0, 60, clean.shape)
    assert not is_noise(noisy.clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize("multi_view", [False, True])
@pytest.mark.parametrize("text", ["1111", "007", "5"])
def test_each_character_lies_on_its_ink(model, text, multi_view):
    image = render(text, seed=9999)
    reading = Reader(model, multi_view=multi_view).read(image)
    assert "".join(one.text for one in reading.characters) == reading.text == text
    middles = [14 + 20 * index for index in range(len(text))]
    assert [one.position * image.width for one in reading.characters] == pytest.approx(
        middles, abs=14
    )
    assert all(reading.confidence <= one.confidence <= 1 for one in reading.characters)


def test_the_unclear_character_is_the_least_confident(model):
    reader = Reader(model, pattern="1[27]0")
    blends = (Image.blend(render("120"), render("170"), share / 20) for share in range(21))
    unclear = min(reader.read_many(blends), key=lambda reading: reading.confidence)
    left, middle, right = (one.confidence for one in unclear.characters)
    assert middle < min(left, right)


@pytest.mark.slow
def test_a_chart_that_dvc_left_behind_is_replaced(project):
    """An earlier `dvc.yaml` does not list it, so DVC removes only the other files."""
    Path("report").mkdir()
    shutil.copy(project / "report/accuracy-by-coverage.png", "report")
    succeeds("evaluate {} --records {}", project / "model.onnx", project / "records")
    assert Path("report/metrics.json").is_file()
