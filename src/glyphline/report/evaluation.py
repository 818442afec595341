"""A report's `evaluation.json`, and tracing an error in a report back to its source sample."""

from pydantic import ConfigDict, Field
from rapidfuzz.distance import Levenshtein

from glyphline.core.scores import Score
from glyphline.files.stored import Inventory
from glyphline.images.samples import glyphs_of
from glyphline.report import EVALUATION_FILE
from glyphline.report.calibration import CalibrationReport
from glyphline.report.comparison import Difference
from glyphline.report.readings import Finding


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

    def metrics(self) -> dict[str, float]:
        others = (part.metrics() for part in (self.calibration, self.finding) if part)
        return vars(self.score) | {name: value for each in others for name, value in each.items()}

    def tracked_metrics(self) -> dict[str, float]:
        return {f"test_{name}": value for name, value in self.metrics().items()}


def blamed_glyph(key: str, label: str, reading: str) -> str | None:
    """The key of the first source glyph that was misread in a composed captcha, or else None.

    Many captchas share a glyph, so one bad glyph causes many errors.
    """
    if len(glyphs := glyphs_of(key)) != len(label):
        return None
    edits = Levenshtein.editops(label, reading)
    return next((glyphs[edit.src_pos] for edit in edits if edit.tag != "insert"), None)
