import re
import tomllib
from pathlib import Path

import pytest
from imports import ROOT
from packaging.requirements import Requirement
from ruamel.yaml import YAML
from support import succeeds

STAGES = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
del STAGES["stamp"]  # which is no part of the flow


def test_the_stages_are_those_of_the_flow():
    assert {path.stem for path in ROOT.glob("stages/*.py")} == {"__init__", *STAGES}
    assert list(STAGES) == ["prepare", "convert", "train", "export", "evaluate", "register"]


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_runs_its_command_and_depends_on_the_code_and_its_parameters(name):
    assert STAGES[name]["cmd"].startswith(f"glyphline {name} ")
    assert "${path.stamp}/release.json" in STAGES[name]["deps"]
    assert STAGES[name]["params"] == [name, *["train.start_from"] * (name == "convert")]


@pytest.mark.parametrize("name", ["dvc.yaml", "params.yaml"])
def test_the_checkout_is_the_project_that_init_writes(name):
    succeeds("init")
    ours, theirs = (YAML(typ="safe").load(folder / name) for folder in (ROOT, Path()))
    assert ours == theirs
    assert (ROOT / name).read_bytes() == (ROOT / "src/glyphline/project" / name).read_bytes()


def test_the_version_is_that_of_the_newest_changelog_entry():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    newest = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)[1]
    assert succeeds("--version").stdout == f"glyphline {newest}\n"
    assert project["version"] == newest


def test_the_pins_meet_the_projects_ranges_and_hold_no_addresses():
    lines = [one for f in ROOT.glob("requirements*.txt") for one in f.read_text().splitlines()]
    assert all(re.fullmatch(r"#[^/]*|[\w.-]+==[\w.]+( ; [^/]+)?", line) for line in lines)
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    for wanted in map(
        Requirement, project["dependencies"] + [w for e in extras.values() for w in e]
    ):
        name = wanted.name.replace(".", "-")
        versions = [str(pin.specifier).removeprefix("==") for pin in pins if pin.name == name]
        assert versions, name
        assert all(version in wanted.specifier for version in versions), name


@pytest.mark.parametrize("name", STAGES)
def test_dvc_deletes_no_output_but_the_metrics_that_git_keeps(name):
    outputs = [out for kind in ("outs", "plots") for out in STAGES[name].get(kind, [])]
    assert [list(out.values()) for out in outputs] == [[{"persist": True}]] * len(outputs)
