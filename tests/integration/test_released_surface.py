"""Every name, argument, flag, parameter and route of a release still works as it did."""

import re
import sys
from functools import cache, reduce
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest
import surface
from ruamel.yaml import YAML
from support import RELEASED, ask, read_json, refused, released, run, started, succeeds, write

import glyphline

CHECKOUT = RELEASED.parents[2]
THEN = {commit: read_json(RELEASED, commit, "surface.json") for commit in ("390598e", "c5888c6")}
LATEST = THEN["c5888c6"]

# The defaults that have changed on purpose, each with an entry in CHANGELOG.md.
for then in THEN.values():
    # It still follows the model, and `False` now overrules that.
    next(each for each in then["python"]["Reader"] if each[0] == "multi_view")[2] = "None"
    for flags in then["commands"].values():
        if "--multi-view" in flags:
            flags["--multi-view"]["default"] = "None"
LATEST["commands"]["serve"]["--max-mb"]["default"] = "64"

# The words that docs/parameters.md of c5888c6 lists for a parameter.
CHOICES = {
    "prepare.dataset": "mnist-5k mnist captcha rendered",
    "prepare.rendered.styles": "printed plate segments dots drum jumbled",
    "convert.format": "auto names folders sidecars labels cntk idx caffe onehot lmdb parquet",
    "convert.boxes": "auto corners sizes centres ignore",
    "convert.label_case": "keep lower upper",
    "train.size": "small medium large",
    "train.frame_width": "1 2 4 8",
    "train.start_from": "builtin scratch",
    "train.device": "auto cpu gpu",
}

python_api, commands = cache(surface.python_api), cache(surface.commands)


def each_of(part):
    cases = [(commit, name) for commit, then in THEN.items() for name in then[part]]
    return pytest.mark.parametrize(("commit", "name"), cases)


@each_of("python")
def test_a_call_that_worked_still_fits_the_signature(commit, name):
    then, now = THEN[commit]["python"][name], python_api()[name]
    then = [[*each[:2], "None"] if each[0] == "min_confidence" else each for each in then]  # 0.3.0
    assert all(parameter in now for parameter in then)
    positional = [parameter for parameter in then if parameter[1] == "POSITIONAL_OR_KEYWORD"]
    assert now[: len(positional)] == positional
    assert all(default is not None for added in now if added not in then for default in added[2:])


@each_of("commands")
def test_a_command_keeps_its_arguments_and_flags(commit, name):
    then, now = THEN[commit]["commands"][name], commands()[name]
    if flag := then.get("--min-confidence"):  # since 0.3.0, the model's own is the default
        then = then | {"--min-confidence": flag | {"default": now["--min-confidence"]["default"]}}
    assert {flag: now.get(flag) for flag in then} == then
    assert not any(now[flag]["required"] for flag in now.keys() - then.keys())


def test_the_version_flag_prints_the_installed_version():
    assert version("glyphline") in succeeds("--version").stdout


def test_results_keep_their_fields():
    reading = glyphline.Reader(RELEASED / "390598e/models/model.onnx").read(
        RELEASED / "390598e/report/example.png"
    )
    assert (reading.fits, reading.doubtful) == (True, False)
    assert reading == glyphline.Reading(reading.text, reading.confidence)
    assert reading.characters[0]._fields == ("text", "confidence", "position")
    assert reading.alternatives[0]._fields == ("text", "confidence")
    assert glyphline.ctc_greedy_decode([[[0, 9]]])[0]._fields == ("labels", "log_probability")
    dataset = glyphline.Dataset(RELEASED / "390598e/data/records")
    assert (dataset.folder.name, dataset.alphabet, dataset.counts["val"]) == ("records", "0127", 8)
    record, batch = next(iter(dataset)), next(iter(dataset.batches(1)))
    assert (batch.keys[0], batch.texts[0], batch.widths[0]) == (record.key, record.text, 40)
    assert (batch.images[0] == record.pixels).all()


def test_each_documented_parameter_takes_the_values_that_it_did():
    """`init` checks its parameters before it finds that it may not write."""
    write("dvc.yaml", "")
    accepted = refused("init")
    assert "train.stepz" in refused("init -S train.stepz=1")
    values = YAML(typ="base").load(RELEASED / "c5888c6/checkout-params.yaml")
    for key in LATEST["parameters"]:
        value = reduce(dict.get, key.split("."), values)
        for each in value, *CHOICES.get(key, "").split():
            assert refused("init -S {}", f"{key}={each}") == accepted


@pytest.mark.parametrize("name", LATEST["names"])
def test_a_dotted_name_in_the_docs_exists(name, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT)
    assert name.removeprefix("glyphline.") in glyphline.__all__ or find_spec(name)


def test_the_gpu_check_is_still_a_script():
    source = Path(find_spec("glyphline.commands.gpu_check").origin).read_text()
    assert 'if __name__ == "__main__":' in source


@pytest.mark.parametrize("stage", ["prepare", "convert", "train", "export", "evaluate", "register"])
def test_a_stage_runs_as_a_module_of_the_checkout(stage):
    done = run(sys.executable, "-m", f"stages.{stage}", "--help", cwd=CHECKOUT)
    assert "--set-param" in done.stdout


def test_the_makefile_keeps_its_documented_targets():
    targets = re.findall(r"^([a-z-]+):", (CHECKOUT / "Makefile").read_text(), re.MULTILINE)
    assert set(LATEST["make"]) <= set(targets)


@pytest.mark.slow
def test_the_server_keeps_its_routes_options_answers_and_metrics(monkeypatch):
    image = (released("c5888c6") / "report/example.png").read_bytes()
    monkeypatch.setenv("GLYPHLINE_TOKEN", "mine")
    with started("serve models/model.onnx") as server:

        def answer(path):
            body = image if path.startswith("/read") else None
            status, content = ask(server.url + path, body, Authorization="Bearer mine")
            assert status == 200, (path, content)
            return content

        now = {
            path: answer(path)
            for path in (*LATEST["answers"], *dict(map(reversed, LATEST["routes"])))
        }
        assert ask(f"{server.url}/read", image)[0] == 401

    for path, then in LATEST["answers"].items():
        assert now[path].keys() >= then.keys()
        assert all(now[path][key] == then[key] for key in then if isinstance(then[key], str | bool))
    assert all(f"# TYPE {name} ".encode() in now["/metrics"] for name in LATEST["metrics"])
    described = now["/openapi.json"]["paths"]["/read"]["post"]["parameters"]
    options = {option["name"]: option["schema"] for option in described}
    for name, then in LATEST["options"].items():
        limits = then.keys() - {"title", "description"}
        assert {key: options[name].get(key) for key in limits} == {key: then[key] for key in limits}
