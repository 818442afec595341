"""`evaluate --source` and `--against`."""

import json
import shutil
import sys
from pathlib import Path

from support import read_csv, read_json, refused, released, render, run, snapshot, succeeds, write

import glyphline

TEXTS = [f"{number % 6}{number % 5}" for number in range(30)]


def labelled():
    for seed, text in enumerate(TEXTS):
        render(text, 5000 + seed).save(write(f"new/{seed}.png", b""))
    marks = ("train", "val", "test", "") * 8
    rows = (f"{seed}.png;{text};{marks[seed]}\n" for seed, text in enumerate(TEXTS))
    return write("new/mine.csv", "".join(["file;shows;split\n", *rows]))


def readings(folder):
    return list(map(json.loads, Path(folder, "readings.jsonl").read_text().splitlines()))


def test_every_sample_is_scored_as_predict_reads_it(model):
    source = labelled()
    Path("new/3.png").write_text("no image")
    result = succeeds(
        "evaluate {} --source {} --out r -S convert.columns.text=shows", model, source
    )
    reader, rows = glyphline.Reader(model), readings("r")
    assert {row["key"] for row in rows} == {f"{seed}.png" for seed in range(30) if seed != 3}
    assert all(reader.read(f"new/{row['key']}").text == row["reading"] for row in rows)
    right = sum(row["text"] == row["reading"] for row in rows)
    assert read_json("r/metrics.json")["accuracy"] == right / 29
    assert [row["key"] for row in read_csv("r/skipped.csv")] == ["3.png"]
    assert "1 sample(s) cannot be scored" in result.stderr
    assert "no effect" not in result.stderr
    assert "29 test images are too few to measure the calibration" in result.stdout


def test_the_pipelines_report_stays_unless_it_is_named(model, project):
    before = snapshot(shutil.copytree(project / "report", "report"))
    line = "evaluate {} --source {} -S convert.columns.text=shows -S convert.height=64"
    assert "convert.height has no effect with --source" in succeeds(line, model, labelled()).stderr
    assert snapshot("report") == before
    assert len(readings("source-report")) == 30


def test_it_needs_no_tensorflow(model):
    hidden = "import sys; sys.modules.update(tensorflow=None, keras=None, tf2onnx=None)"
    script = f"{hidden}; from glyphline.commands.main import main; main()"
    done = run(sys.executable, "-c", script, "evaluate", model, "--source", labelled())
    assert "on 30 images" in done.stdout


def test_two_models_of_different_heights_read_the_same_samples(model):
    other = released("390598e", "old") / "models/model.onnx"
    result = succeeds("evaluate {} --source {} --against {} --out r", model, labelled(), other)
    ours, theirs = glyphline.Reader(model), glyphline.Reader(other)
    both = {
        f"{seed}.png": [reader.read(f"new/{seed}.png").text for reader in (ours, theirs)]
        for seed in range(30)
    }
    differing = {key for key, (own, other) in both.items() if own != other}
    assert {row["key"] for row in read_csv("r/differences.csv")} == differing != set()
    gained = sum(
        own == text != other for (own, other), text in zip(both.values(), TEXTS, strict=True)
    )
    assert read_json("r/evaluation.json")["against"]["gained"] == gained
    assert f"{gained} image(s) gained" in result.stdout

    result = succeeds("evaluate {} --source new --against {} --out r", model, model)
    assert "cannot decide which is better: 0 image(s) gained and 0 lost" in result.stdout


def test_the_source_is_never_the_output_nor_given_beside_records(model):
    labelled()
    for records in "other", "data/records":
        assert "not both" in refused("evaluate {} --source new --records {}", model, records)
    assert "new" in refused("evaluate {} --source new --out new", model)
    assert len(list(Path("new").iterdir())) == 31
