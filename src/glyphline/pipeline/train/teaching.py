"""A trained model labels the unlabelled images, and is measured beside its student."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from glyphline.core.progress import tracked
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.core.scores import Candidate, score
from glyphline.core.starts import FEW_IMAGES
from glyphline.core.threads import on_all_cores
from glyphline.images.samples import Record
from glyphline.model.exporting import Exportable
from glyphline.model_info import ModelInfo
from glyphline.pipeline.train.lesson import ModelLabel
from glyphline.pipeline.train.record_set import LOOKED_AT
from glyphline.pipeline.train.setup import Setup
from glyphline.reading.confidence import contrast, least_contrast
from glyphline.reading.onnx_model import METADATA_KEY, ExportedInfo, OnnxModel
from glyphline.reading.reader import Reader
from glyphline.reading.usual_format import usual_format
from glyphline.reading.views import read_views
from glyphline.records.manifest import Manifest
from glyphline.records.shards import read_records

log = logging.getLogger(__name__)

MAX_LABELLED = 20_000  # unlabelled images that a teacher reads

_SURE = 0.7
_MAX_MEASURED = 500  # test images


@contextmanager
def exported(setup: Setup, network: keras.Model, info: ModelInfo) -> Iterator[Path]:
    """A passing ONNX file, which reads as the one from `export` would."""
    usual, labelled = None, setup.labelled
    if (
        setup.start.kind != "scratch"
        and labelled.count < FEW_IMAGES
        and not info.preprocessing.right_to_left
    ):
        usual = usual_format(record.text for record in labelled)
    frozen = setup.tuning.features.frozen if setup.tuning else None
    with tf.device("/CPU:0"):
        model = Exportable(network, frozen).to_onnx()
    facts = ExportedInfo(**info.model_dump(), usual_format=usual)
    onnx.helper.set_model_props(model, {METADATA_KEY: facts.model_dump_json()})
    with TemporaryDirectory(prefix="glyphline-") as folder:
        onnx.save(model, file := Path(folder, "model.onnx"))
        yield file


def sure_labels(teacher: Path, records: Path, setup: Setup) -> tuple[dict[str, ModelLabel], int]:
    """By key, with the number of images that were read."""
    if not (unlabelled := setup.manifest.unlabelled) or not unlabelled.count:
        return {}, 0
    model = OnnxModel(teacher)
    search, count = model.own_search(), min(unlabelled.count, MAX_LABELLED)
    blank = least_contrast([contrast(r.pixels) for r in islice(setup.labelled, LOOKED_AT)])

    def labelled(record: Record) -> tuple[str, ModelLabel | None]:
        if contrast(record.pixels) <= blank:  # in which a network may be sure of some text
            return record.key, None
        views, found = read_views(record.pixels, model, search, once=True)
        text = model.alphabet.text(found[0].labels) if found else ""
        if not text.strip() or (confidence := math.exp(found[0].log_probability)) < _SURE:
            return record.key, None
        upside_down = (views[0].pitch < 0) != model.alphabet.right_to_left
        return record.key, ModelLabel(text.strip(), round(confidence, 3), upside_down)

    images = islice(read_records(unlabelled.checked_shards(records)), count)
    readings = tracked(on_all_cores(labelled, images), "labelling", count)
    labels = {key: label for key, label in readings if label}
    read = f"the first {count:,}" if count < unlabelled.count else f"{count:,}"
    log.info(
        "The teacher is sure of %s of %s unlabelled images. Those are now model-labelled.",
        *(f"{len(labels):,}", read),
    )
    return labels, count


def measured(
    name: str, model: Path, records: Path, manifest: Manifest, kept: bool = False
) -> list[Candidate]:
    """On the test split, if there is one. Nothing is decided by it."""
    if not (count := min(manifest.counts["test"], _MAX_MEASURED)):
        return []
    tests = list(islice(read_records(manifest.checked_shards(records, "test")), count))
    (reader := Reader(model)).read(tests[0].pixels)  # the first reading is slow
    started = time.perf_counter()
    pairs = [(r.text, reader.read(r.pixels).text) for r in tracked(tests, "comparing", count)]
    milliseconds = round(1000 * (time.perf_counter() - started) / count, 1)
    candidate = Candidate(
        name=name,
        score=score(pairs),
        images="test images",
        kept=kept,
        megabytes=round(model.stat().st_size / 1e6, 2),
        milliseconds=milliseconds,
    )
    log.info("%s.", candidate)
    return [candidate]
