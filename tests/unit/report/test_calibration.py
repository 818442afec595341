import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from glyphline.pipeline.export.calibrate import fit_curve
from glyphline.reading.confidence import from_log_odds, log_odds
from glyphline.report.calibration import (
    CalibrationReport,
    OperatingPoint,
    Outcome,
    calibration_error,
    threshold_for,
)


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
    trust = CalibrationReport.of(calibrated(curve, test), calibrated(curve, val), 0.99)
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


def test_the_threshold_leaves_out_the_readings_that_lower_the_accuracy():
    outcomes = [Outcome(0.9991, True)] * 500 + [Outcome(0.8, True), Outcome(0.8, False)] * 20
    strict = threshold_for(outcomes, 0.99)
    assert OperatingPoint.of(outcomes, strict.confidence).coverage == strict.coverage == 500 / 540
    assert threshold_for(outcomes, 0.9).confidence == 0.8
    assert not threshold_for([Outcome(0.99, False)] * 9, 0.99).reached


def test_where_the_wanted_accuracy_is_out_of_reach_the_best_is_given():
    outcomes = [Outcome(0.9, at % 10 > 0) for at in range(50)] + [Outcome(0.6, False)] * 50
    found = threshold_for(outcomes, 0.95)
    assert (found.reached, found.confidence, found.coverage) == (False, 0.9, 0.5)
    assert "No threshold reaches 95% accuracy. At best, 50% " in str(found)
    assert "about 90.0%" in str(found)
    hopeless = threshold_for([Outcome(0.2, False)] * 50, 0.95)
    assert (hopeless.coverage, hopeless.accuracy) == (0, None)


def test_readings_that_are_doubtful_anyway_are_not_counted_as_kept():
    outcomes = [Outcome(0.99, True)] * 60 + [Outcome(0.99, False, doubtful=True)] * 40
    found = threshold_for(outcomes, 0.95)
    assert (found.reached, found.coverage) == (True, 0.6)


def test_a_threshold_from_ninety_labels_holds_on_average():
    test, accuracies = overconfident(5000, 1000), []
    for seed in range(40):
        curve = fit_curve(val := overconfident(90, seed))
        threshold = threshold_for(calibrated(curve, val), 0.95).confidence
        accuracies.append(OperatingPoint.of(calibrated(curve, test), threshold).accuracy)
    assert np.mean(accuracies) >= 0.945


def test_a_few_faultless_images_give_a_threshold_and_a_caution():
    outcomes = [Outcome(0.9999, True)] * 10
    trust = CalibrationReport.of(outcomes, outcomes, 0.99)
    assert trust.chosen.threshold == 0.99
    assert "10 held-out labels are too few" in trust.advice()
    assert "needs a validation split" in CalibrationReport.of(outcomes, [], 0.99).advice()
