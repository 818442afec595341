"""Files of format 1 hold exactly these fields, and must go on opening."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import read_json, succeeds, write

from glyphline import Reader, ctc_beam_search
from glyphline.images import load_pixels
from glyphline.reading.onnx_model import OnnxModel
from glyphline.stored import file_sha256

INFO = "alphabet height channels frame_width run_id experiment data_hash git_commit"
TRAINED = "network_sha256 best_step val_accuracy"
EVALUATION = "data_hash score"

pytestmark = pytest.mark.usefixtures("empty_store")


def format_1(document, fields, **others):
    return {"format_version": 1, **{name: document[name] for name in fields.split()}, **others}


@pytest.fixture
def earlier_model(project):
    model = onnx.load(project / "model.onnx")
    info = format_1(json.loads(model.metadata_props[0].value), INFO)
    onnx.helper.set_model_props(model, {"glyphline": json.dumps(info)})
    onnx.save(model, "earlier.onnx")
    return Path("earlier.onnx")


def test_an_exported_model_gives_its_own_probability(earlier_model, images):
    reading = Reader(earlier_model).read("new/007.png")
    log_probs = OnnxModel(earlier_model).log_probs(load_pixels("new/007.png", 16, 1))
    ((best,),) = ctc_beam_search(log_probs[:, None], beam_width=1000)
    assert reading.text == "007"
    assert reading.confidence == pytest.approx(np.exp(best.log_probability), abs=1e-4)
    assert len(Reader(earlier_model, length=2).read("new/007.png").text) == 2


@pytest.mark.slow
def test_a_report_still_registers_its_model(project, earlier_model):
    shutil.copytree(project / "report", "report")
    for name in "accuracy-by-coverage.png", "report.html", "suspects.csv":
        Path("report", name).unlink()
    evaluation = read_json("report/evaluation.json")
    earlier = format_1(evaluation, EVALUATION, model_sha256=file_sha256(earlier_model))
    write("report/evaluation.json", json.dumps(earlier))
    succeeds("register earlier.onnx --report report --out registered.json")
    assert read_json("registered.json")["version"] == 1
    succeeds("evaluate earlier.onnx --records {} --out report", project / "records")
    assert read_json("report/evaluation.json")["score"] == evaluation["score"]


def test_a_trained_model_exports_as_a_new_one_does(project):
    shutil.copytree(project / "keras", "keras")
    trained = read_json("keras/model.json")
    earlier = format_1(trained, TRAINED, info=format_1(trained["info"], INFO))
    write("keras/model.json", json.dumps(earlier))
    succeeds("export keras --records {} --out model.onnx", project / "records")
    expected = OnnxModel(project / "model.onnx").info.model_copy(update={"hard_samples": {}})
    assert OnnxModel(Path("model.onnx")).info == expected
