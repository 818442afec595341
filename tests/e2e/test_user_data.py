"""With real git and DVC: images and labels never reach git, and no checkout takes them away."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from support import (
    BIN,
    RELEASED,
    codes,
    commit_all,
    labels_in,
    photographs,
    read_json,
    render,
    run,
    set_params,
    snapshot,
    succeeds,
    write,
)

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _an_author(monkeypatch):
    for role in "AUTHOR", "COMMITTER":
        monkeypatch.setenv(f"GIT_{role}_NAME", "tests")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "tests@example.invalid")


def dvc(line):
    done = run("dvc", *line.split())
    return done.stdout + done.stderr


def labelled(folder="photos", count=20):
    rows = photographs(folder, codes(count)).items()
    write(f"{folder}/labels.csv", "image,text\n" + "".join(f"{n},{t}\n" for n, t in rows))


def more_work(folder="photos"):
    """Adds a photograph, a label and a correction, and returns all that must then last."""
    number = len(list(Path(folder).iterdir()))
    render("NEW", number).save(f"{folder}/new{number}.png")
    with Path(folder, "labels.csv").open("a") as file:
        file.write(f"new{number}.png,NEW\n")
    write("corrections.csv", f"key,text\nIMG_0001.png,FIX{number}\n")
    return present(folder)


def present(folder="photos"):
    return snapshot(folder), Path("corrections.csv").read_bytes()


def data_in_git():
    """Of every commit, experiment and stash."""
    names = run("git", "rev-list", "--objects", "--all", "--reflog", "--indexed-objects").stdout
    endings = ".png", ".jpg", ".tfrecord", "labels.csv", "corrections.csv", "notes.csv"
    return [line for line in names.lower().splitlines() if line.endswith(endings)]


def without_training():
    """`dvc exp apply` fails on outputs that no stage has made."""
    pipeline = YAML().load(Path("dvc.yaml"))
    kept = {name: pipeline["stages"][name] for name in ("stamp", "convert")}
    YAML().dump({"vars": pipeline["vars"], "stages": kept}, Path("dvc.yaml"))


def as_released():
    """The project that `init --source photos` of c5888c6 made."""
    labelled()
    run("git", "init", "-q")
    run("dvc", "init", "-q")
    for name in "dvc.yaml", "params.yaml":
        shutil.copy(RELEASED / "c5888c6" / name, name)
    shutil.copy(RELEASED / "c5888c6/gitignore", ".gitignore")
    without_training()


def commit_the_pipeline():
    run("git", "add", "dvc.yaml", "params.yaml", ".gitignore", ".dvc", ".dvcignore")
    run("git", "commit", "-qm", "Start")


def test_a_new_project_keeps_its_data_out_of_git_and_through_every_checkout():
    labelled("my [2] photos")
    succeeds("init --source 'my [2] photos'")
    without_training()
    write("my [2] photos/notes.csv", "mine")
    render("1").save(write("later/IMG_1.JPG", b""), "JPEG")
    first = commit_all(".")
    dvc("exp run --name first")
    more_work("my [2] photos")
    dvc("exp run --queue --name queued -S convert.height=24")
    dvc("exp run --run-all")
    commit_all(".")
    kept = more_work("my [2] photos")

    dvc("exp apply queued")
    assert read_json("data/records/dataset.json")["height"] == 24
    assert (
        labels_in("data/records").items() >= {"new22.png": "NEW", "IMG_0001.png": "FIX22"}.items()
    )
    dvc("exp apply first")
    run("git", "checkout", "--quiet", "--force", first)
    run("dvc", "checkout", "--force", "--allow-missing")
    assert present("my [2] photos") == kept
    assert "data/" not in run("git", "status", "--porcelain").stdout
    assert data_in_git() == []


def test_a_queued_experiment_finds_data_beside_the_project(monkeypatch):
    labelled()
    Path("project").mkdir()
    monkeypatch.chdir("project")
    succeeds("init --source ../photos/labels.csv")
    without_training()
    commit_all(".")
    dvc("exp run --temp --name apart")
    dvc("exp apply apart")
    assert len(labels_in("data/records")) == 20


def test_a_released_project_is_protected_from_its_first_experiment_on():
    as_released()
    commit_the_pipeline()
    assert "git rm" not in dvc("exp run --name first")
    run("git", "checkout", "--", ".gitignore")  # as an earlier commit has it
    kept = more_work()
    run("git", "add", ".")
    dvc("exp apply first")
    assert present() == kept
    assert data_in_git() == []


def test_photographs_that_dvc_tracks_outlast_an_experiment():
    as_released()
    dvc("add photos")
    commit_all(".")
    assert "passes over photos.dvc" in dvc("exp run --name first -S convert.height=24")
    more_work()
    dvc("exp run --temp --name second")
    kept = more_work()
    for name in "first", "second":
        dvc(f"exp apply {name}")
        assert present() == kept
    assert "new21.png" in labels_in("data/records")


def test_committed_photographs_get_advice_once_which_works():
    as_released()
    first = commit_all(".")
    said = dvc("repro stamp")
    assert "git rm" not in dvc("repro stamp")
    more_work()
    dvc("exp run --temp --name partly")  # the copy has only the committed ones

    run("sh", "-c", said.partition("run `")[2].partition("`")[0])
    Path("photos").rename("mine")
    set_params(Path(), convert={"source": "mine"})
    assert "git rm" not in dvc("repro stamp")
    last = commit_all(".")
    kept = more_work("mine")
    for commit in first, last:
        run("git", "checkout", "--quiet", commit)
    assert present("mine") == kept
    assert "mine" not in run("git", "ls-files").stdout
    dvc("exp apply partly")
    assert "new21.png" in labels_in("data/records")


def test_the_next_repro_uses_new_corrections_with_no_setting():
    as_released()
    dvc("repro")
    write("corrections.csv", "invoice,amount\n1,2\n")  # someone's file of that name
    assert "Running stage 'convert'" not in dvc("repro")
    write("corrections.csv", "key,text\nIMG_0001.png,FIXED\n")
    dvc("repro")
    assert labels_in("data/records")["IMG_0001.png"] == "FIXED"
    assert "convert" not in json.loads(run("dvc", "status", "--json").stdout)

    labelled("others")
    succeeds("convert others --params params.yaml --out apart")
    assert labels_in("apart")["IMG_0001.png"] != "FIXED"


@pytest.mark.parametrize("wanted", [False, True])
def test_one_run_keeps_earlier_commits_and_experiments_from_what_dvc_tracks(wanted):
    as_released()
    dvc("add photos")
    run("git", "update-ref", f"refs/exps/{(first := commit_all('.'))[:2]}/{first[2:]}/old", first)
    if wanted:
        write(".gitignore", Path(".gitignore").read_text() + "!/photos.dvc\n")
    more_work()
    assert ("passes over photos.dvc" in dvc("repro")) != wanted
    if wanted:
        assert "photos" in dvc("ls . --dvc-only")
        return
    kept = more_work()
    subprocess.run([BIN / "dvc", "exp", "apply", "old"])  # which fails on the outputs that it lacks
    run("git", "checkout", "--quiet", "--force", first)
    dvc("checkout --force --allow-missing")
    assert present() == kept
    assert "passes over" not in dvc("repro")


def test_the_project_itself_never_passes_for_a_queued_copy(monkeypatch):
    as_released()
    kept, other = more_work(), shutil.copytree(".", Path("../elsewhere"))
    write(other / "photos/labels.csv", "image,text\nIMG_0000.png,OTHER\n")
    monkeypatch.setenv("DVC_EXP_NAME", "any")
    monkeypatch.setenv("DVC_ROOT", str(other))
    succeeds("stamp --params params.yaml")
    assert present() == kept
