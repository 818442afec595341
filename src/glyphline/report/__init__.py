"""The stored form of a report: what `evaluate` writes, and `register` reads."""

METRICS_FILE = "metrics.json"
READINGS_FILE = "readings.jsonl"
SAMPLES_FILE = "samples.png"
EXAMPLE_FILE = "example.png"
PAGE_FILE = "report.html"
SUSPECTS_FILE = "suspects.csv"
COVERAGE_FILE = "accuracy-by-coverage.png"
