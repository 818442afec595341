"""A project that a released commit made goes on with no edit."""

import sys

import pytest
from support import read_json, released, repro, run

from glyphline import Reader

pytestmark = pytest.mark.slow

STAGES = ["stamp", "convert", "train", "export", "evaluate", "register"]


def test_dvc_repro_trains_a_challenger_and_the_champion_loads():
    project = released("390598e")
    run("git", "init", "--quiet")
    run("dvc", "init", "--quiet")
    text = Reader("models/model.onnx").read("report/example.png").text
    assert repro(project)[0] == STAGES
    assert read_json("models/registered.json")["promotion"]["comparison"]["champion_version"] == 1
    for model in "models/model.onnx", "models:/glyphline@champion":
        assert run("glyphline", "predict", model, "report/example.png").stdout.split()[1] == text


@pytest.mark.parametrize("commit", ["9da4316", "390598e"])
@pytest.mark.parametrize("first", ["", "import glyphline"], ids=["stored code", "our code"])
def test_mlflow_loads_a_registered_version(commit, first):
    released(commit)
    script = f"""
{first}
import mlflow, pathlib
model = mlflow.pyfunc.load_model(str(next(pathlib.Path("mlruns").rglob("MLmodel")).parent))
print(model.predict(model.input_example)["text"][0])
"""
    expected = Reader("models/model.onnx").read("report/example.png").text
    assert run(sys.executable, "-c", script).stdout.strip() == expected
