"""A report's `evaluation.json`, and tracing an error in a report back to its source sample."""

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict, Field
from rapidfuzz.distance import Levenshtein

from glyphline.core.labels import are_numbers, as_number
from glyphline.core.scores import Score
from glyphline.files.stored import Inventory
from glyphline.images.samples import glyphs_of
from glyphline.report import EVALUATION_FILE
from glyphline.report.calibration import CalibrationReport, OperatingPoint
from glyphline.report.comparison import Difference
from glyphline.report.readings import Finding, Scored

_ENOUGH_TESTS = 200  # images


class Tenfold(BaseModel, frozen=True):
    """Readings of numbers that are ten times their label or more, or a tenth or less."""

    errors: int
    unchecked: int  # of those, the ones that are not doubtful
    count: int  # of all readings

    @classmethod
    def of(cls, rows: Sequence[Scored], min_confidence: float) -> "Tenfold | None":
        """None unless the labels are numbers."""
        if not are_numbers([row.text for row in rows]):
            return None
        off = [row.reading for row in rows if _is_tenfold(row.text, row.reading.text)]
        unchecked = sum(not each.doubtful and each.confidence >= min_confidence for each in off)
        return cls(errors=len(off), unchecked=unchecked, count=len(rows))

    def __str__(self) -> str:
        said = f"{self.errors:,} of {self.count:,} readings change the value tenfold or more"
        if not self.errors:
            return f"{said}."
        return f"{said}, and {self.unchecked or 'none'} of those would go unchecked."


def _is_tenfold(label: str, reading: str) -> bool:
    if (true := as_number(label)) is None or (read := as_number(reading)) is None:
        return False
    low, high = sorted(map(abs, (true, read)))
    return high > 0 and high >= 10 * low * (1 - 1e-9)


class Evaluation(Inventory):
    """Ties the scores to the very file and records that gave them."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    FILE = EVALUATION_FILE
    WRITER = "evaluate"

    format_version: int = 1
    model_sha256: str
    data_hash: str
    score: Score
    calibration: CalibrationReport | None = Field(None, alias="trust")  # its stored key
    pattern: str | None = None  # the model's own, with which it was scored
    data_name: str = "records"
    records: str = "../data/records"  # from the report's folder; empty if a source was scored
    against: Difference | None = None  # another model, if one was named
    finding: Finding | None = None  # if the text had to be found in whole photographs
    estimate: Score | None = None  # from the model's held-out labels, if these are its own records
    unchecked: OperatingPoint | None = None  # the test readings that the model does not doubt
    tenfold: Tenfold | None = None  # among the test readings, and those of `estimate`
    advice: str | None = None  # on what to do next
    next_step: str | None = None  # the command for that

    @property
    def best_known(self) -> Score:
        """The test score, unless the held-out labels are many more."""
        few = self.estimate and self.score.count < min(_ENOUGH_TESTS, self.estimate.count / 2)
        return self.estimate if self.estimate and few else self.score

    def metrics(self) -> dict[str, float]:
        others = (part.metrics() for part in (self.calibration, self.finding) if part)
        return vars(self.score) | {name: value for each in others for name, value in each.items()}

    def tracked_metrics(self) -> dict[str, float]:
        metrics = self.metrics()
        if self.unchecked:
            metrics["unchecked_share"] = self.unchecked.coverage
            if self.unchecked.accuracy is not None:
                metrics["unchecked_accuracy"] = self.unchecked.accuracy
        return {f"test_{name}": value for name, value in metrics.items()}


def blamed_glyph(key: str, label: str, reading: str) -> str | None:
    """The key of the first source glyph that was misread in a composed captcha, or else None.

    Many captchas share a glyph, so one bad glyph causes many errors.
    """
    if len(glyphs := glyphs_of(key)) != len(label):
        return None
    edits = Levenshtein.editops(label, reading)
    return next((glyphs[edit.src_pos] for edit in edits if edit.tag != "insert"), None)
