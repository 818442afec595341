import json
import shutil
from pathlib import Path

from support import labels_in, read_json, render, succeeds

from glyphline import Reader, Reading


def test_the_report_covers_the_test_split_and_agrees_with_reading_the_files(project):
    lines = (project / "report/readings.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    assert {row["key"]: row["text"] for row in rows} == labels_in(project / "records", "test")
    reader = Reader(project / "model.onnx")
    for row in rows:
        from_file = reader.read(project / "images" / row["key"])
        assert from_file == Reading(row["reading"], row["confidence"])
    assert read_json(project, "report/metrics.json")["count"] == len(rows)


def test_wrong_labels_lower_the_score_by_their_share(project, empty_store):
    shutil.copytree(project / "images", "images/train")
    Path("images/test").mkdir()
    for drawn, label in ("12", "12"), ("34", "34"), ("57", "57"), ("10", "19"):
        render(drawn).save(f"images/test/{label}.png")
    succeeds("convert images --out records -S convert.height=16")
    result = succeeds("evaluate {} --records records", project / "model.onnx")
    metrics = read_json("report/metrics.json")
    assert (metrics["accuracy"], metrics["cer"], metrics["count"]) == (3 / 4, 1 / 8, 4)
    assert "trained on other records" in result.stderr
    assert "alphabet lacks '9'" in result.stderr
