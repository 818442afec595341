import re
import tomllib

import pytest
from imports import ROOT, imported_files
from packaging.requirements import Requirement
from ruamel.yaml import YAML

STAGES = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
del STAGES["stamp"]  # which is no part of the flow


ONLY_PACKAGING = {
    f"{top}/__init__.py" for top in ("stages", "src/glyphline", "src/glyphline/pipeline")
}


def test_the_stages_are_those_of_the_flow():
    assert {path.stem for path in ROOT.glob("stages/*.py")} == {"__init__", *STAGES}
    assert list(STAGES) == ["prepare", "convert", "train", "export", "evaluate", "register"]


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_depends_on_exactly_the_packages_that_it_imports(name):
    assert STAGES[name]["cmd"].startswith(f"python -m stages.{name} ")
    listed = {dep for dep in STAGES[name]["deps"] if not dep.startswith("${")}
    files = imported_files(f"stages.{name}") - ONLY_PACKAGING
    packages = {file.rpartition("/")[0] if file.startswith("src/") else file for file in files}
    assert listed == packages
    assert STAGES[name]["params"] == [name, *["train.start_from"] * (name == "convert")]


@pytest.mark.parametrize("name", STAGES)
def test_init_starts_from_the_same_stage(name):
    theirs = YAML(typ="safe").load(ROOT / "src/glyphline/commands/project/dvc.yaml")["stages"][name]
    ours = STAGES[name] | {"cmd": STAGES[name]["cmd"].replace("python -m stages.", "glyphline ")}
    data = [dep for dep in ours["deps"] if dep.startswith("${")]
    assert theirs == ours | {"deps": [*data, "${path.stamp}/release.json"]}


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
