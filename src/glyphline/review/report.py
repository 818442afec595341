"""The report folder: what `evaluate` writes, and `register` reads."""

from typing import ClassVar

from glyphline.review.trust import Trust
from glyphline.scores import Score
from glyphline.stored import Stored

METRICS_FILE = "metrics.json"
READINGS_FILE = "readings.jsonl"
SAMPLES_FILE = "samples.png"
EXAMPLE_FILE = "example.png"
PAGE_FILE = "report.html"
SUSPECTS_FILE = "suspects.csv"
COVERAGE_FILE = "accuracy-by-coverage.png"


class Evaluation(Stored):
    """Ties the scores to the very file and records that gave them."""

    FILE: ClassVar[str] = "evaluation.json"
    WRITER: ClassVar[str] = "evaluate"

    format_version: int = 1
    model_sha256: str
    data_hash: str
    score: Score
    trust: Trust | None = None
    pattern: str | None = None  # the model's own, with which it was scored
    data_name: str = "records"
    records: str = "../data/records"  # from the report's folder

    def metrics(self) -> dict[str, float]:
        return vars(self.score) | (self.trust.metrics() if self.trust else {})

    def tracked_metrics(self) -> dict[str, float]:
        return {f"test_{name}": value for name, value in self.metrics().items()}
