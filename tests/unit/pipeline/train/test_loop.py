"""The training loop on scripted losses: stalls, restarts, early stopping and resuming."""

import random
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from glyphline.pipeline.train import train
from glyphline.pipeline.train.diagnostics import explanation, outcome
from glyphline.pipeline.train.plan import Plan
from glyphline.pipeline.train.schedule import Schedule
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.train_state import TrainState
from glyphline.pipeline.train.validation import Validation

RNG = random.Random(0)
SUMS = [f"{RNG.randrange(10)}{RNG.choice('+-x')}{RNG.randrange(10)}=" for _ in range(200)]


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

    def __init__(self, loss, validation):
        self.ema_model, self.rates = self, []
        self._loss, self._validation = loss, validation

    def step(self, _batches, rates):
        self.rates.append(rates.learning)
        return self._loss(len(self.rates))

    def validate(self, _):
        return self._validation(len(self.rates))

    def get_weights(self):
        return []

    def set_weights(self, _):
        pass


def stalled(validation=GUESSING):
    return Scripted(lambda _: 6.0, lambda _: validation)


def sound():
    return Scripted(lambda _: 0.1, lambda _: READING)


def fitted(*trainers, patience=0, callbacks=(), resumed=None, **settings):
    """The last state, and the network that is kept."""
    setup = SimpleNamespace(
        plan=Plan(4, "small", 2000, 0.012, 1, patience, 20, 32, False, {}),
        settings=TrainSettings(**settings),
        manifest=SimpleNamespace(counts={"train": 800}),
        alphabet=SimpleNamespace(class_count=15),
        validation=None,
        tuning=None,
    )
    with (
        patch.object(train, "build_trainer", lambda _, state: trainers[state.restarts]),
        patch.object(train, "build_batches", lambda *_: []),
        patch.object(train, "now_ms", int),
    ):
        state, trainer = (resumed, trainers[resumed.restarts]) if resumed else train.build(setup)
        trainer.rates += [None] * state.attempt.step
        return state, train.loop(setup, state, trainer, *callbacks)


@pytest.mark.parametrize("validation", [GUESSING, HALF_BLIND])
def test_a_stall_starts_a_gentler_attempt(validation):
    first, second = stalled(validation), sound()
    result, network = fitted(first, second)
    assert (result.restarts, len(first.rates), len(second.rates)) == (1, 400, 2000)
    assert max(second.rates) == max(first.rates) / 2
    assert network is second


def test_steps_that_the_user_set_cover_all_attempts():
    assert fitted(stalled(), sound(), steps=2000)[0].steps == 2000


def test_a_slow_start_is_no_stall_and_early_stopping_waits_it_out():
    slow = Scripted(lambda step: 30 * 0.998**step, lambda step: READING if step > 900 else GUESSING)
    result, _ = fitted(slow, patience=200)
    assert (result.restarts, result.steps) == (0, 1680)  # 1,200 and then the fall
    assert slow.rates[-1] < max(slow.rates) / 100
    assert slow.rates[1200:] == sorted(slow.rates[1200:], reverse=True)


@pytest.mark.parametrize("stop", [1, 350, 400, 401, 1500, 1700, 2080])
def test_resuming_keeps_the_stall_watch_the_restart_and_the_early_stop(stop):
    def course(resumed=None):
        taken = []

        def take(state, _):
            if state.steps == stop:
                taken.append(TrainState.model_validate_json(state.model_dump_json()))

        slow = Scripted(lambda step: 30 * 0.998**step, lambda at: READING if at > 900 else GUESSING)
        state, _ = fitted(stalled(), slow, patience=200, callbacks=[take], resumed=resumed)
        return state, taken

    unbroken, (taken,) = course()
    assert (unbroken.restarts, unbroken.steps, len(unbroken.metrics)) == (1, 2080, 84)
    assert course(taken)[0] == unbroken


def test_the_last_attempt_runs_to_its_end_and_then_gives_causes():
    result, _ = fitted(stalled(), stalled(), stalled(), patience=200)
    assert (result.restarts, outcome(result)) == (2, "unlearnt")
    assert result.steps == 400 + 500 + 2000
    assert "3 attempts" in explanation(result, 800, "samples.png")
    assert "too small or faint" in explanation(result, 800, "samples.png")


@pytest.mark.parametrize("steps", [1, 2, 9, 1000])
def test_every_step_of_a_schedule_has_a_rate(steps):
    rates = [Schedule.of(steps, 0.01, 100).rate(step) for step in range(1, steps + 1)]
    assert 0 < min(rates) <= max(rates) <= 0.01


def test_a_handful_of_validation_images_cannot_condemn_a_model():
    handful = Validation.of(5, [(text, "1+1=") for text in SUMS[:7]])
    assert outcome(fitted(stalled(handful), restarts=0)[0]) == "poor"
    assert outcome(fitted(stalled(), restarts=0)[0]) == "unlearnt"


@pytest.mark.parametrize(("count", "words"), [(7, "7 cannot decide"), (70, "it is poor")])
def test_a_model_is_called_poor_only_on_enough_images(count, words):
    pairs = [(text, text if at % 7 < 2 else text[1:]) for at, text in enumerate(SUMS[:count])]
    state, _ = fitted(stalled(Validation.of(5, pairs)), restarts=0)
    assert words in explanation(state, 80, "samples.png")
