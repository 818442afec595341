"""The data sets of `learning.py`, and the way from each to a score."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import glyphline
from glyphline.core.starts import RECOGNISER_HEIGHT
from glyphline.pipeline.evaluate.evaluate import evaluate
from glyphline.pipeline.evaluate.settings import EvaluateSettings
from glyphline.pipeline.export.export import export
from glyphline.pipeline.export.settings import ExportSettings
from glyphline.pipeline.prepare.captchas import CaptchaSettings
from glyphline.pipeline.prepare.prepare import prepare
from glyphline.pipeline.prepare.settings import PrepareSettings
from glyphline.pipeline.train.settings import TrainSettings
from glyphline.pipeline.train.train import train
from glyphline.records.manifest import Manifest
from glyphline.sources.source import PreparedData


@dataclass(frozen=True)
class Case:
    name: str
    source: str | CaptchaSettings  # a name in the data folder, or what to render
    seeds: int = 1
    convert: dict[str, Any] = field(default_factory=dict)
    train: dict[str, Any] = field(default_factory=dict)
    ppocr: bool = False  # whether it starts from that

    @property
    def title(self) -> str:
        return f"`{self.name.removesuffix('-ppocr')}`" + ", from PP-OCR" * self.ppocr

    def records(self, data: Path, work: Path) -> Path:
        out = work / "records" / self.name
        if not (out / Manifest.FILE).exists():
            glyphline.convert(self._source(data, work), out, **self.convert)
        return out

    def at_height(self, height: int) -> "Case":
        sizing = {"height": height, "color": False}
        return replace(self, name=f"{self.name}-{height}", convert=self.convert | sizing)

    def _source(self, data: Path, work: Path) -> Path:
        if isinstance(self.source, str):
            return data / self.source
        out = work / "rendered" / self.name
        if not (out / PreparedData.FILE).exists():
            prepare(out, PrepareSettings(dataset="captcha", captcha=self.source))
        return out


_CAPITALS = CaptchaSettings(count=80_000, alphabet="ABCDEFGHIJKLMNPQRSTUVWXYZ", length=5, height=48)
_NO_CLUTTER = {"enabled": True, "train_count": 100_000, "strokes": 0, "noise": 0, "min_gap": 2}

CAPTCHA_V2 = Case("captcha_images_v2", "captcha_images_v2.zip", seeds=5)
ARITHMETIC = Case("arithmetic", "arithmetic.zip", seeds=10)
VARIABLE_WIDTH = Case("variable_width", "variable_width.zip")
VARIABLE_WIDTH_PPOCR = replace(
    VARIABLE_WIDTH,
    name="variable_width-ppocr",
    convert={"height": RECOGNISER_HEIGHT, "color": True},
    ppocr=True,
)
ACCURACY = (
    CAPTCHA_V2,
    ARITHMETIC,
    Case("chinese", "chinese.zip", seeds=3, convert={"drop_spaces": True}),
    VARIABLE_WIDTH,
    Case("mnist-strings", "mnist", convert={"compose": _NO_CLUTTER}, train={"steps": 9000}),
    Case("captcha-5-of-25", _CAPITALS, train={"steps": 6000}),
    Case("captcha-4-of-36", CaptchaSettings(count=135_000), train={"steps": 13_000}),
)
MNIST = Case("mnist", "mnist")
COMPOSED = Case("composed", "mnist", convert={"compose": {"enabled": True, "train_count": 15_000}})

MANY_CAPITALS = Case("many-5-of-25", _CAPITALS.model_copy(update={"count": 10_000}))
# The first of the same images, each in the same split, so the larger set's test split serves.
FEW_CAPITALS = Case("few-5-of-25", _CAPITALS.model_copy(update={"count": 300}))


def run_stages(records: Path, test: Path, out: Path, settings: TrainSettings) -> dict[str, float]:
    """Train to `out`, export beside it and evaluate: the score is that of the exported file."""
    started, onnx = time.perf_counter(), out.with_suffix(".onnx")
    train(records, out, settings.model_copy(update={"must_learn": False}))
    seconds = time.perf_counter() - started
    export(out, records, onnx, ExportSettings(check_images=16))
    evaluation = evaluate(onnx, test, out.with_suffix(".report"), EvaluateSettings())
    return vars(evaluation.score) | {"seconds": seconds}
