"""Leaving the plateau, recovering from a stall, stopping early, and failing to learn."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pydantic import TypeAdapter
from support import (
    all_runs,
    mlflow_client,
    read_csv,
    read_json,
    refused,
    render,
    snapshot,
    succeeds,
)

from glyphline.learning import verdict
from glyphline.learning.fit import Hooks, fit
from glyphline.learning.hard_samples import LossLedger
from glyphline.learning.job import Job
from glyphline.learning.plan import Plan
from glyphline.learning.schedule import Schedule
from glyphline.learning.settings import TrainSettings
from glyphline.learning.standing import Standing
from glyphline.learning.trainer import Tally
from glyphline.learning.validation import Validation
from glyphline.learning.verdict import explanation, outcome

RNG = random.Random(0)
SUMS = [f"{RNG.randrange(10)}{RNG.choice('+-x')}{RNG.randrange(10)}=" for _ in range(200)]

pytestmark = pytest.mark.usefixtures("empty_store")


def showing(read, loss=1.0):
    return Validation.of(loss, [(text, read(text)) for text in SUMS])


GUESSING, HALF_BLIND = showing(lambda _: "1+1="), showing(lambda text: "1" + text[1:])
READING = showing(lambda text: text, 0.1)


def test_guessing_the_pattern_is_not_reading_however_many_characters_it_gets():
    assert GUESSING.score.cer < 0.7
    assert not GUESSING.reads
    assert (HALF_BLIND.reads, HALF_BLIND.blind_spot) == (True, True)
    assert (READING.reads, READING.blind_spot) == (True, False)
    slipping = showing(lambda text: text.replace("7", "1").replace("8", "3"))
    assert (slipping.reads, slipping.blind_spot) == (True, False)


def test_knowing_the_length_is_not_reading():
    labels = [f"0000{RNG.randrange(10)}" + "0" * RNG.randrange(6) for _ in range(300)]
    assert not Validation.of(1, [(text, "0" * len(text)) for text in labels]).reads


@pytest.mark.parametrize("count", [1, 30])
def test_right_readings_of_one_label_count_as_reading(count):
    assert Validation.of(0, [("12", "12")] * count).reads


class Scripted:
    """A trainer whose loss and validation are functions of its step."""

    class_count = 15
    tally = Tally(LossLedger(passes=0))

    def __init__(self, loss, validation):
        self.averaged, self.rates = self, []
        self._loss, self._validation = loss, validation

    def step(self, _batch, rate, _trust):
        self.rates.append(rate)
        return self._loss(len(self.rates))

    def validate(self, _):
        return self._validation(len(self.rates))

    def values(self):
        return [np.array(len(self.rates))]

    def restore(self, _tally, values):
        self.rates = [None] * int(values[0])

    def get_weights(self):
        return []

    def set_weights(self, _):
        pass


def stalled(validation=GUESSING):
    return Scripted(lambda _: 6.0, lambda _: validation)


def sound():
    return Scripted(lambda _: 0.1, lambda _: READING)


def fitted(*trainers, patience=0, hooks=None, resumed=None, **settings):
    plan = Plan(4, "small", 2000, 0.012, 1, patience, 20, 32, False, {})
    hooks = hooks or Hooks(lambda *_: None)
    return fit(trainers.__getitem__, None, None, plan, TrainSettings(**settings), hooks, resumed)


@pytest.mark.parametrize("validation", [GUESSING, HALF_BLIND])
def test_a_stall_starts_a_gentler_attempt(validation):
    first, second = stalled(validation), sound()
    result = fitted(first, second)
    assert (result.restarts, len(first.rates), len(second.rates)) == (1, 400, 2000)
    assert max(second.rates) == max(first.rates) / 2
    assert result.network is second


def test_steps_that_the_user_set_cover_all_attempts():
    assert fitted(stalled(), sound(), steps=2000).steps == 2000


def test_a_slow_start_is_no_stall_and_early_stopping_waits_it_out():
    slow = Scripted(lambda step: 30 * 0.998**step, lambda step: READING if step > 900 else GUESSING)
    result = fitted(slow, patience=200)
    assert (result.restarts, result.steps) == (0, 1680)  # 1,200 and then the fall
    assert slow.rates[-1] < max(slow.rates) / 100
    assert slow.rates[1200:] == sorted(slow.rates[1200:], reverse=True)


@pytest.mark.parametrize("stop", [1, 350, 401, 1500, 1700, 2080])
def test_resuming_keeps_the_stall_watch_the_restart_and_the_early_stop(stop):
    def course(resumed=None):
        reports, taken = [], []

        def after_step(take):
            if (now := take()).standing.steps == stop:
                stored = TypeAdapter(Standing).dump_json(now.standing)
                taken.append(now._replace(standing=TypeAdapter(Standing).validate_json(stored)))

        slow = Scripted(lambda step: 30 * 0.998**step, lambda at: READING if at > 900 else GUESSING)
        hooks = Hooks(lambda *report: reports.append(report), after_step=after_step)
        result = fitted(stalled(), slow, patience=200, hooks=hooks, resumed=resumed)
        return replace(result, network=None), reports, taken

    unbroken, reports, (taken,) = course()
    assert (unbroken.restarts, unbroken.steps) == (1, 2080)
    assert course(taken)[:2] == (unbroken, [one for one in reports if one[0] > stop])


def test_the_last_attempt_runs_to_its_end_and_then_gives_causes():
    result = fitted(stalled(), stalled(), stalled(), patience=200)
    assert (result.restarts, outcome(result)) == (2, "unlearnt")
    assert result.steps == 400 + 500 + 2000
    assert "3 attempts" in explanation(result, 800, "samples.png")
    assert "too small or faint" in explanation(result, 800, "samples.png")


@pytest.mark.parametrize("steps", [1, 2, 9, 1000])
def test_every_step_of_a_schedule_has_a_rate(steps):
    rates = [Schedule.of(steps, 0.01, 100).rate(step) for step in range(1, steps + 1)]
    assert 0 < min(rates) <= max(rates) <= 0.01


def sums_far_from_the_edges():
    rng = np.random.default_rng(0)
    Path("images").mkdir()
    for number, text in enumerate(SUMS * 2):
        page = np.pad(render(text, number), ((0, 0), (90, 90)), constant_values=240)
        speckled = (page + rng.normal(0, 60, page.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(speckled).save(f"images/{text}_{number}.png")
    succeeds("convert images --out records -S convert.height=16")


def accuracy_after(steps, settings):
    job = Job(Path("records"), settings)
    trainer = job.trainer()
    schedule = Schedule.of(job.plan.steps, job.plan.learning_rate, settings.flat_start)
    batches = iter(job.training())
    for step in range(1, steps + 1):
        trainer.step(batches, schedule.rate(step), schedule.trust(step))
    return trainer.validate(job.validation).score.accuracy


@pytest.mark.slow
def test_real_captchas_leave_the_plateau_on_the_default_schedule(public_data):
    succeeds("convert {} --out records", public_data / "arithmetic.zip")
    assert accuracy_after(200, TrainSettings(seed=1)) > 0.8


@pytest.mark.slow
def test_the_flat_start_finds_patterned_text_far_from_the_edges():
    sums_far_from_the_edges()
    assert accuracy_after(200, TrainSettings(seed=1)) > 0.8


@pytest.mark.slow
def test_a_real_stall_is_noticed_and_recovered_from(project, monkeypatch):
    build = Job.network

    def dead_at_first(job, restarts=0):
        network = build(job, restarts)
        if not restarts:
            network.set_weights([0 * weight for weight in network.get_weights()])
        return network

    monkeypatch.setattr(Job, "network", dead_at_first)
    options = "-S train.flat_start=0 -S train.batch_size=8 -S train.steps=900 -S train.augment=0"
    result = succeeds(f"train {{}} --out keras {options}", project / "records")
    assert "Training has stalled" in result.stderr
    assert read_json("keras/model.json")["val_accuracy"] > 0.8
    assert all_runs(mlflow_client("."))[0].data.metrics["restarts"] == 1
    steps = [int(row["step"]) for row in read_csv("keras/history.csv")]
    assert steps == sorted(set(steps))


@pytest.mark.slow
def test_wrong_labels_fail_with_causes_and_leave_the_earlier_model(project, monkeypatch):
    Path("images").mkdir()
    for number in range(300):
        render(f"{RNG.randrange(1000):03}", number).save(
            f"images/{RNG.randrange(1000):03}_{number}.png"
        )
    succeeds("convert images --out records -S convert.height=16")
    before = snapshot(shutil.copytree(project / "keras", "keras"))
    line = "train records --out keras -S train.steps=300 -S train.batch_size=8"
    message = refused(line)
    assert "did not learn" in message
    assert "labels do not match the images (see records/samples.png)" in message
    assert snapshot("keras") == before
    (only,) = all_runs(mlflow_client("."))
    assert (only.info.status, only.data.tags["outcome"]) == ("FAILED", "unlearnt")
    monkeypatch.setattr(verdict, "_FAIR_STEPS", 1)
    kept = succeeds(f"{line} -S train.must_learn=false -S train.steps=1")
    assert "Warning: The model did not learn" in kept.stderr
    assert snapshot("keras") != before
