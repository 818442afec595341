from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support import image_folder, labels_in, refused, run, snapshot, succeeds, write

from glyphline.cli.params import read_params_file


def pipeline():
    return YAML(typ="safe").load(Path("dvc.yaml"))


def test_init_sets_up_git_dvc_and_commented_parameters_for_the_data():
    image_folder("my images", ["007.png", "12.png"])
    write(".gitignore", "*.log")
    succeeds("init --source 'my images' -S convert.alphabet=0123456789 -S train.steps=9")
    assert Path(".git").is_dir()
    assert run("dvc", "config", "core.analytics").stdout == "false\n"
    assert Path(".gitignore").read_text().startswith("*.log\n/mlflow.db*\n/mlruns/\n")
    assert run("git", "check-ignore", "my images").stdout
    assert "prepare" not in pipeline()["stages"]
    text = Path("params.yaml").read_text()
    assert all(part in text for part in ("alphabet: '0123456789'", "# the most samples"))
    assert read_params_file(Path("params.yaml"))["train.steps"] == "9"
    succeeds("convert --params params.yaml")
    assert labels_in("data/records") == {"007.png": "007", "12.png": "12"}


def test_without_a_source_the_pipeline_starts_from_mnist_also_in_a_subfolder(monkeypatch):
    run("git", "init", "-q")
    Path("sub").mkdir()
    monkeypatch.chdir("sub")
    assert "git." not in succeeds("init").stdout
    assert '"prepare" -> "convert"' in run("dvc", "dag", "--dot").stdout
    assert read_params_file(Path("params.yaml"))["convert.compose.enabled"] == "true"


def test_a_folder_that_git_ignores_is_refused(monkeypatch):
    run("git", "init", "-q")
    write(".gitignore", "work/")
    Path("work").mkdir()
    monkeypatch.chdir("work")
    assert "Git ignores dvc.yaml" in refused("init")


@pytest.mark.parametrize("name", ["dvc.yaml", "params.yaml"])
def test_init_overwrites_nothing(name):
    write(name, "mine")
    assert f"{name} exists" in refused("init")
    assert snapshot(".") == {Path(name): b"mine"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("init --source gone", "gone does not exist"),
        ("init --source images", "as serial numbers do"),
        ("init --source .", "holds this folder"),
        ("init -S trian.steps=5", "Did you mean train.steps"),
    ],
)
def test_a_mistake_leaves_the_folder_as_it_was(line, message):
    image_folder("images", [f"{number}.png" for number in range(12)])
    assert message in refused(line)
    assert [path.name for path in Path().iterdir()] == ["images"]


@pytest.mark.parametrize(("source", "mine"), [("data", "notes.txt"), ("images", "report/mine.txt")])
def test_outputs_keep_clear_of_the_users_files(source, mine):
    image_folder(source, ["ab.png", "cd.png"])
    write(mine, "mine")
    assert "glyphline-out/models/model.onnx" in succeeds(f"init --source {source}").stdout
    assert all(p.startswith("glyphline-out/") for p in pipeline()["vars"][0]["path"].values())


def test_the_stamp_follows_every_file_that_the_labels_point_at():
    image_folder(".", ["1.png", "scans/a/2.png", "scans/3.png"])
    write("labels.csv", "1.png,0\nscans/a/2.png,1\nscans/3.png,0")
    write("names.txt", "a\nb")
    succeeds("init --source labels.csv -S convert.classes=names.txt")
    assert pipeline()["stages"]["convert"]["deps"] == [
        "${convert.source}",
        "scans",
        "${path.stamp}/inputs.json",
        "${path.stamp}/release.json",
    ]

    def stamp():
        assert succeeds("stamp --params params.yaml").stderr == ""
        return Path("data/stamp/inputs.json").read_text()

    stamps = [stamp()]
    assert stamp() == stamps[0]
    for name in "1.png", "names.txt":
        write(name, Path(name).read_bytes() + b"\n")
        stamps.append(stamp())
    assert len(set(stamps)) == 3
