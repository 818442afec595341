"""Fine-tuning a locator on the user's photographs, in two fits.

After the first, it searches those photographs itself. What it finds there outside the boxes is
either a second text without a label, which the second fit ignores, or a hard negative, which that
sees more often.
"""

import base64
import io
import logging
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from pydantic import BaseModel

from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.images.boxes import angle_of
from glyphline.images.pyramid import Pyramid
from glyphline.model.base import LOCATOR_FILE, load_weights, save_weights
from glyphline.model.exporting import locator_as_onnx
from glyphline.model_info import LocatorInfo
from glyphline.pipeline.train.checkpoints import Checkpoints
from glyphline.pipeline.train.fit import Batches, Fitted, fit
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.input_pipeline import WorkerShare
from glyphline.pipeline.train.locator import measuring
from glyphline.pipeline.train.locator.logger import LocatorLogger
from glyphline.pipeline.train.locator.model import BATCH_SIZE, LocatorModel
from glyphline.pipeline.train.locator.scenes import Mined, boxed_photographs, window_batches
from glyphline.pipeline.train.locator.windows import Scene, Windows
from glyphline.pipeline.train.plan import Plan
from glyphline.reading.locator import Locator
from glyphline.reading.onnx_model import load_locator
from glyphline.records.manifest import Manifest
from glyphline.render.renderer import Renderer
from glyphline.render.scenes import scene as rendered_scene
from glyphline.tracking.outbox import Outbox

log = logging.getLogger(__name__)

_STEPS, _MAX_STEPS = 700, 4000  # the first for 100 boxes
_FIRST_FIT = 0.35  # of the steps
_RATE, _WEIGHT_DECAY = 0.004, 0.05
_VALIDATIONS, _VALIDATION_BATCHES = 4, 8  # in each fit
_DISTRACTORS = 24  # rendered scenes
_CROPS, _MAX_CROPS_EACH = 1000, 6  # that it cuts for the reader


class FitResult(BaseModel):
    """What one fit hands on. Checkpoints hold it, so no fit runs twice."""

    weights: str  # as `save_weights` writes them, in base64
    mined: dict[str, Mined] = {}  # by photograph
    metrics: list[tuple[dict[str, float], int, int]]  # which may not have reached the store

    @classmethod
    def of(cls, fitted: Fitted) -> "FitResult":
        save_weights(file := io.BytesIO(), fitted.network.get_weights())
        return cls(weights=base64.b64encode(file.getvalue()).decode(), metrics=fitted.state.metrics)

    def model(self) -> LocatorModel:
        return LocatorModel(load_weights(io.BytesIO(base64.b64decode(self.weights))))


class LocatorFit(NamedTuple):
    name: str
    model: LocatorModel
    batches: Batches
    plan: Plan
    result: Callable[[Fitted], FitResult] = FitResult.of
    steps_before: int = 0


class TrainedLocator(NamedTuple):
    network: keras.Model
    info: LocatorInfo


class LocatorTraining:
    """Makes every choice when it is created, and trains in `run`."""

    trained: Locator  # after `run`

    def __init__(
        self,
        train: Sequence[Path],
        val: Sequence[Path],
        earlier: Path | None,
        steps: int | None,
        reader: Plan,
        hardware: Hardware,
    ) -> None:
        """`earlier` is the file of a locator to start from, in place of the built-in one."""
        self._train, self._val, self._all = train, val, [*train, *val]
        self._earlier, self._hardware = earlier, hardware
        self._seed, self._last_fit = reader.seed, reader.last_fit
        boxes = [np.array(t.corners) for each in boxed_photographs(train) for t in each.labelled]
        self._angles = list(map(angle_of, boxes))
        self._info = measuring.info_from(boxed_photographs(train))
        gain = math.sqrt(max(1, len(boxes) / 100)) * (1.5 if self._info.turned else 1)
        self._steps = steps or min(_MAX_STEPS, int(round(_STEPS * gain, -1)))

    @classmethod
    def of(
        cls,
        records: Path,
        manifest: Manifest,
        earlier: Path | None,
        steps: int | None,
        reader: Plan,
        hardware: Hardware,
    ) -> "LocatorTraining | None":
        """None if there is no box to learn from."""
        if not (photographs := manifest.photographs):
            return None
        train, val = (photographs.checked_shards(records, split) for split in ("train", "val"))
        if not any(each.labelled for each in boxed_photographs(train)):
            log.warning("No training photograph has a box, so no locator is trained.")
            return None
        return cls(train, val, earlier, steps, reader, hardware)

    def run_as_chief(
        self, checkpoints: Checkpoints, seconds: float, outbox: Outbox
    ) -> TrainedLocator:
        """`run`, with logging, and with a checkpoint every so many `seconds`."""
        logger, start = (
            LocatorLogger(outbox),
            "the earlier model's" if self._earlier else "the built-in one",
        )
        logger.announce(len(self._angles), self._steps, start, self._info)

        def fitted(job: LocatorFit) -> FitResult:
            name, model, batches, plan, result_of, steps_before = job
            log_metrics = partial(logger.log_metrics, name, steps_before)
            if not steps_before:
                logger.log_windows(next(iter(batches.training(0))))
            if name not in checkpoints.results:
                with checkpoints.saving(seconds) as save_if_due:
                    callbacks = (lambda state, _: log_metrics(state.metrics)), save_if_due
                    done = fit(
                        model, batches, plan, self._hardware, checkpoints.snapshot, callbacks, name
                    )
                checkpoints.end_fit(name, result_of(done).model_dump(mode="json"), plan.steps)
            log_metrics((result := FitResult.model_validate(checkpoints.results[name])).metrics)
            return result

        trained = self.run(fitted)
        logger.log_boxes(self.trained, boxed_photographs(self._val))
        return trained

    def run(self, fitted: Callable[[LocatorFit], FitResult]) -> TrainedLocator:
        """`fitted` carries one fit out, or remembers its result."""
        windows, job = self._first_fit()
        first, first_steps = fitted(job._replace(result=self._with_mined)), job.plan.steps
        plan = replace(job.plan, steps=max(1, self._steps - first_steps), last_fit=self._last_fit)
        batches = self._batches(windows, first.mined, 2 * self._seed + 1)
        second = LocatorFit("locator 2", first.model(), batches, plan, steps_before=first_steps)
        self.trained = self._calibrated(network := fitted(second).model().network())
        return TrainedLocator(network, self.trained.info)

    def run_briefly(self) -> Locator:
        """The first fit alone, outside any run."""
        _, (_, model, batches, plan, *_) = self._first_fit()
        return self._calibrated(fit(model, batches, plan, self._hardware, title="locator").network)

    def located_crops(self, height: int) -> Iterator[tuple[str, list[Image.Image]]]:
        """After `run`: by key, the labelled texts as the locator cuts them for such a reader."""
        copies = min(max(1, round(_CROPS / len(self._angles))), _MAX_CROPS_EACH)
        return measuring.located_crops(self.trained, self._all, copies, height, self._seed)

    def _first_fit(self) -> tuple[Windows, LocatorFit]:
        rng, renderer = random.Random(self._seed), Renderer()
        rendered = (rendered_scene(renderer, rng) for _ in range(_DISTRACTORS))
        distractors = [Scene(Pyramid(image), boxes) for image, boxes in rendered]
        windows = Windows(self._angles, self._info.search_size, distractors)
        earlier = self._earlier and keras.saving.load_model(self._earlier)
        model = LocatorModel(earlier.get_weights() if earlier else load_weights(LOCATOR_FILE))
        plan = Plan(
            steps=math.ceil(self._steps * _FIRST_FIT),
            batch_size=BATCH_SIZE * self._hardware.replicas,
            learning_rate=_RATE,
            weight_decay=_WEIGHT_DECAY,
            seed=self._seed,
            validations=_VALIDATIONS,
        )
        return windows, LocatorFit(
            "locator 1", model, self._batches(windows, {}, 2 * self._seed), plan
        )

    def _batches(self, windows: Windows, mined: Mapping[str, Mined], seed: int) -> Batches:
        def training(shards: Sequence[Path], steps_done: int) -> tf.data.Dataset:
            share = WorkerShare.of(self._hardware, steps_done)
            return window_batches(shards, windows, mined, seed, share)

        validation = None
        # Boxes that nobody drew would only tell how well it agrees with another model.
        origins = {text.origin for each in boxed_photographs(self._val) for text in each.labelled}
        if origins and "model" not in origins:
            validation = window_batches(self._val, windows, mined, seed, WorkerShare())
            validation = validation.take(_VALIDATION_BATCHES).cache()
        return Batches(partial(training, self._train), validation, partial(training, self._all))

    def _calibrated(self, network: keras.Model) -> Locator:
        graph = locator_as_onnx(network).SerializeToString()
        return load_locator(graph, measuring.calibrated(load_locator(graph, self._info), self._all))

    def _with_mined(self, fitted: Fitted) -> FitResult:
        mined = measuring.mine(self._calibrated(fitted.network), self._all)
        return FitResult.of(fitted).model_copy(update={"mined": mined})
