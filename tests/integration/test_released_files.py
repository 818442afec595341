"""Files that the released commits really wrote open whole, and read as they did then."""

import json
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support import (
    RELEASED,
    labels_in,
    load_pixels,
    mlflow_client,
    plain_records,
    read_csv,
    read_json,
    released,
    splits_in,
    succeeds,
)

import glyphline

either_commit = pytest.mark.parametrize("commit", ["9da4316", "390598e"])


def rounded(lines):
    """Another processor rounds differently."""
    return [
        json.loads(line, parse_float=lambda n: pytest.approx(float(n), abs=1e-4)) for line in lines
    ]


def assert_predicts_as_then(model, fields=None):
    with zipfile.ZipFile("images.zip") as archive:
        archive.extractall("images")
    then = rounded(Path("predictions.jsonl").read_text().splitlines())
    now = list(map(json.loads, succeeds(f"predict {model} images --json").stdout.splitlines()))
    assert len(now) == len(then) == 120
    for ours, theirs in zip(now, then, strict=True):
        assert all(ours[name] == theirs[name] for name in fields or theirs), (ours, theirs)


@either_commit
def test_records_hold_their_samples_and_the_same_source_gives_the_same_ones(commit):
    released(commit)
    dataset = glyphline.Dataset("data/records")
    assert {record.key: record.text for record in dataset} == labels_in("data/records")
    assert dataset.counts == {"train": 101, "val": 8, "test": 11}
    succeeds("convert --params params.yaml --out again")
    then, now = (read_json(folder, "dataset.json") for folder in ("data/records", "again"))
    # The source draws each text in one font, so near copies among them now share a split.
    may_differ = "format_version", "params", "choices", "counts", "shards", "data_hash"
    kept = [key for key in then if key not in may_differ]
    assert {key: now[key] for key in kept} == {key: then[key] for key in kept}
    assert now["choices"].keys() >= then.get("choices", {}).keys()  # their wording may change
    then, now = (plain_records(folder) for folder in ("data/records", "again"))
    assert {key: (text, pixels.tobytes()) for key, (text, pixels) in now.items()} == {
        key: (text, pixels.tobytes()) for key, (text, pixels) in then.items()
    }
    times = Counter(text for text, _ in then.values())
    moved = splits_in("again").items() - splits_in("data/records").items()
    assert all(times[then[key][0]] > 1 for key, _ in moved)


@either_commit
def test_an_exported_model_reads_the_same(commit):
    released(commit)
    assert_predicts_as_then("models/model.onnx")
    shown = json.loads(succeeds("info models/model.onnx --json").stdout)
    assert shown.items() >= read_json("models/keras/model.json")["info"].items()


@either_commit
def test_a_registered_model_reads_the_same(commit):
    released(commit)
    assert_predicts_as_then(f"models:/glyphline{'@champion' if commit == '390598e' else '/1'}")


@pytest.mark.slow
@either_commit
def test_a_trained_model_exports_and_starts_a_training(commit):
    released(commit)
    succeeds("export models/keras --out again.onnx --params params.yaml")
    info = json.loads(succeeds("info again.onnx --json").stdout)
    then = read_json("models/keras/model.json")["info"]
    assert info["calibration"]["images"] == 8
    assert info.items() >= (then | {"format_version": 3}).items()
    # Format 1 had no calibration, which a new export adds.
    assert_predicts_as_then("again.onnx", ["path", "text"] if commit == "9da4316" else None)
    options = "-S train.steps=1 -S train.learning_rate=1e-6 -S train.start_from=models/keras"
    succeeds(f"train data/records --out tuned {options}")
    assert read_json("tuned/model.json")["val_accuracy"] == 1


@pytest.mark.slow
@either_commit
def test_a_report_registers_its_model_and_a_new_one_has_its_scores(commit):
    released(commit)
    succeeds("register models/model.onnx --report report --out new.json -S register.name=new")
    assert read_json("new.json")["promotion"]["alias"] == "champion"
    succeeds("evaluate models/model.onnx --out again --params params.yaml")
    then, now = (read_json(folder, "metrics.json") for folder in ("report", "again"))
    assert {name: now[name] for name in then} == pytest.approx(then, abs=1e-4)
    then, now = (
        Path(one, "readings.jsonl").read_text().splitlines() for one in ("report", "again")
    )
    assert list(map(json.loads, now)) == rounded(then)


def test_suspects_serve_as_corrections():
    released("390598e")
    first = read_csv("report/suspects.csv")[0]
    edited = (
        Path("report/suspects.csv")
        .read_text()
        .replace(f"{first['key']},{first['text']},", f"{first['key']},'007,")
    )
    Path("mine.csv").write_text(edited)
    succeeds("convert images.zip --out again -S convert.corrections=mine.csv")
    assert labels_in("again") == labels_in("data/records") | {first["key"]: "007"}


def test_an_unsent_log_reaches_its_run():
    released("390598e")
    (log,) = Path("mlflow-unsent").iterdir()
    assert log.stem in succeeds("send").stdout
    client = mlflow_client(".")
    run = client.get_run(log.stem)
    assert (run.info.status, run.data.params["train.steps"]) == ("FINISHED", "2")
    assert [point.step for point in client.get_metric_history(log.stem, "val_loss")] == [1, 2]
    assert run.data.tags["outcome"] == "trial"
    assert "**Training:**" in run.data.tags["mlflow.note.content"]
    assert len(client.list_artifacts(log.stem, "training")) == 2


@pytest.mark.parametrize("kind", ["folder", "onehot", "leveldb", "lmdb", "minidb"])
def test_a_dump_converts_back(kind):
    if kind == "leveldb":
        pytest.importorskip("plyvel")
    released("390598e")
    dataset = glyphline.convert(f"dumps/{kind}", "back")
    assert dataset.counts == read_json(f"dumps/{kind}/dump.json")["counts"]


def test_raw_data_converts_with_its_origin():
    released("390598e")
    assert sorted(record.text for record in glyphline.convert("raw", "out")) == [
        "COTE",
        "RBWP",
        "RFME",
    ]
    assert read_json("out/dataset.json")["params"]["prepare"]["captcha"]["count"] == 3


@either_commit
def test_the_stamp_has_the_files_that_the_pipeline_depends_on(commit):
    released(commit)
    succeeds("stamp --out again --params params.yaml")
    for then in (RELEASED / commit / "data/stamp").iterdir():
        assert read_json("again", then.name).keys() == read_json(then).keys()


def test_format_1_gives_the_models_own_probability_and_takes_a_constraint():
    model, image = (
        RELEASED / "9da4316" / name for name in ("models/model.onnx", "report/example.png")
    )
    reading = glyphline.Reader(model).read(image)
    pixels = load_pixels(image, 16, 1)[None]
    ((log_probs,),) = onnxruntime.InferenceSession(model).run(["log_probs"], {"image": pixels})
    ((best,),) = glyphline.ctc_beam_search(log_probs[:, None], beam_width=1000)
    assert reading.confidence == pytest.approx(np.exp(best.log_probability), abs=1e-4)
    assert len(glyphline.Reader(model, length=2).read(image).text) == 2
