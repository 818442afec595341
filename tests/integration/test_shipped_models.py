"""A model that leaves the project says nothing of single samples, and the stages still do."""

import base64
import io
import json
import shutil
from pathlib import Path

import onnx
import pandas
import pytest
from PIL import Image, ImageOps
from support import RELEASED, mlflow_client, read_csv, read_json, released, render, succeeds

import glyphline
from glyphline.images.decoding import to_pixels
from glyphline.model.sample_facts import sample_facts
from glyphline.pipeline.register.sketch import sketch
from glyphline.reading.confidence import log_odds
from glyphline.reading.onnx_model import OnnxModel
from glyphline.reading.options import Readers, ReadOptions
from glyphline.tracking import mlflow


def test_neither_the_file_nor_the_registered_model_holds_a_trace_of_a_sample(project):
    marks = list(read_json(project, "keras/model.json")["hard_samples"])
    marks += sketch(glyphline.Dataset(project / "records", "test")).split()
    assert len(marks) > 30
    (stored,) = (file.parent for file in (project / "mlruns").rglob("MLmodel"))
    for file in project / "model.onnx", *filter(Path.is_file, stored.glob("*")):
        assert not any(mark.encode() in file.read_bytes() for mark in marks), file
    (example,) = read_json(stored, "input_example.json")["data"][0]
    pixels = to_pixels(Image.open(io.BytesIO(base64.b64decode(example)))).tobytes()
    assert all(
        pixels != record.pixels.tobytes() for record in glyphline.Dataset(project / "records")
    )


@pytest.mark.slow
@pytest.mark.parametrize("kept", ["keras", "mlflow.db"])
def test_evaluate_finds_the_hard_samples_in_the_trained_folder_or_the_run(project, model, kept):
    if kept == "keras":
        shutil.copytree(project / "keras", "keras")
    else:
        shutil.copy(project / "mlflow.db", ".")
        shutil.copytree(project / "mlruns", "mlruns")
    hard = read_json(project, "keras/model.json")["hard_samples"]
    assert sample_facts(OnnxModel(model).info.run_id, model).hard_samples == hard != {}
    succeeds("evaluate model.onnx --records {}", project / "records")
    assert read_csv("report/suspects.csv") == read_csv(project, "report/suspects.csv")


@pytest.mark.slow
def test_a_released_model_keeps_its_hard_samples_and_a_new_export_drops_them():
    hard = read_json(RELEASED, "390598e/models/keras/model.json")["hard_samples"]
    released("390598e")
    assert OnnxModel(Path("models/model.onnx")).info.hard_samples == hard != {}
    succeeds("export models/keras")
    assert not any(mark.encode() in Path("models/model.onnx").read_bytes() for mark in hard)
    info = OnnxModel(Path("models/model.onnx")).info
    assert sample_facts(info.run_id, Path("models/model.onnx")).hard_samples == hard


@pytest.mark.slow
def test_the_champions_data_is_known_again_from_its_run(project, model, empty_store):
    """It reads none of the new test images, so only the samples that they share can tell."""
    succeeds("evaluate model.onnx --records {}", project / "records")
    succeeds("register model.onnx")
    rows = [
        (ImageOps.flip(render(text, seed)), text, "test")
        for seed, text in enumerate(["45", "57", "754"] * 10)
    ]
    shared = glyphline.Dataset(project / "records", "test")
    rows += [(record.pixels, record.text, "train") for record in shared]
    glyphline.convert(rows, "other", ["image", "text", "split"], height=16, check_labels=False)
    second = onnx.load(model)
    second.metadata_props.pop()
    onnx.save(second, "second.onnx")
    succeeds("evaluate second.onnx --records other")
    succeeds("register second.onnx --out receipt.json")
    assert read_json("receipt.json")["promotion"]["comparison"]["champion"]["accuracy"] < 0.5


@pytest.mark.slow
def test_an_experiment_is_not_promoted_unless_that_is_set(project, model, empty_store, monkeypatch):
    monkeypatch.setenv("DVC_EXP_NAME", "sweep")
    succeeds("evaluate model.onnx --records {}", project / "records")
    assert "no version is the champion" in succeeds("register model.onnx").stderr
    said = succeeds("register model.onnx -S register.promote_experiments=true").stderr
    assert "Promoted" in said


def uncalibrated(reading, curve):
    return (log_odds(reading.confidence) - curve.shift) / curve.slope


@pytest.mark.slow
def test_multi_view_is_stored_and_calibrated_for_and_false_overrules_it(project, empty_store):
    records = project / "records"
    succeeds("export {} --records {} --multi-view --out model.onnx", project / "keras", records)
    stored, plain = (
        OnnxModel(folder / "model.onnx").info.calibration.text for folder in (Path(), project)
    )
    assert stored != plain
    render("1457", 9999).save("a.png")
    one, six = (glyphline.Reader("model.onnx", multi_view=v).read("a.png") for v in (False, True))
    assert one != six == glyphline.Reader("model.onnx").read("a.png")
    asked = glyphline.Reader(project / "model.onnx", multi_view=True).read("a.png")
    assert uncalibrated(six, stored) == pytest.approx(uncalibrated(asked, plain))
    assert (
        repr(one.confidence) in succeeds("predict model.onnx a.png --json --no-multi-view").stdout
    )
    readers = Readers(OnnxModel(Path("model.onnx")))
    assert readers.of(ReadOptions(multi_view=False)).read("a.png") == one

    succeeds("evaluate model.onnx --records {}", records)
    row = json.loads(Path("report/readings.jsonl").read_text().splitlines()[0])
    from_file = glyphline.Reader("model.onnx").read(project / "images" / row["key"])
    assert from_file.confidence == row["confidence"]
    succeeds("register model.onnx")
    location = mlflow_client(".").get_model_version_download_uri("glyphline", "1")
    served = mlflow.pyfunc.load_model(location)
    frame = pandas.DataFrame({"image": [base64.b64encode(Path("a.png").read_bytes()).decode()]})
    for params, expected in (None, six), ({"multi_view": False}, one):
        assert served.predict(frame, params)["confidence"][0] == expected.confidence
