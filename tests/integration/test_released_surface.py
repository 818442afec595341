"""Every name, argument, flag and parameter of the release still works as it did."""

import sys

import pytest
import surface
from support import RELEASED, read_json, run

import glyphline

THEN = read_json(RELEASED, "390598e/surface.json")
# Its default still follows the model, and `False` now overrules it: see CHANGELOG.md.
next(each for each in THEN["python"]["Reader"] if each[0] == "multi_view")[2] = "None"
THEN["commands"]["predict"]["--multi-view"]["default"] = "None"


@pytest.mark.parametrize("name", THEN["python"])
def test_a_call_that_worked_still_fits_the_signature(name):
    then, now = THEN["python"][name], surface.python_api()[name]
    assert all(parameter in now for parameter in then)
    positional = [parameter for parameter in then if parameter[1] == "POSITIONAL_OR_KEYWORD"]
    assert now[: len(positional)] == positional
    assert all(default is not None for added in now if added not in then for default in added[2:])


@pytest.mark.parametrize("name", THEN["commands"])
def test_a_command_keeps_its_arguments_and_flags(name):
    then, now = THEN["commands"][name], surface.commands()[name]
    assert {flag: now.get(flag) for flag in then} == then
    assert not any(now[flag]["required"] for flag in now.keys() - then.keys())


def test_results_keep_their_fields():
    reading = glyphline.Reader(RELEASED / "390598e/models/model.onnx").read(
        RELEASED / "390598e/report/example.png"
    )
    assert reading.characters[0]._fields == ("text", "confidence", "position")
    assert reading.alternatives[0]._fields == ("text", "confidence")
    assert glyphline.ctc_greedy_decode([[[0, 9]]])[0]._fields == ("labels", "log_probability")
    dataset = glyphline.Dataset(RELEASED / "390598e/data/records")
    assert (dataset.folder.name, dataset.alphabet, dataset.counts["val"]) == ("records", "0127", 8)


@pytest.mark.parametrize("stage", ["prepare", "convert", "train", "export", "evaluate", "register"])
def test_a_stage_runs_as_a_module_of_the_checkout(stage):
    done = run(sys.executable, "-m", f"stages.{stage}", "--help", cwd=RELEASED.parents[2])
    assert "--set-param" in done.stdout
