"""Fitting a model once for each fold of the labels, and refitting their average on all of them.

Each fold's model reads the labels that it never saw. Folds that share a pretrained start stay close
to each other, so the mean of their weights is itself a good model, and their steps are not lost.
"""

import base64
import io
import math
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.cluster.hierarchy import DisjointSet

from glyphline.model.base import load_weights, save_weights
from glyphline.pipeline.train.checkpoints import Checkpoint, Checkpoints
from glyphline.pipeline.train.fit import Batches, Callback, Fitted, TrainState, fit
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.plan import Plan
from glyphline.pipeline.train.trainer import Model, Trainer
from glyphline.records.provenance import Provenance

Weights = list[NDArray[np.float32]]

_HELD_OUT = 0.7  # of the steps, before refitting on all labels
_REFIT_RATE = 0.6  # of the folds' learning rate


def divided(
    rows: Iterable[Provenance], keys: Sequence[str], val: Set[str], count: int
) -> list[set[str]]:
    """`keys` in up to `count` even folds, of which the first has the validation split.

    A group or a set of copies stays in one. No seed has a say, so two trainings on the same labels
    hold the same ones out together.
    """
    related = DisjointSet(keys)
    first_with = dict[str, str]()
    for row in (row for row in rows if row.key in related):
        for link in filter(None, (row.group, *row.marks)):
            related.merge(first_with.setdefault(link, row.key), row.key)
    folds = [set(val), *(set[str]() for _ in range(count - 1))]
    sets = [related.subset(key) for key in dict.fromkeys(related[key] for key in keys)]
    for members in sorted(sets, key=lambda each: (val.isdisjoint(each), -len(each))):
        (min(folds, key=len) if val.isdisjoint(members) else folds[0]).update(members)
    # If all belong together, nothing would be left to train on.
    return list(filter(None, folds)) if folds[1:] and folds[1] else [set(val)]


class Job(NamedTuple):
    """The arguments of one `fit`."""

    name: str
    model: Model
    batches: Batches
    plan: Plan
    weights: Sequence[NDArray[np.float32]] = ()
    callbacks: Sequence[Callback] = ()


class Ended(BaseModel):
    """What a fit hands on."""

    packed: str  # as `save_weights` writes them, in base64
    state: TrainState

    @classmethod
    def of(cls, fitted: Fitted) -> "Ended":
        save_weights(file := io.BytesIO(), fitted.network.get_weights())
        return cls(packed=base64.b64encode(file.getvalue()).decode(), state=fitted.state)

    @property
    def weights(self) -> Weights:
        return load_weights(io.BytesIO(base64.b64decode(self.packed)))


def averaged(folds: Iterable[Ended]) -> Weights:
    return [np.mean(each, 0) for each in zip(*(fold.weights for fold in folds), strict=True)]


class Fits:
    """Runs the fits of one training in turn. With checkpoints, none that has ended runs again."""

    def __init__(
        self,
        hardware: Hardware,
        last: Checkpoint | None = None,
        checkpoints: Checkpoints | None = None,
        seconds: float = 0,
    ) -> None:
        """It goes on from `last`. Only the chief has `checkpoints`, which it saves so often."""
        self._hardware, self._checkpoints, self._seconds = hardware, checkpoints, seconds
        self.results: dict[str, Any] = last.results if last else {}
        self._snapshot = last.snapshot() if last else None
        self._used: tuple[Model, Trainer] | None = None

    def run(self, job: Job) -> Fitted:
        name, model, batches, plan, weights, callbacks = job
        snapshot, self._snapshot = self._snapshot, None
        trainer = self._used[1] if self._used and self._used[0] is model else None

        def run(*more: Callback) -> Fitted:
            each = [*callbacks, *more]
            return fit(model, batches, plan, self._hardware, snapshot, each, name, weights, trainer)

        if self._checkpoints:
            with self._checkpoints.saving(self._seconds) as save_if_due:
                fitted = run(save_if_due)
        else:
            fitted = run()
        self._used = model, fitted.trainer
        return fitted

    def once(self, job: Job) -> Ended:
        if job.name not in self.results:
            ended = Ended.of(self.run(job))
            self.keep(job.name, ended.model_dump(mode="json"), ended.state.steps)
        return Ended.model_validate(self.results[job.name])

    def keep(self, name: str, result: Any, steps: int = 0) -> None:
        """`result` is in JSON's types."""
        self.results[name] = result
        if self._checkpoints:
            self._checkpoints.end_fit(self.results, steps)


def fit_folds_and_refit(
    fits: Fits,
    job: Job,
    folds: Sequence[Set[str]],
    without: Callable[[Set[str]], Batches],
    report: Callable[[TrainState], None],
) -> tuple[Fitted, list[Ended]]:
    """`job` has the plan for all steps, and the validation batches. `without` leaves keys out.

    The first fold holds the validation split out, so its state, with the refit's steps after its
    own, stands for the whole training. `report` is given that as it grows.
    """
    steps, ended = math.ceil(job.plan.steps * _HELD_OUT), list[Ended]()
    for at, fold in enumerate(folds):
        name = f"{job.name}, fold {at + 1} of {len(folds)}" if folds[1:] else job.name
        own = Job(name, job.model, without(fold), replace(job.plan, steps=steps))
        if not at:
            batches = job.batches._replace(training=own.batches.training)
            own = own._replace(batches=batches, callbacks=[lambda state, _: report(state)])
        ended.append(fits.once(own))
    report(first := ended[0].state)

    def whole(refit: TrainState) -> TrainState:
        later = [(values, first.steps + step, time) for values, step, time in refit.metrics]
        totals = {"steps": first.steps + refit.steps, "skipped": first.skipped + refit.skipped}
        return first.model_copy(update=totals | {"metrics": first.metrics + later})

    rate = _REFIT_RATE * first.attempt.schedule.peak_rate  # which a restart has lowered
    plan = replace(job.plan, steps=job.plan.steps - steps, learning_rate=rate, flat_start=0)
    callbacks: list[Callback] = [lambda state, _: report(whole(state))]
    refit = Job("refitting", job.model, without(set()), plan, averaged(ended), callbacks)
    fitted = fits.run(refit)
    return fitted._replace(state=whole(fitted.state)), ended
