"""From a trained Keras model to one self-contained ONNX file that is known to read the same.

The file also holds what is measured for it here: a format prior, the calibration of its confidence,
and the profile that `drift` compares new images with.
"""

import base64
import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import onnx

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.core.threads import on_all_cores
from glyphline.files.outputs import atomic_file
from glyphline.images.decoding import to_image
from glyphline.images.samples import Record, Split
from glyphline.model.exporting import Exportable, Frozen, locator_as_onnx
from glyphline.model.trained import TrainedModel
from glyphline.pipeline.export.calibrate import calibrate
from glyphline.pipeline.export.settings import ExportSettings
from glyphline.reading.constraints import allowed_texts
from glyphline.reading.locator import WINDOW
from glyphline.reading.onnx_model import (
    CHECKSUM_KEY,
    INPUT,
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
from glyphline.records.shards import read_records
from glyphline.report.readings import is_end_to_end, read_split, text_records
from glyphline.tracking.download import is_registered

log = logging.getLogger(__name__)

_TOLERANCE = 1e-3  # in any class's probability; float32 rounding stays far below
_MAX_CALIBRATION_IMAGES, _MIN_CONTRAST_IMAGES = 10_000, 300
_MIN_PROFILE_IMAGES, _MAX_PROFILE_IMAGES = 200, 500
_HELD_OUT_FIRST: tuple[Split, ...] = "val", "test", "train"


def export(model_dir: Path, records: Path, out: Path, settings: ExportSettings) -> int:
    """Write the model to `out`, and return the number of images on which it was checked."""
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
    frozen = trained.checked_frozen(model_dir)
    pretrained = bool(trained.base_cell_height or frozen)
    own_records = info.data_hash == manifest.data_hash
    if info.pattern:
        _check_pattern(info, [record.text for record in read_records(shards)])
    elif own_records and gains_from_usual_format(info, pretrained, manifest.counts["train"]):
        trained_on = manifest.checked_shards(records, "train") + (shards if info.last_fit else [])
        prior = usual_format(record.text for record in read_records(trained_on))
        info = info.model_copy(update={"usual_format": prior})

    with output as path, tf.device("/CPU:0"):
        network = keras.saving.load_model(trained.checked_network(model_dir))
        exportable = Exportable(network, Frozen(onnx.load(frozen)) if frozen else None)
        model = exportable.to_onnx()
        if locator := trained.checked_locator(model_dir):
            embed_locator(model, _checked_locator(keras.saving.load_model(locator), images[0]))
        save_onnx(model, info, path)
        _check_same_readings(exportable, OnnxModel(path), images)
        if refitted := info.last_fit and own_records:
            log.info(
                "The confidence is not calibrated, because the model was refitted on all labels, "
                "including the validation split (train.last_fit)."
            )
        count = min(manifest.counts["val"], _MAX_CALIBRATION_IMAGES)
        reader = Reader(path)
        held_out = () if refitted else read_split(reader, records, manifest, "val")
        readings = tracked(islice(held_out, count), "calibrating", count)
        calibration = calibrate(readings, _not_for_testing(reader, records, manifest))
        save_onnx(model, info := info.model_copy(update={"calibration": calibration}), path)
        profile = _drift_profile(OnnxModel(path), records, manifest)
        save_onnx(model, info.model_copy(update={"profile": profile}), path)
    return len(images)


def embed_locator(model: onnx.ModelProto, locator: onnx.ModelProto) -> None:
    """In place of all its metadata, so `save_onnx` must follow."""
    encoded = base64.b64encode(locator.SerializeToString()).decode()
    onnx.helper.set_model_props(model, {LOCATOR_KEY: encoded})


def save_onnx(model: onnx.ModelProto, info: ExportedInfo, path: Path) -> None:
    """Write the model with its description and its checksum as metadata."""
    kept = {each.key: each.value for each in model.metadata_props if each.key == LOCATOR_KEY}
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
    count = max(min(manifest.counts["val"], _MAX_CALIBRATION_IMAGES), _MIN_CONTRAST_IMAGES)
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


def _check_same_readings(trained: Exportable, exported: OnnxModel, images: list[Record]) -> None:
    for record in tracked(images, "checking", len(images)):
        expected = trained.log_probs(record.pixels)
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


def _drift_profile(model: OnnxModel, records: Path, manifest: Manifest) -> Profile:
    reader, info = Reader(model), model.info
    own_records = info.data_hash == manifest.data_hash
    trained_on = ["train", *["val"] * info.last_fit] if own_records else []
    wanted = max(min(manifest.counts["val"], _MAX_PROFILE_IMAGES), _MIN_PROFILE_IMAGES)
    count = min(wanted, sum(manifest.counts.values()))

    def measured(image: tuple[Split, Record]) -> Measured:
        split, record = image
        return measure(record.pixels, reader.read_crop(record.pixels), split in trained_on)

    def measured_whole(image: tuple[Split, Photograph]) -> Measured:
        split, photograph = image
        return measured_photograph(reader, model, photograph.image, split in trained_on)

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
    return Profile.of(list(tracked(each, "profiling", count)))
