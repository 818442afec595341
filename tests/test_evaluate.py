import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest
from support import labels_in, read_json, render, succeeds

from glyphline import Reader, Reading
from glyphline.data.sample import Record
from glyphline.review.sheet import draw_sheet
from glyphline.scores import score

pytestmark = pytest.mark.usefixtures("empty_store")


@pytest.mark.parametrize(("right", "count"), [(0, 10), (10, 10), (1, 1), (93, 100), (4600, 5000)])
def test_the_interval_is_wilsons(right, count):
    result = score([("a", "a")] * right + [("a", "b")] * (count - right))
    expected = binomtest(right, count).proportion_ci(0.95, "wilson")
    assert result.accuracy == right / count
    assert (result.accuracy_low, result.accuracy_high) == pytest.approx(tuple(expected), abs=1e-9)


def test_the_character_error_rate_counts_edits_over_label_characters():
    pairs = [("007", "07"), ("1111", "11111"), ("100", "160"), ("0", ""), ("汉字", "汉字")]
    assert score(pairs).cer == 4 / 13


def test_the_report_covers_the_test_split_and_agrees_with_reading_the_files(project):
    lines = (project / "report/readings.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    assert {row["key"]: row["text"] for row in rows} == labels_in(project / "records", "test")
    reader = Reader(project / "model.onnx")
    for row in rows:
        from_file = reader.read(project / "images" / row["key"])
        assert from_file == Reading(row["reading"], row["confidence"])
    assert read_json(project, "report/metrics.json")["count"] == len(rows)


def test_wrong_labels_lower_the_score_by_their_share(project):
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


@pytest.mark.parametrize("text", ["$\\x$", "汉字", "\U0010fffd", "8" * 80])
@pytest.mark.parametrize("shape", [(28, 28, 1), (32, 900, 3)])
def test_the_sheet_draws_any_label_and_marks_only_errors_in_red(text, shape):
    def red_pixels(reading):
        record = Record("key", text, np.full(shape, 128, np.uint8))
        draw_sheet(Path("sheet.png"), "title", [(record, Reading(reading, 0.5))])
        with Image.open("sheet.png") as sheet:
            pixels = np.asarray(sheet).astype(int)
        return (pixels[..., 0] - pixels[..., 1] > 80).sum()

    assert red_pixels(text) == 0
    assert red_pixels("") > 100
