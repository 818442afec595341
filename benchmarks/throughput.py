"""The speed of the input pipeline and of the training step, for `learning.py`."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.pipeline.train.optimiser import Rates
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.trainer import SampleLosses, Trainer
from glyphline.pipeline.train.training import Training, load_and_plan

_ROUNDS, _SECONDS = 3, 2.0
_IDLE = Rates(learning=1e-4, alignment_scale=1, ema=0.01)


def measure(records: Path) -> dict[str, float]:
    """Images a second: medians of a few rounds, in which the contenders take turns."""
    plain, augmented = (
        load_and_plan(records, TrainSettings(augment=level, start_from=Path("scratch")))
        for level in (0, 1)
    )
    size = plain.plan.batch_size
    trainer = Trainer(plain.model, plain.plan, plain.hardware, 0, SampleLosses(0))
    batch = next(iter(plain.batches.training(0)))
    rates: defaultdict[str, list[float]] = defaultdict(list)
    for _ in range(_ROUNDS):
        rates["step"].append(size * _rate(lambda: trainer.step(iter([batch]), _IDLE)))
        for name, batches in (
            ("per_record", _per_record(plain)),
            ("feed", plain.batches.training(0)),
            ("augmented_feed", augmented.batches.training(0)),
        ):
            rates[name].append(size * _batches_a_second(batches))
    medians = {name: statistics.median(values) for name, values in rates.items()}
    per_image = _multiplications(trainer.ema_model, *batch.images.shape[1:3])
    # Two operations for each multiplication, and a backward pass of twice the forward one.
    return medians | {"gflops": 6 * per_image * medians["step"] / 1e9}


def by_precision(records: Path) -> dict[str, float]:
    """Milliseconds of the default training step in the two types, which take turns."""
    training = load_and_plan(records, TrainSettings())
    batches, steps = repeat(next(iter(training.batches.training(0)))), []
    for mixed in False, True:
        plan = replace(training.plan, mixed_precision=mixed, half_dtype="bfloat16")
        trainer = Trainer(training.model, plan, training.hardware, 0, SampleLosses(0))
        steps.append(partial(trainer.step, batches, _IDLE))
    rounds = [[1000 / _rate(step) for step in steps] for _ in range(3 * _ROUNDS)]
    full, half = map(statistics.median, zip(*rounds, strict=True))
    return {"float32": full, "bfloat16": half}


def _per_record(training: Training) -> tf.data.Dataset:
    """The usual way: parse each record, then shuffle, batch and prefetch. It gives the same."""
    manifest = training.start.manifest
    features = {
        "text": tf.io.FixedLenFeature([], tf.string),
        "image": tf.io.FixedLenFeature([], tf.string),
        "width": tf.io.FixedLenFeature([], tf.int64),
    }
    points = tf.constant(sorted(map(ord, manifest.alphabet)))

    def parse(record: tf.Tensor) -> tuple[tf.Tensor, ...]:
        fields = tf.io.parse_single_example(record, features)
        shape = manifest.height, fields["width"], manifest.channels
        image = tf.reshape(tf.io.decode_raw(fields["image"], tf.uint8), shape)
        label = tf.searchsorted(points, tf.strings.unicode_decode(fields["text"], "UTF-8")) + 1
        return image, fields["width"], label, fields["text"]

    return (
        tf.data.TFRecordDataset(list(map(str, training.data.without(set()).shards)))
        .map(parse, num_parallel_calls=tf.data.AUTOTUNE)
        .shuffle(8192)
        .repeat()
        .padded_batch(training.plan.batch_size)
        .prefetch(tf.data.AUTOTUNE)
    )


def _batches_a_second(batches: tf.data.Dataset, chunk: int = 100) -> float:
    """Taken inside a graph, so that Python's own time for each batch counts for neither."""

    @tf.function(autograph=False)  # type: ignore[untyped-decorator]
    def drain(iterator: tf.data.Iterator) -> None:
        def take(done: tf.Tensor) -> list[tf.Tensor]:
            iterator.get_next()
            return [done + 1]

        tf.while_loop(lambda done: done < chunk, take, [0])

    iterator = iter(batches)
    return chunk * _rate(lambda: drain(iterator))


def _rate(call: Callable[[], object]) -> float:
    call()  # tracing, and filling the shuffle buffer
    started, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < _SECONDS:
        call()
        calls += 1
    return calls / elapsed


def _multiplications(network: keras.Model, height: int, width: int) -> int:
    convolutions = [one for one in network.layers if isinstance(one, keras.layers.Conv2D)]
    probe = keras.Model(network.input, [one.output for one in convolutions])
    outputs = probe(tf.zeros([2, height, width, network.input.shape[-1]], tf.uint8))
    return sum(
        int(tf.size(layer.kernel)) * output.shape[1] * output.shape[2]
        for layer, output in zip(convolutions, outputs, strict=True)
    )
