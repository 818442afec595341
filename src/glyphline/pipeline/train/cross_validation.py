"""Reading each labelled image with a model that was not trained on it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.pipeline.train.fit import Batches, fit
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.plan import Plan
from glyphline.pipeline.train.record_set import RecordSet
from glyphline.pipeline.train.trainer import Model, SampleResult

Fold = tuple[RecordSet, RecordSet]  # to train on, and held out


def folds(training: RecordSet, labelled: RecordSet, count: int) -> Iterator[Fold]:
    """Each of `labelled` is held out once, with all of `training` that have its key."""
    keys = [record.key for record in labelled]
    for fold in range(min(count, len(keys))):
        held_out = set(keys[fold::count])
        yield (
            RecordSet.of(record for record in training if record.key not in held_out),
            RecordSet.of(record for record in labelled if record.key in held_out),
        )


def held_out_results(
    model: Model,
    folds: Iterable[Fold],
    batches_of: Callable[[RecordSet, RecordSet], Batches],
    plan: Plan,
    hardware: Hardware,
) -> list[SampleResult]:
    """Fits the model to each fold, and returns what it finds in the held-out samples."""
    results, plan = [], replace(plan, last_fit=False)
    for fold in folds:
        batches = batches_of(*fold)
        # Without the held-out samples, by which `fit` would choose its weights.
        fitted = fit(model, Batches(batches.training), plan, hardware, title="cross-validating")
        results += results_of(model, fitted.network, batches.validation, hardware)
    return results


def results_of(
    model: Model, network: keras.Model, batches: tf.data.Dataset, hardware: Hardware
) -> list[SampleResult]:
    find = model.result_finder(network, hardware.devices[0])
    return [result for batch in batches for result in find(batch)]
