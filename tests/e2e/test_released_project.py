"""A project that a released commit made goes on with no edit."""

import sys
from pathlib import Path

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


LOAD = """
import mlflow, pathlib, sys
for project in sys.argv[1:]:
    model = mlflow.pyfunc.load_model(str(next(pathlib.Path(project).rglob("MLmodel")).parent))
    print(model.predict(model.input_example)["text"][0])
print(pathlib.Path(sys.modules["glyphline"].__file__).is_relative_to(pathlib.Path.cwd()))
"""


# The code that 390598e stored needs a package that only its own requirements.txt brings.
@pytest.mark.parametrize(
    ("commits", "stored_code"),
    [(["9da4316"], True), (["c5888c6"], True), (["9da4316", "390598e", "c5888c6"], False)],
    ids=["the code of 9da4316", "the code of c5888c6", "our code"],
)
def test_mlflow_loads_a_registered_version(commits, stored_code):
    projects = [released(commit, Path(commit).resolve()) for commit in commits]
    texts = [Reader(p / "models/model.onnx").read(p / "report/example.png").text for p in projects]
    script = LOAD if stored_code else f"import glyphline{LOAD}"
    assert run(sys.executable, "-c", script, *projects).stdout.split() == [*texts, str(stored_code)]
