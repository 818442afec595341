"""The training loop: stalls, restarts, early stopping, resuming, and a model that reads no text."""

import random
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pytest

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.pipeline.train import fit as loop
from glyphline.pipeline.train.ctc_model import validation_of
from glyphline.pipeline.train.diagnostics import fault, outcome
from glyphline.pipeline.train.fit import Batches, Snapshot, TrainState, fit
from glyphline.pipeline.train.plan import Plan
from glyphline.pipeline.train.trainer import Model, Validation
from glyphline.pipeline.train.tuning import Tuned

RNG = random.Random(0)
SUMS = [f"{RNG.randrange(10)}{RNG.choice('+-x')}{RNG.randrange(10)}=" for _ in range(200)]


def showing(read, loss=1.0):
    return validation_of(loss, [(text, read(text)) for text in SUMS])


GUESSING, HALF_BLIND = showing(lambda _: "1+1="), showing(lambda text: "1" + text[1:])


READING = showing(lambda text: text, 0.1)


def test_guessing_the_pattern_is_not_reading_however_many_characters_it_gets():
    assert GUESSING.error_rate < 0.7
    assert not GUESSING.above_chance
    assert (HALF_BLIND.above_chance, HALF_BLIND.blind_spot) == (True, True)
    assert (READING.above_chance, READING.blind_spot) == (True, False)
    slipping = showing(lambda text: text.replace("7", "1").replace("8", "3"))
    assert (slipping.above_chance, slipping.blind_spot) == (True, False)


def test_knowing_the_length_is_not_reading():
    labels = [f"0000{RNG.randrange(10)}" + "0" * RNG.randrange(6) for _ in range(300)]
    assert not validation_of(1, [(text, "0" * len(text)) for text in labels]).above_chance


@pytest.mark.parametrize("count", [1, 30])
def test_right_readings_of_one_label_count_as_reading(count):
    assert validation_of(0, [("12", "12")] * count).above_chance


class Scripted:
    """A trainer whose loss and validation are functions of its step."""

    skipped = False

    def __init__(self, loss, validation):
        self.ema_model, self.rates = self, []
        self._loss, self._validation = loss, validation

    def step(self, _batches, rates):
        self.rates.append(rates.learning)
        return self._loss(len(self.rates))

    def validate(self, _):
        return self._validation(len(self.rates))

    def restore(self, _):
        pass

    def get_weights(self):
        return []

    def set_weights(self, _):
        pass


def judged(state):
    return Tuned(None, state, {}, [])


def stalled(validation=GUESSING):
    return Scripted(lambda _: 6.0, lambda _: validation)


def sound():
    return Scripted(lambda _: 0.1, lambda _: READING)


def fitted(*trainers, callbacks=(), resumed=None, **given):
    """The last state, and the network that is kept."""
    usual = {"steps": 2000, "flat_start": 100, "validations": 20, "restarts": 2}
    plan = Plan(batch_size=32, learning_rate=0.012, **usual | given)
    waiting = iter(trainers[resumed.restarts if resumed else 0 :])
    if resumed:
        trainers[resumed.restarts].rates += [None] * resumed.attempt.step
    model, batches = SimpleNamespace(stall_window=150), Batches(lambda _: [], [], samples=800)
    with patch.object(loop, "Trainer", lambda *_: next(waiting)), patch.object(loop, "now_ms", int):
        network, state, _ = fit(
            model, batches, plan, None, resumed and Snapshot(resumed, []), callbacks
        )
    return state, network


@pytest.mark.parametrize("validation", [GUESSING, HALF_BLIND])
def test_a_stall_starts_a_gentler_attempt(validation):
    first, second = stalled(validation), sound()
    result, network = fitted(first, second)
    assert (result.restarts, len(first.rates), len(second.rates)) == (1, 400, 2000)
    assert max(second.rates) == max(first.rates) / 2
    assert network is second


def test_steps_that_the_user_set_cover_all_attempts():
    assert fitted(stalled(), sound(), fixed_steps=True)[0].steps == 2000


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
    assert (result.restarts, outcome(judged(result))) == (2, "unlearnt")
    assert result.steps == 400 + 500 + 2000
    assert "3 attempts" in fault(judged(result), 800, "samples.png")
    assert "too small or faint" in fault(judged(result), 800, "samples.png")


def test_a_handful_of_validation_images_cannot_condemn_a_model():
    handful = validation_of(5, [(text, "1+1=") for text in SUMS[:7]])
    assert outcome(judged(fitted(stalled(handful), restarts=0)[0])) == "poor"
    assert outcome(judged(fitted(stalled(), restarts=0)[0])) == "unlearnt"


@pytest.mark.parametrize(("count", "words"), [(7, "7 are too few to tell"), (70, "it is poor")])
def test_a_model_is_called_poor_only_on_enough_images(count, words):
    pairs = [(text, text if at % 7 < 2 else text[1:]) for at, text in enumerate(SUMS[:count])]
    state, _ = fitted(stalled(validation_of(5, pairs)), restarts=0)
    assert words in fault(judged(state), 80, "samples.png")


class Dots(NamedTuple):
    images: tf.Tensor  # [batch, 8, 8, 1], with one bright pixel
    targets: tuple  # the pixel's place among the 64, and its brightness
    keys: tf.Tensor


class DotFinder(Model):
    """Like a locator: two outputs, two losses, and nothing of CTC."""

    def network(self):
        images = keras.Input((8, 8, 1))
        features = keras.layers.Conv2D(8, 3, padding="same", activation="relu")(images)
        heat_map = keras.layers.Flatten()(keras.layers.Conv2D(1, 1)(features))
        brightness = keras.layers.Dense(1)(keras.layers.GlobalMaxPooling2D()(features))
        return keras.Model(images, (heat_map, brightness))

    def batch_spec(self, network):
        targets = tf.TensorSpec([None], tf.int64), tf.TensorSpec([None])
        return Dots(tf.TensorSpec([None, 8, 8, 1]), targets, tf.TensorSpec([None], tf.string))

    def losses(self, outputs, targets):
        placing = tf.nn.sparse_softmax_cross_entropy_with_logits(targets[0], outputs[0])
        return placing + tf.square(outputs[1][:, 0] - targets[1])

    def sample_results(self, batch, outputs, losses):
        found = np.argmax(outputs[0], 1) == batch.targets[0]
        misses = np.abs(outputs[1][:, 0] - batch.targets[1])
        return np.stack([losses, found, misses], 1).tolist()

    def validation(self, results):
        loss, found, miss = np.mean(results, 0).tolist()
        return Validation(loss, found, miss, len(results), {"brightness_error": miss})


def test_another_network_and_loss_go_through_the_same_loop():
    rng = np.random.default_rng(0)
    places, brightness = rng.integers(0, 64, 256), rng.uniform(1, 3, 256).astype(np.float32)
    images = (np.eye(64, dtype=np.float32)[places] * brightness[:, None]).reshape(-1, 8, 8, 1)
    dots = tf.data.Dataset.from_tensor_slices(Dots(images, (places, brightness), [""] * 256))
    batches = Batches(lambda _: dots.skip(64).repeat().batch(16), dots.take(64).batch(32))
    plan = Plan(steps=200, batch_size=16, learning_rate=0.03, validations=4)
    network, state, _ = fit(DotFinder(), batches, plan)
    assert [step for step, _ in state.validations] == [50, 100, 150, 200]
    assert state.metrics[-1][0]["val_brightness_error"] < 0.2
    assert state.kept.validation.loss < state.validations[0][1].loss
    assert np.argmax(network(images[:64])[0], 1).tolist() == places[:64].tolist()
