import random
import shutil
from collections import Counter
from pathlib import Path

import pytest
from support import (
    SCRATCH,
    labels_in,
    read_csv,
    read_json,
    render,
    splits_in,
    succeeds,
    write,
    write_rows,
)

from glyphline.files.spreadsheets import escape, unescape_number

pytestmark = pytest.mark.usefixtures("empty_store")


def corrupt(project, keys):
    """Convert the project's images with the last digit of those labels changed."""
    labels = labels_in(project / "records")
    wrong = {key: labels[key][:-1] + ("3" if labels[key][-1] != "3" else "4") for key in keys}
    write_rows("wrong.csv", [{"key": k, "text": escape(t, numbers=True)} for k, t in wrong.items()])
    line = "convert {} --out records -S convert.height=16 -S convert.corrections=wrong.csv"
    succeeds(line, project / "images")
    return labels


def test_every_sample_is_listed_once_and_the_worst_comes_first(project):
    rows = read_csv(project, "report/suspects.csv")
    assert list(rows[0]) == ["key", "text", "reading", "score", "split", "old_text"]
    assert len(rows) == len(labels := labels_in(project / "records"))
    assert {row["key"]: unescape_number(row["text"]) for row in rows} == labels
    assert {row["key"]: row["split"] for row in rows} == splits_in(project / "records")
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)


@pytest.mark.slow
def test_a_wrong_label_of_any_split_leads_with_what_the_image_shows(project):
    keys = {split: key for key, split in splits_in(project / "records").items()}.values()
    labels = corrupt(project, keys)
    succeeds("evaluate {} --records records", project / "model.onnx")
    top = read_csv("report/suspects.csv")[:3]
    assert {row["key"]: unescape_number(row["reading"]) for row in top} == {
        k: labels[k] for k in keys
    }


@pytest.mark.slow
def test_a_copy_of_the_next_suspects_repeats_the_earlier_corrections(project):
    Path("mine.csv").write_text("key,text\n007_501.png,\n100_502.png,117\n")
    line = "convert {} --out records -S convert.height=16 -S convert.corrections=mine.csv"
    succeeds(line, project / "images")
    corrected = labels_in("records")
    assert "007_501.png" not in corrected
    succeeds("evaluate {} --records records", project / "model.onnx")
    shutil.copy("report/suspects.csv", "mine.csv")
    succeeds(line, project / "images")
    assert labels_in("records") == corrected

    # Labels that are then fixed in the source win over every copied row.
    keys = "007_501.png", "100_502.png", "1111_503.png"
    rows = [{"image": key, "text": text} for key, text in labels_in(project / "records").items()]
    write_rows("fixed.csv", [row | {"text": "5"} if row["image"] in keys else row for row in rows])
    succeeds(f"{line} -S convert.images={{}}", "fixed.csv", project / "images")
    assert labels_in("records") == corrected | dict.fromkeys(keys, "5")


@pytest.mark.slow
def test_labels_that_the_model_has_memorised_lead_too(project):
    labels = labels_in(project / "records", "train")
    times = Counter(labels.values())  # a look-alike with the right label would contradict it
    keys = random.Random(0).sample(sorted(key for key in labels if times[labels[key]] == 1), 8)
    corrupt(project, keys)
    options = "-S train.steps=700 -S train.augment=0 -S train.validations=1"
    succeeds(f"train records --out keras {SCRATCH} {options}")
    succeeds("export keras --records records --out model.onnx")
    succeeds("evaluate model.onnx --records records")
    rows = [row for row in read_csv("report/suspects.csv") if row["split"] == "train"]
    assert sum(row["reading"] == row["text"] for row in rows if row["key"] in keys) >= 6
    assert {row["key"] for row in rows[:12]} >= set(keys)
    assert "high loss in training" in Path("report/report.html").read_text()
    assert not any(key.encode() in Path("model.onnx").read_bytes() for key in keys)


@pytest.mark.slow
def test_the_test_split_alone_still_gives_a_report(project):
    shutil.copytree(project / "records", "records", ignore=shutil.ignore_patterns("train-*"))
    result = succeeds("evaluate {} --records records", project / "model.onnx")
    assert "Leaving out the train split" in result.stderr
    assert read_json("report/metrics.json") == read_json(project, "report/metrics.json")
    assert {row["split"] for row in read_csv("report/suspects.csv")} == {"val", "test"}


@pytest.mark.slow
def test_composed_captchas_are_not_suspected_for_being_slow_to_learn():
    for number, text in enumerate("013457" * 10):
        render(text, number).save(write(f"glyphs/{text}_{number}.png", b""))
    counts = " ".join(f"-S convert.compose.{split}_count=80" for split in ("train", "val", "test"))
    succeeds(f"convert glyphs --out records -S convert.compose.enabled=true {counts}")
    succeeds("train records --out keras -S train.steps=40 -S train.batch_size=8")  # four passes
    assert read_json("keras/model.json")["hard_samples"] == {}
