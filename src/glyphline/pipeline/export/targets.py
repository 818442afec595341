"""Exports for other runtimes. Each is made from the ONNX file, and must read as that does."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import onnx

from glyphline.core.errors import GlyphlineError
from glyphline.core.progress import tracked
from glyphline.core.quiet_tensorflow import keras, tf
from glyphline.files.outputs import atomic_directory, atomic_file
from glyphline.images.samples import Record
from glyphline.model.trained import TrainedModel
from glyphline.pipeline.export.export import export, held_out_first, is_exported, save_onnx
from glyphline.pipeline.export.for_browser import BrowserModel, check_for_browser, write_for_browser
from glyphline.pipeline.export.int8 import with_int8_weights
from glyphline.pipeline.export.litert import LiteRtModel, is_exported_litert, write_litert
from glyphline.pipeline.export.settings import ExportSettings
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.reader import Reader
from glyphline.records.manifest import Manifest
from glyphline.report.readings import text_records

_MIN_AGREEMENT = 0.99
_QUANTISATION_IMAGES = 128  # from the training split


class _Trial(NamedTuple):
    texts: list[str]
    milliseconds: float


def export_int8(model_dir: Path, records: Path, out: Path, settings: ExportSettings) -> str:
    """Returns what was measured, as do the two below."""
    output = atomic_file(out, ".onnx", is_exported)
    with _exported(model_dir, records, settings) as reference, output as path:
        train = text_records(Reader(reference), records, Manifest.load(records), "train")
        images = [record.pixels for record in islice(train, _QUANTISATION_IMAGES)]
        model = with_int8_weights(onnx.load(reference), images)
        save_onnx(model, OnnxModel(reference).info, path)
        return _compared(reference, OnnxModel(path), path, records, settings)


def export_litert(model_dir: Path, records: Path, out: Path, settings: ExportSettings) -> str:
    output, trained = atomic_file(out, ".tflite", is_exported_litert), TrainedModel.load(model_dir)
    if trained.holds_ppocr:
        raise GlyphlineError(
            "A fine-tuned PP-OCR recogniser cannot be exported to LiteRT. Set train.distill=true, "
            "and export its student."
        )
    if trained.info.locator:
        raise GlyphlineError(
            "A model with a locator cannot be exported to LiteRT: that file holds one network, and "
            "no code to search a photograph. Use the ONNX file, or set convert.locate=false for a "
            "model that reads crops."
        )
    with _exported(model_dir, records, settings) as reference, output as path, tf.device("/CPU:0"):
        network = keras.saving.load_model(trained.checked_network(model_dir))
        write_litert(network, OnnxModel(reference).info, path)
        return _compared(reference, LiteRtModel(reference, path), path, records, settings)


def export_browser(model_dir: Path, records: Path, out: Path, settings: ExportSettings) -> str:
    output = atomic_directory(out, BrowserModel.own_files, [model_dir, records])
    with _exported(model_dir, records, settings) as reference, output as folder:
        check_for_browser((model := OnnxModel(reference)).info)
        write_for_browser(model, folder)
    return "To try it, copy the folder, and run `npm install` and `python serve.py` there."


@contextmanager
def _exported(model_dir: Path, records: Path, settings: ExportSettings) -> Iterator[Path]:
    """In float32 alone, which every runtime computes alike."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        export(model_dir, records, path, settings.model_copy(update={"int8": False}))
        yield path


def _compared(
    reference: Path, other: OnnxModel, file: Path, records: Path, settings: ExportSettings
) -> str:
    each = held_out_first(Reader(reference), records, Manifest.load(records))
    images = [record for _, record in islice(each, settings.check_images)]
    before, after = _trial(OnnxModel(reference), images), _trial(other, images)
    texts = zip(images, before.texts, after.texts, strict=True)
    differing = [(image.key, first, second) for image, first, second in texts if first != second]
    agreement = f"{len(images) - len(differing):,} of {len(images):,} images as the ONNX file does"
    if len(differing) > (1 - _MIN_AGREEMENT) * len(images):
        key, first, second = differing[0]
        raise GlyphlineError(
            f"This export reads only {agreement}, under {_MIN_AGREEMENT:.0%}: in {key}, "
            f"{second!r} for {first!r}. Nothing was written. Use the ONNX file instead."
        )

    def figures(path: Path, trial: _Trial) -> str:
        right = sum(text == image.text for text, image in zip(trial.texts, images, strict=True))
        return f"{path.stat().st_size / 1000:,.0f} kB, {trial.milliseconds:.2f} ms, {right:,} right"

    return (
        f"It reads {agreement}. This export: {figures(file, after)}. "
        f"The ONNX file: {figures(reference, before)}."
    )


def _trial(model: OnnxModel, images: Sequence[Record]) -> _Trial:
    reader, started = Reader(model), time.perf_counter()
    texts = [
        reader.read_crop(image.pixels).text for image in tracked(images, "comparing", len(images))
    ]
    return _Trial(texts, 1000 * (time.perf_counter() - started) / len(images))
