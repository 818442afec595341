"""From a trained Keras model to one self-contained ONNX file that is known to read the same.

The file also holds what is measured for it here: a format prior, the calibration of its confidence
with a threshold for doubt, a test for unfamiliar images, and the profile that `drift` compares new
images with.
"""

import base64
import copy
import hashlib
import logging
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import onnx

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.core.scores import score
from glyphline.core.threads import on_all_cores
from glyphline.ctc.topology import Scores
from glyphline.files.outputs import atomic_file
from glyphline.images.decoding import BadImageError, Pixels, to_image
from glyphline.images.preprocessing import WHOLE, unpadded
from glyphline.images.pyramid import Pyramid
from glyphline.images.samples import Record, Split
from glyphline.model.exporting import locator_as_onnx, stored_as_onnx
from glyphline.model.trained import TrainedModel
from glyphline.pipeline.export import novelty
from glyphline.pipeline.export.calibrate import calibrate
from glyphline.pipeline.export.settings import ExportSettings
from glyphline.pipeline.export.static_int8 import quantised
from glyphline.reading.confidence import Calibration, recalibrated
from glyphline.reading.constraints import allowed_texts
from glyphline.reading.locator import WINDOW
from glyphline.reading.onnx_model import (
    CHECKSUM_KEY,
    INPUT,
    INT8_KEY,
    LOCATOR_KEY,
    METADATA_KEY,
    ExportedInfo,
    OnnxModel,
    is_intact,
    session_of,
)
from glyphline.reading.profile import Measured, Profile, measure
from glyphline.reading.reader import Reader, measured_photograph
from glyphline.reading.usual_format import gains_from_usual_format, usual_format
from glyphline.records.manifest import Manifest
from glyphline.records.photographs import Photograph, read_photographs
from glyphline.records.provenance import is_among, read_provenance, seen_keys
from glyphline.records.shards import read_records
from glyphline.report.calibration import outcomes_of, threshold_for
from glyphline.report.held_out import MAX_READ, held_out_rows
from glyphline.report.readings import Scored, is_end_to_end, pairs_of, text_records
from glyphline.tracking.download import is_registered

log = logging.getLogger(__name__)

_TOLERANCE = 1e-3  # in any class's probability; float32 rounding stays far below
_MIN_CONTRAST_IMAGES = 300
_MIN_PROFILE_IMAGES, _MAX_PROFILE_IMAGES = 200, 500
_INT8_RANGE_IMAGES, _INT8_CHECK_IMAGES = 128, 500
_INT8_MAX_LOSS = 0.005  # the share of images, beyond those that it gains
_HELD_OUT_FIRST: tuple[Split, ...] = "val", "test", "train"


def export(model_dir: Path, records: Path, out: Path, settings: ExportSettings) -> int:
    """Write the model to `out`, and return the number of images on which Keras read the same."""
    output = atomic_file(out, ".onnx", is_exported)
    trained, manifest = TrainedModel.load(model_dir), Manifest.load(records)
    trained.info.check_reads(records, manifest.height, manifest.channels)
    shards = manifest.checked_shards(records, "val")
    images = list(islice(read_records(shards), settings.check_images))
    facts = trained.info.model_dump() | {"format_version": 4 if trained.info.locator else 3}
    facts |= trained.model_dump(include={"compared"})
    if settings.multi_view is not None:
        facts |= {"multi_view": settings.multi_view, "second_look": False}
    info = ExportedInfo(**facts, pattern=settings.pattern)
    pretrained = bool(trained.base_cell_height or trained.holds_ppocr)
    own_records = info.data_hash == manifest.data_hash
    if not own_records:
        log.warning(
            "The model was not trained on %s, which will set what it finds unfamiliar. If that is "
            "not meant, name its own records with --records.",
            records,
        )
    if info.pattern:
        _check_pattern(info, [record.text for record in read_records(shards)])
    elif own_records and gains_from_usual_format(info, pretrained, manifest.counts["train"]):
        trained_on = manifest.checked_shards(records, "train") + (shards if info.last_fit else [])
        prior = usual_format((record.text for record in read_records(trained_on)), trained.texts)
        info = info.model_copy(update={"usual_format": prior})

    with output as path, tf.device("/CPU:0"):
        model, in_keras = stored_as_onnx(trained, model_dir)
        if locator := trained.checked_locator(model_dir):
            embed_locator(model, _checked_locator(keras.saving.load_model(locator), images[0]))
        save_onnx(model, info, path)
        plain = OnnxModel(path)
        if in_keras:
            _check_same_readings(in_keras, plain, images)

        # What its readings are worth, from labels that it was not trained on.
        own = list(_not_for_testing(Reader(plain), records, manifest))
        rows = held_out_rows(plain, records, manifest, trained.held_out, trained.trained_on)
        calibration = calibrate(rows, own, info.last_fit)
        rows = [_calibrated(row, calibration) for row in rows]
        info = info.model_copy(update={"calibration": calibration} | _trust(rows, settings))
        if len(own) >= novelty.MIN_IMAGES:
            seen = _as_it_sees(plain, own, records, manifest)
            novelty.add_novelty(model, seen)
            if trained.base_cell_height and trained.int8 and settings.int8:
                _embed_int8(model, trained.base_cell_height, seen, plain, path)
        save_onnx(model, info, path)
        profile = _drift_profile(OnnxModel(path), records, manifest, trained, rows)
        save_onnx(model, info.model_copy(update={"profile": profile}), path)
    return len(images) if in_keras else 0


def _calibrated(row: Scored, calibration: Calibration) -> Scored:
    confidence = recalibrated(calibration, row.reading)
    return row._replace(reading=replace(row.reading, confidence=confidence, characters=()))


def _trust(rows: Sequence[Scored], settings: ExportSettings) -> dict[str, object]:
    if not rows:
        log.warning(
            "The confidence is not calibrated, and has no threshold, because no label is known to "
            "be new to the model. Convert and train again, with new labels if you fine-tune."
        )
        return {}
    threshold = threshold_for(outcomes_of(rows), settings.wanted_accuracy)
    if threshold.reached:
        log.info("Threshold: %s", threshold)
    else:
        log.warning("%s", threshold)
    return {"threshold": threshold, "estimate": score(pairs_of(rows))}


def _as_it_sees(
    model: OnnxModel, crops: Sequence[Record], records: Path, manifest: Manifest
) -> list[Record]:
    """The network's input for some `crops`, and for texts as the locator cuts them."""
    lines = list(crops[: novelty.MAX_IMAGES])
    if (locator := model.locator) and (stored := manifest.photographs):

        def cuts(photograph: Photograph) -> list[Record]:
            image, texts = Pyramid(photograph.image), photograph.labelled
            for found in locator.find(image, 1)[:1] if texts else ():
                with suppress(BadImageError):  # mostly beyond the edge
                    line = model.line(found.cut_from(image, model.info.height))
                    return [Record(texts[0].key, texts[0].text or "", line)] * (found.score > 0)
            return []

        photographs = read_photographs(stored.checked_shards(records, "val", "train"))
        each = on_all_cores(cuts, islice(photographs, _MIN_CONTRAST_IMAGES))
        lines += chain.from_iterable(tracked(each, "locating", None))
    trims = model.info.trims_padding
    return [
        replace(line, pixels=model.fitted(line.pixels[unpadded(line.pixels) if trims else WHOLE]))
        for line in lines
    ]


def embed_locator(model: onnx.ModelProto, locator: onnx.ModelProto) -> None:
    _embed(model, LOCATOR_KEY, locator.SerializeToString())


def _embed(model: onnx.ModelProto, key: str, graph: bytes) -> None:
    """`save_onnx` must follow."""
    kept = {each.key: each.value for each in model.metadata_props}
    onnx.helper.set_model_props(model, kept | {key: base64.b64encode(graph).decode()})


def _embed_int8(
    model: onnx.ModelProto, cell_height: int, images: Sequence[Record], plain: OnnxModel, path: Path
) -> None:
    """Unless that copy gets fewer of the `images` right. `path` is a file to try it in."""
    pixels = [image.pixels for image in images[:_INT8_RANGE_IMAGES]]
    graph = zlib.compress(quantised(model, pixels, (cell_height, plain.info.frame_width)))
    _embed(trial := copy.deepcopy(model), INT8_KEY, graph)
    save_onnx(trial, plain.info, path)
    readers, checked = (Reader(plain), Reader(path)), images[:_INT8_CHECK_IMAGES]

    def lost(image: Record) -> int:
        before, after = (reader.read_crop(image.pixels).text == image.text for reader in readers)
        return before - after

    count = sum(tracked(on_all_cores(lost, checked), "quantising", len(checked)))
    if count <= max(1, _INT8_MAX_LOSS * len(checked)):
        _embed(model, INT8_KEY, graph)
    else:
        log.info("Reading in float32: int8 gets %d fewer of %d images right.", count, len(checked))


def save_onnx(model: onnx.ModelProto, info: ExportedInfo, path: Path) -> None:
    """Write the model with its description and its checksum as metadata."""
    kept = {p.key: p.value for p in model.metadata_props if p.key in (LOCATOR_KEY, INT8_KEY)}
    onnx.helper.set_model_props(model, kept | {METADATA_KEY: info.model_dump_json()})
    sha256 = hashlib.sha256(model.SerializeToString()).hexdigest()
    model.metadata_props.add(key=CHECKSUM_KEY, value=sha256)
    onnx.save(model, path)


def is_exported(path: Path) -> bool:
    """Whether `export` wrote it. A model that someone made from ours has our metadata too."""
    with suppress(GlyphlineError):
        model = OnnxModel(path)
        if is_intact(model.content):
            return True
        # These formats had no checksum. If the registry has the same bytes, nothing is lost.
        return model.info.format_version < 3 and is_registered(path)
    return False


def held_out_first(
    reader: Reader, records: Path, manifest: Manifest, splits: Sequence[Split] = _HELD_OUT_FIRST
) -> Iterator[tuple[Split, Record]]:
    """The validation images. Where they are too few, test and then training images follow."""
    for split in filter(manifest.counts.get, splits):
        for record in text_records(reader, records, manifest, split):
            yield split, record


def _not_for_testing(reader: Reader, records: Path, manifest: Manifest) -> Iterator[Record]:
    """A few validation images would not show how faint a text can be."""
    count = max(min(manifest.counts["val"], MAX_READ), _MIN_CONTRAST_IMAGES)
    each = held_out_first(reader, records, manifest, ["val", "train"])
    return islice((record for _, record in each), count)


def _check_pattern(info: ExportedInfo, labels: list[str]) -> None:
    alphabet = info.as_alphabet()
    allowed = allowed_texts(alphabet, pattern=info.pattern)
    assert allowed
    misfits = [t for t in labels if not alphabet.spells(t) or alphabet.encode(t) not in allowed]
    if len(misfits) == len(labels):
        raise GlyphlineError(
            f"No validation label fits the pattern '{info.pattern}', such as {misfits[0]!r}. "
            "It must match the whole of a text."
        )
    if misfits:
        share = f"{len(misfits):,} of {len(labels):,} validation labels"
        log.warning(
            "%s do not fit the pattern, such as %r, and will be misread.", share, misfits[0]
        )


def _check_same_readings(
    in_keras: Callable[[Pixels], Scores], exported: OnnxModel, images: list[Record]
) -> None:
    for record in tracked(images, "checking", len(images)):
        expected = in_keras(record.pixels)
        actual = exported.log_probs(record.pixels)
        before, after = exported.alphabet.decode(expected), exported.alphabet.decode(actual)
        gap = np.abs(np.exp(expected) - np.exp(actual)).max()
        if before != after or not gap <= _TOLERANCE:
            raise GlyphlineError(
                f"The ONNX model differs from the Keras model on {record.key}: it reads "
                f"{after!r} for {before!r}, with probabilities up to {gap:.2g} apart. Nothing was "
                "written. Install the versions that glyphline's requirements.txt pins."
            )


def _checked_locator(network: keras.Model, record: Record) -> onnx.ModelProto:
    graph = locator_as_onnx(network)
    # Twice over, because oneDNN's convolutions are far slower on a batch of one.
    images = np.stack([np.asarray(to_image(record.pixels).convert("RGB").resize(WINDOW))] * 2)
    (cells,) = session_of(graph.SerializeToString()).run(None, {INPUT: images})
    if not np.allclose(cells, network(images, training=False), _TOLERANCE, _TOLERANCE):
        raise GlyphlineError(
            f"The ONNX locator differs from the Keras one on {record.key}. Nothing was written. "
            "Install the versions that glyphline's requirements.txt pins."
        )
    return graph


def _drift_profile(
    model: OnnxModel,
    records: Path,
    manifest: Manifest,
    trained: TrainedModel,
    held_out: Sequence[Scored],
) -> Profile:
    """The readings are those of `held_out`, if the model was then refitted on those labels."""
    reader, info = Reader(model), model.info
    own_records = info.data_hash == manifest.data_hash
    splits = ["train", *["val"] * info.last_fit] if own_records else []
    seen = seen_keys(read_provenance(records, manifest, *_HELD_OUT_FIRST), trained.trained_on)
    wanted = max(min(manifest.counts["val"], _MAX_PROFILE_IMAGES), _MIN_PROFILE_IMAGES)
    count = min(wanted, sum(manifest.counts.values()))

    def measured(image: tuple[Split, Record]) -> Measured:
        split, record = image
        trained_on = split in splits or is_among(record.key, seen)
        return measure(record.pixels, reader.read_crop(record.pixels), trained_on)

    def measured_whole(image: tuple[Split, Photograph]) -> Measured:
        split, photograph = image
        trained_on = split in splits or any(text.key in seen for text in photograph.texts)
        return measured_photograph(reader, model, photograph.image, trained_on)

    if is_end_to_end(reader, manifest) and (stored := manifest.photographs):
        photographs = (
            (split, photograph)
            for split in _HELD_OUT_FIRST
            for photograph in read_photographs(stored.checked_shards(records, split))
        )
        count = min(wanted, sum(stored.counts.values()))
        each = on_all_cores(measured_whole, islice(photographs, count))
    else:
        each = on_all_cores(measured, islice(held_out_first(reader, records, manifest), count))
    profile = Profile.of(list(tracked(each, "profiling", count)))
    readings = [row.reading for row in held_out if row.key in trained.held_out]
    return profile.with_readings(readings) if len(readings) > manifest.counts["val"] else profile
