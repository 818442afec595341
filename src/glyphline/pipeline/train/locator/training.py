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
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel

from glyphline.core.progress import tracked
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.core.threads import on_all_cores, thread_count
from glyphline.images.boxes import (
    Corners,
    Points,
    angle_of,
    as_corners,
    axes,
    overlap,
    sides,
    size_of,
)
from glyphline.images.decoding import BadImageError, Pixels
from glyphline.images.pyramid import Pyramid
from glyphline.images.samples import Split
from glyphline.model.base import LOCATOR_FILE, load_weights, save_weights
from glyphline.model.exporting import locator_as_onnx
from glyphline.model_info import LocatorInfo
from glyphline.pipeline.train.fit import Batches, Fitted
from glyphline.pipeline.train.hardware import Hardware
from glyphline.pipeline.train.input_pipeline import WorkerShare, as_written, untuned
from glyphline.pipeline.train.locator.model import (
    WINDOWS_PER_SCENE,
    LocatorModel,
    WindowBatch,
    drawn_windows,
)
from glyphline.pipeline.train.locator.windows import TURNED, Scene, Windows, moved
from glyphline.pipeline.train.plan import Plan, ReaderPlan
from glyphline.reading.locator import MAX_TRIM, Detection, Locator
from glyphline.reading.onnx_model import load_locator
from glyphline.records.manifest import Manifest
from glyphline.records.photographs import TEXTS, Photograph, PlacedText, read_photographs
from glyphline.render.renderer import Renderer
from glyphline.render.scenes import scene as rendered_scene

log = logging.getLogger(__name__)

_SCENES_PER_BATCH = 4  # for each device
_STEPS, _MAX_STEPS = 700, 4000  # the first for 100 photographs
_FIRST_FIT = 0.35  # of the steps
_RATE = 0.004
_VALIDATIONS, _VALIDATION_BATCHES = 4, 8  # in each fit
_DISTRACTORS = 24  # rendered scenes
_MAX_SEARCHED, _MAX_SHUFFLED = 1000, 128  # photographs

_SMALL_TEXT, _USUAL_TEXT = 19, 34  # their sizes in a search, in pixels
_CHEAP_SEARCH = 320  # a side, up to which the usual text gets that size
_ASPECT_MARGIN = 1.15
_SCALES, _PROPOSALS = 3, 5  # of the search between the fits
_MAX_END_MARGIN = 0.3
_SCORE_MARGIN = 2.5  # in log-odds, by which a new text may score below the weaker labelled ones


class Found(BaseModel):
    """In one photograph, outside its boxes."""

    texts: list[Corners]
    hard: list[Corners]


class FitResult(BaseModel):
    """What one fit hands on. Checkpoints hold it, so no fit runs twice."""

    weights: str  # as `save_weights` writes them, in base64
    found: dict[str, Found] = {}  # by photograph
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

    def __init__(
        self,
        shards: Mapping[Split, Sequence[Path]],
        earlier: Path | None,
        steps: int | None,
        reader: ReaderPlan,
        hardware: Hardware,
    ) -> None:
        """`earlier` is the file of a locator to start from, in place of the built-in one."""
        self._shards, self._earlier, self._hardware = shards, earlier, hardware
        self.start_name = "the earlier model's" if earlier else "the built-in one"
        self._seed, self._last_fit = reader.seed, reader.last_fit
        scenes = read_photographs(shards["train"])
        measured = [
            (np.array(t.corners), max(p.size)) for p in scenes if _is_boxed(p) for t in p.labelled
        ]
        self.boxes, self._angles = len(measured), [angle_of(box) for box, _ in measured]
        self.info = _info(measured)
        gain = math.sqrt(max(1, self.boxes / 100)) * (1.5 if self.info.turned else 1)
        self.steps = steps or min(_MAX_STEPS, int(round(_STEPS * gain, -1)))

    @classmethod
    def shards_of(cls, records: Path, manifest: Manifest) -> dict[Split, list[Path]] | None:
        """None if there is no box to learn from."""
        if not (photographs := manifest.photographs):
            return None
        splits: list[Split] = ["train", "val"]
        shards = {split: photographs.checked_shards(records, split) for split in splits}
        return shards if any(map(_is_boxed, read_photographs(shards["train"]))) else None

    def run(self, fitted: Callable[[LocatorFit], FitResult]) -> tuple[TrainedLocator, Locator]:
        """`fitted` carries one fit out, or remembers its result."""
        first_steps = math.ceil(self.steps * _FIRST_FIT)
        plan = Plan(
            steps=first_steps,
            batch_size=_SCENES_PER_BATCH * WINDOWS_PER_SCENE * self._hardware.replicas,
            learning_rate=_RATE,
            weight_decay=0.05,
            seed=self._seed,
            validations=_VALIDATIONS,
        )
        earlier = self._earlier and keras.saving.load_model(self._earlier)
        model = LocatorModel(earlier.get_weights() if earlier else load_weights(LOCATOR_FILE))
        first = fitted(LocatorFit("locator 1", model, self._batches({}, 0), plan, self._searched))
        plan = replace(plan, steps=max(1, self.steps - first_steps), last_fit=self._last_fit)
        batches = self._batches(first.found, 1)
        second = LocatorFit("locator 2", first.model(), batches, plan, steps_before=first_steps)
        network = fitted(second).model().network()
        graph = locator_as_onnx(network).SerializeToString()
        info = self._calibrated(load_locator(graph, self.info))
        return TrainedLocator(network, info), load_locator(graph, info)

    def scenes(self, split: Split) -> Iterator[tuple[str, Scene]]:
        for each in filter(_is_boxed, read_photographs(self._shards[split])):
            yield each.key, _scene(each.image, each.texts, None)

    def located_crops(
        self, locator: Locator, copies: int, height: int
    ) -> Iterator[tuple[str, list[Image.Image]]]:
        """Each labelled text by its key, cut as the locator places it after a rough proposal."""

        def cuts(image: Pyramid, box: Points, rng: random.Random) -> Iterator[Image.Image]:
            for _ in range(copies):
                found = locator.refined_once(image, moved(box, 0.6, rng))
                if found.score > 0 and math.cos(angle_of(found.corners) - angle_of(box)) > 0:
                    # It does a little worse on new photographs than on these.
                    found = found._replace(
                        corners=moved(found.corners, 0.12, rng),
                        margin=max(0, locator.info.end_margin - rng.uniform(0, MAX_TRIM)),
                    )
                    with suppress(BadImageError):  # mostly beyond the edge
                        yield found.cut_from(image, height)

        def crops(photograph: Photograph) -> list[tuple[str, list[Image.Image]]]:
            image, rng = Pyramid(photograph.image), random.Random(f"{self._seed} {photograph.key}")
            boxed = ((text.key, text.box) for text in photograph.labelled)
            return [(key, list(cuts(image, box, rng))) for key, box in boxed if box is not None]

        photographs = read_photographs([*self._shards["train"], *self._shards["val"]])
        for each in on_all_cores(crops, photographs):
            yield from each

    @cached_property
    def _windows(self) -> Windows:
        rng, renderer = random.Random(self._seed), Renderer()
        rendered = (rendered_scene(renderer, rng) for _ in range(_DISTRACTORS))
        distractors = [Scene(Pyramid(image), boxes) for image, boxes in rendered]
        return Windows(self._angles, self.info.search_size, distractors)

    def _batches(self, found: Mapping[str, Found], stream: int) -> Batches:
        train, val = self._shards["train"], self._shards["val"]
        windows = self._windows

        def drawn(step: np.int64, *columns: Iterable[bytes]) -> tuple[Pixels, NDArray[np.float32]]:
            scenes = [
                _scene(image, TEXTS.validate_json(texts), found.get(key.decode()))
                for key, image, texts in zip(*columns, strict=True)
            ]
            return drawn_windows(windows, scenes, random.Random(f"{self._seed} {stream} {step}"))

        def batch(step: tf.Tensor, records: tf.Tensor) -> WindowBatch:
            names = "key", "image", "texts"
            fields = tf.io.parse_example(
                records, dict.fromkeys(names, tf.io.FixedLenFeature([], tf.string))
            )
            columns = [step, *map(fields.get, names)]
            return WindowBatch.of(*tf.numpy_function(drawn, columns, [tf.uint8, tf.float32]))

        def batches(shards: Sequence[Path], share: WorkerShare) -> tf.data.Dataset:
            tf.random.set_seed(self._seed)  # tf.data mixes this into its own seeds
            return (
                tf.data.TFRecordDataset(list(map(str, shards)))
                .filter(as_written(_is_boxed_record))
                .shuffle(_MAX_SHUFFLED, seed=self._seed + stream)
                .repeat()
                .batch(_SCENES_PER_BATCH)
                .enumerate()
                .shard(share.rank.workers, share.rank.worker)
                .skip(share.batches_done)
                .map(as_written(batch), thread_count())  # decoding leaves Python's lock free
                .prefetch(2)
                .with_options(untuned())
            )

        def training(shards: Sequence[Path], steps_done: int) -> tf.data.Dataset:
            return batches(shards, WorkerShare.of(self._hardware, steps_done))

        validation = None
        if any(self.scenes("val")):
            validation = batches(val, WorkerShare()).take(_VALIDATION_BATCHES).cache()
        return Batches(partial(training, train), validation, partial(training, [*train, *val]))

    def _searched(self, fitted: Fitted) -> FitResult:
        locator = load_locator(locator_as_onnx(fitted.network).SerializeToString(), self.info)
        offset = self._calibrated(locator).score_offset

        def search(item: tuple[str, Scene]) -> tuple[str, Found]:
            key, (image, boxes, ignored, _) = item
            found = Found(texts=[], hard=[])
            for sizes in islice(locator.search_sizes(image), _SCALES):
                for proposal in locator.proposals(image, sizes, _PROPOSALS + len(boxes)):
                    refined = locator.refined(image, proposal)
                    places = proposal.corners, refined.corners
                    if any(overlap(place, box) for place in places for box in (*boxes, *ignored)):
                        continue
                    if refined.score >= offset:
                        found.texts.append(as_corners(refined.corners))
                    else:  # the more often, the more it looks like a text
                        found.hard += [as_corners(proposal.corners)] * (1 + 2 * (refined.score > 0))
            return key, found

        found = dict(tracked(on_all_cores(search, self._some_scenes()), "searching", None))
        if unlabelled := [key for key, each in found.items() if each.texts]:
            log.info(
                "%d photograph(s), such as %s, seem to show another such text without a label. "
                "It is not taught as background.",
                *(len(unlabelled), unlabelled[0]),
            )
        return FitResult.of(fitted).model_copy(update={"found": found})

    def _calibrated(self, locator: Locator) -> LocatorInfo:
        """With what follows from how it refines the labelled boxes.

        Having seen few other texts, it scores those high too, but the labelled ones higher.
        """

        def measured(item: tuple[str, Scene]) -> list[tuple[float, float]]:
            image, boxes, *_ = item[1]
            refined = [(locator.refined(image, Detection(box, 0)), box) for box in boxes]
            return [(max(0, each.score), _shortfall(each.corners, box)) for each, box in refined]

        each = chain.from_iterable(on_all_cores(measured, self._some_scenes()))
        scores, shortfalls = zip(*each, strict=True)
        offset = max(0, np.quantile(scores, 0.1) - _SCORE_MARGIN)
        margin = np.clip(1.1 * np.quantile(shortfalls, 0.95), 0, _MAX_END_MARGIN)
        facts = {"score_offset": offset, "end_margin": margin}
        return self.info.model_copy(update={key: round(float(facts[key]), 2) for key in facts})

    def _some_scenes(self) -> Iterator[tuple[str, Scene]]:
        return islice(chain.from_iterable(map(self.scenes, self._shards)), _MAX_SEARCHED)


def _scene(image: bytes, texts: Sequence[PlacedText], found: Found | None) -> Scene:
    boxes: dict[bool, list[Points]] = {True: [], False: []}
    for text in texts:
        if (box := text.box) is not None:
            boxes[text.text is not None].append(box)
    unlabelled, hard = (
        ([np.array(box) for box in each] for each in (found.texts, found.hard))
        if found
        else ([], [])
    )
    return Scene(Pyramid(image), boxes[True], boxes[False] + unlabelled, hard)


def _shortfall(found: Points, wanted: Points) -> float:
    """By how many of its heights a box ends too soon, at its worse end."""
    (centre, along, _), (width, height) = axes(found), sides(found)
    reach = np.abs((wanted - centre) @ along / width)
    return float(max(reach[[0, 3]].mean(), reach[[1, 2]].mean()) - width / 2) / height


def _is_boxed(photograph: Photograph) -> bool:
    """In a photograph with a text that has no box, nothing is known to be background."""
    return all(text.corners for text in photograph.texts)


def _is_boxed_record(record: tf.Tensor) -> tf.Tensor:
    texts = tf.io.parse_single_example(record, {"texts": tf.io.FixedLenFeature([], tf.string)})
    return ~tf.strings.regex_full_match(texts["texts"], '(?s).*"corners":null.*')


def _info(measured: Sequence[tuple[Points, int]]) -> LocatorInfo:
    """From each box, with its photograph's longest side."""
    small, usual = np.quantile([size_of(box) / side for box, side in measured], [0.05, 0.5])
    search_size = max(_SMALL_TEXT / small, min(_CHEAP_SEARCH, _USUAL_TEXT / usual))
    aspects = [np.divide(*sides(box)) for box, _ in measured]
    narrow, wide = np.quantile(aspects, [0.01, 0.99])
    margin = _ASPECT_MARGIN * (wide / narrow) ** 0.15  # the more they vary, the more new ones will
    return LocatorInfo(
        search_size=round(min(max(search_size, 64), 4096)),
        crop_aspects=(round(narrow / margin, 2), round(wide * margin, 2)),
        turned=any(abs(angle_of(box)) > TURNED for box, _ in measured),
    )
