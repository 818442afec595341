"""The stored form of a report: what `evaluate` writes, and `register` reads."""

from glyphline.images.boxes import CORNER_COLUMNS

EVALUATION_FILE = "evaluation.json"
METRICS_FILE = "metrics.json"
READINGS_FILE = "readings.jsonl"
SAMPLES_FILE = "samples.png"
EXAMPLE_FILE = "example.png"
PAGE_FILE = "report.html"
SUSPECTS_FILE = "suspects.csv"
DIFFERENCES_FILE = "differences.csv"
COVERAGE_FILE = "accuracy-by-coverage.png"

SUSPECT_COLUMNS = "key", "text", "reading", "score", "split", "old_text"
PHOTOGRAPH_SUSPECT_COLUMNS = *SUSPECT_COLUMNS, "reason", *CORNER_COLUMNS
FIRST_SUSPECT_COLUMNS = SUSPECT_COLUMNS[:5]  # all that a report of an earlier release has
MIN_SUSPECT_SCORE = 0.7  # the loss from which a label is flagged: it has under an even chance
